#include "server/rpc/model_services.h"

#include "core/status.h"
#include "kiln/v1/names.grpc.pb.h"
#include "server/inference/api.h"
#include "server/inference/service.h"
#include "server/names/repository.h"
#include "server/rpc/api.h"
#include "server/rpc/reception.h"

namespace kiln {
namespace {

using grpc::ServerContext;

class NamesService final : public v1::Names::Service {
 public:
  NamesService(NameRegistry& names, const Reception& reception)
      : names_(names), reception_(reception) {}

  grpc::Status SetName(ServerContext* context, const v1::SetNameRequest* request,
                       v1::SetNameResponse* response) override {
    return reception_.Handle(*context, "SetName", [&](const Caller& caller) -> absl::Status {
      KILN_ASSIGN_OR_RETURN(
          *response->mutable_graph(),
          names_.Set(caller.tenant, request->graph(), NameRegistry::Lifetime::kStored));
      return absl::OkStatus();
    });
  }
  grpc::Status ListNames(ServerContext* context, const v1::ListNamesRequest* /*request*/,
                         v1::ListNamesResponse* response) override {
    return reception_.Handle(*context, "ListNames", [&](const Caller& caller) {
      for (v1::NamedGraph& named : names_.List(caller.tenant)) {
        *response->add_graphs() = std::move(named);
      }
      return absl::OkStatus();
    });
  }
  grpc::Status RemoveName(ServerContext* context, const v1::RemoveNameRequest* request,
                          v1::RemoveNameResponse* response) override {
    return reception_.Handle(*context, "RemoveName", [&](const Caller& caller) {
      const absl::StatusOr<bool> removed = names_.Remove(caller.tenant, request->name());
      response->set_removed(removed.value_or(false));
      return removed.status();
    });
  }

 private:
  NameRegistry& names_;
  const Reception& reception_;
};

}  // namespace

struct ModelServices::State {
  State(Api& api, const GraphStore& store, const StateDir& state, std::filesystem::path models)
      : names(NameStore(state), api.catalog(), api.scheduler()),
        repository(std::move(models), store, api.catalog(), names),
        inference(api.device(), api.catalog(), api.scheduler(), names, repository) {}

  NameRegistry names;
  Repository repository;
  oip::Api inference;
};

ModelServices::ModelServices(Api& api, const GraphStore& store, const StateDir& state,
                             std::filesystem::path models)
    : state_(std::make_unique<State>(api, store, state, std::move(models))) {}

ModelServices::~ModelServices() = default;

absl::Status ModelServices::Load(bool warm_up_stored_names) {
  return CatchingAll([&] {
    state_->names.Restore();
    if (warm_up_stored_names) state_->names.WarmUpAll();
    return state_->repository.LoadFolder(Tenant());
  });
}

absl::Status ModelServices::TakeOver(bool warm_up_later_names) {
  return CatchingAll([&] {
    state_->names.Restore();
    if (warm_up_later_names) state_->names.WarmUpLaterNames();
    state_->repository.NameFolder(Tenant());
    return absl::OkStatus();
  });
}

std::vector<std::unique_ptr<grpc::Service>> ModelServices::MakeServices(
    const Reception& reception) {
  std::vector<std::unique_ptr<grpc::Service>> services;
  services.push_back(std::make_unique<NamesService>(state_->names, reception));
  services.push_back(oip::MakeService(state_->inference, reception));
  return services;
}

}  // namespace kiln
