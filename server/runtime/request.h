#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "core/host_tensor.h"
#include "lowering/plan/options.h"
#include "server/runtime/catalog.h"
#include "server/runtime/stage_inputs.h"

namespace kiln {

struct RunResult;

// Steps of one program that follow one another at once, such as an answer's tokens. While nothing
// else waits, the scheduler takes the next step without waking the caller, on any thread.
class Series {
 public:
  virtual ~Series() = default;

  // Whether the step after this one differs from it only in the values of its host inputs.
  virtual bool GoesOnAlike(const RunResult& result) const = 0;
  // Takes such a result, and changes the request to be the next step.
  virtual void Advance(const RunResult& result) = 0;
};

struct Request {
  std::shared_ptr<const LoadedGraph> graph;
  std::vector<HostTensor> inputs;  // In the signature's order. Each owns its storage.
  CompileOptions options;
  bool tune = false;
  std::optional<uint64_t> seed;  // As v1::Options::seed.
  // As in StageInputs. An input that is on the device has an empty tensor among `inputs`.
  std::vector<std::optional<DeviceTensor>> on_device;
  bool keeps_outputs = false;
  bool own_plan = false;  // It runs alone and unpadded, with plans made for its very shapes.
  // Lets the run overwrite the inputs that Signature::state_inputs lists. See HasSpoiledState().
  bool donates = false;
  Series* series = nullptr;  // If it is a step of one. Valid until the scheduler has answered.
  // A batch waits a moment for the later steps of the last batch's members.
  bool has_earlier_step = false;
  bool has_later_step = false;
};

// Where an executable was found, slowest first.
enum class CacheSource : uint8_t { kMiss, kDisk, kMemory };

struct RunResult {
  std::vector<HostTensor> outputs;  // Those of the signature that are not None.
  std::vector<DeviceTensor> kept;   // In their place, if the request keeps them.
  std::vector<DeviceTensor> state;  // For Signature::state_inputs.
  bool state_is_in_place = false;   // As in StageOutputs, until Scheduler::Run() fills `state` in.
  CacheSource source = CacheSource::kMemory;
  bool tuned = true;
  double compile_us = 0;
  double run_us = 0;
  double execute_us = 0;
  // The scheduler fills these in.
  double queue_us = 0;
  int batch_size = 1;
};

// Marks the error of a run that may have overwritten part of what was donated to it.
inline constexpr char kSpoiledPayload[] = "kiln/spoiled-state";
inline absl::Status WithSpoiledState(absl::Status status) {
  status.SetPayload(kSpoiledPayload, absl::Cord());
  return status;
}
inline bool HasSpoiledState(const absl::Status& status) {
  return status.GetPayload(kSpoiledPayload).has_value();
}

struct BenchResult {
  double tune_us = 0;
  std::vector<double> execute_us;  // Of each run, ascending.
};

}  // namespace kiln
