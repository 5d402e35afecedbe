#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph_files.h"
#include "core/host_tensor.h"
#include "lowering/ir/graph.h"
#include "lowering/plan/options.h"
#include "server/runtime/stage_inputs.h"

namespace kiln {

struct StageOutputs {
  std::vector<HostTensor> tensors;  // Counted axes are cut to their counts.
  std::vector<DeviceTensor> kept;   // In their place, with StageInputs::keeps_outputs.
  std::vector<DeviceTensor> carried;
  // For StageInputs::state_inputs, and in a batch for one request after another. None shares memory
  // with another result, unless the device never writes to a donation.
  std::vector<DeviceTensor> state;
  double execute_us = 0;
  bool state_is_in_place = false;  // The donated inputs are the state, and `state` is empty.
};

// For a device whose memory is the host's.
inline StageOutputs OutputsOnHost(const StageInputs& inputs, std::vector<HostTensor> tensors,
                                  std::span<const HostTensor> carried, double execute_us) {
  StageOutputs outputs = {.execute_us = execute_us};
  for (const HostTensor& value : carried) outputs.carried.push_back(DeviceTensor::OnHost(value));
  const size_t others = tensors.size() - inputs.state_inputs.size();
  outputs.state = StateOnHost(inputs, std::span(tensors).subspan(others));
  tensors.resize(others);
  if (inputs.keeps_outputs) {
    for (const HostTensor& value : tensors) outputs.kept.push_back(DeviceTensor::OnHost(value));
  } else {
    outputs.tensors = std::move(tensors);
  }
  return outputs;
}

struct StepReport {
  std::string kind;  // "generated", "cublas", "cudnn", "cub" or "evaluator".
  std::string summary;
  std::vector<std::string> modules;
  std::string rung;
  std::vector<std::string> passed_over;
  std::string source;  // Of a generated kernel.
  int64_t bytes = 0;
  int64_t flops = 0;
  double time_us = 0;  // These two only from Profile().
  double floor_us = 0;
};

struct PlanReport {
  std::vector<StepReport> steps;
  int64_t arena_bytes = 0;
  int64_t weight_bytes = 0;
};

// One stage of a program, ready to run at one set of shapes. Thread-safe; every call waits for the
// device. A failed check or index is INVALID_ARGUMENT and leaves the device usable.
class Executable {
 public:
  virtual ~Executable() = default;

  virtual absl::StatusOr<StageOutputs> Run(const StageInputs& inputs) = 0;
  // The host time in microseconds from launch to completion of each of `runs` runs, after a
  // warm-up, with inputs and outputs staying on the device.
  virtual absl::StatusOr<std::vector<double>> Time(const StageInputs& inputs, int runs) = 0;
  virtual absl::StatusOr<PlanReport> Profile(const StageInputs& inputs) = 0;
  // How much of a batch's donated state it updates where that lies. The rest is copied in and out.
  virtual int64_t uncopied_state_bytes() const { return 0; }
  virtual PlanReport Report() const = 0;
  // What Device::Load() needs to make it again.
  virtual std::string Serialize() const = 0;
};

struct DeviceStats {
  int64_t memory_used_bytes = 0;
  int64_t memory_limit_bytes = 0;
  int64_t kernels_compiled = 0;  // Since start. Those found in the cache do not count.
};

// Where programs run. Thread-safe. It outlives its executables.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string name() const = 0;         // "cpu" or "cuda:0"
  virtual std::string description() const = 0;  // "NVIDIA H100 80GB HBM3"
  // Differs between two devices whenever a serialized executable of one may not suit the other.
  virtual std::string cache_key() const = 0;
  // False if every tier gives the same executable.
  virtual bool has_tiers() const = 0;
  // What starting a node costs, in batching::Cost's unit. On a GPU several nodes share a launch of
  // a few microseconds, in which about two million elements pass through a node.
  virtual double node_cost() const { return 500'000; }
  // How many runs can be under way without slowing one another.
  virtual int parallel_runs() const { return 1; }
  // What fills the padding of inputs.
  virtual std::byte padding() const { return kConspicuousPadding; }
  virtual DeviceStats stats() const = 0;
  // An error if nothing can run on it until the process ends, as after a sticky CUDA error.
  virtual absl::Status CheckHealth() { return absl::OkStatus(); }

  // An uninitialized tensor in the host memory that the device copies from most quickly.
  virtual HostTensor NewHostTensor(TensorType type) {
    return HostTensor::Uninitialized(std::move(type));
  }

  // These two wait. As they stand here, they suit a device whose memory is the host's.
  virtual absl::StatusOr<DeviceTensor> Upload(const HostTensor& tensor) {
    return DeviceTensor::OnHost(tensor);
  }
  virtual absl::StatusOr<HostTensor> Download(const DeviceTensor& tensor) {
    return tensor.AsHostTensor();
  }

  // `sample` is a real request, on which Tier::kTuned times its candidates and checks its result.
  // The other tiers ignore it.
  virtual absl::StatusOr<std::unique_ptr<Executable>> Compile(
      const ir::Graph& graph, const CompileOptions& options, Tier tier,
      std::shared_ptr<const BlobReader> weights, const StageInputs& sample) = 0;
  virtual absl::StatusOr<std::unique_ptr<Executable>> Load(
      std::string_view serialized, std::shared_ptr<const BlobReader> weights) = 0;
};

}  // namespace kiln
