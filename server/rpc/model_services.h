#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "server/store/graph_store.h"

namespace kiln {

class Api;
class Handover;
class MethodTable;
class Reception;

// The services that deal in names: kiln.v1.Names and the Open Inference Protocol.
class ModelServices {
 public:
  // `api` and `store` outlive it. `models` is the folder of --models, or empty.
  ModelServices(Api& api, const GraphStore& store, const StateDir& state,
                std::filesystem::path models);
  ~ModelServices();

  // Brings back the stored names, and loads the folder. Call it before serving.
  absl::Status Load(bool warm_up_stored_names);
  // In its place after a restart, when callers are waiting: graphs load as they are first used.
  absl::Status TakeOver(const Handover& handover, bool warm_up_later_names);
  // From now on, leaves there what TakeOver() needs. `handover` outlives this.
  void KeepUp(const Handover& handover);

  // This and `reception` outlive them.
  std::vector<std::unique_ptr<MethodTable>> MakeServices(const Reception& reception);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln
