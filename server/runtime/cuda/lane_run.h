#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/runtime/cuda/gpu.h"
#include "server/runtime/cuda/loaded_plan.h"
#include "server/runtime/device.h"

namespace kiln::cuda {

// One request's stay on a lane: its inputs go into the arena, the caller runs the plan as often as
// it likes, and the results come out. For one thread.
class LaneRun {
 public:
  // Waits for a lane. `inputs` must outlive it, and may still be on their way when it returns, in
  // stream order. With a `route`, the plan must be run through Enqueue(), and only to its end once.
  // Without one it is only to be timed, and the state behind its tables is made up.
  static absl::StatusOr<LaneRun> Begin(Gpu& gpu, const LoadedPlan& loaded,
                                       const StageInputs& inputs,
                                       std::optional<MailRoute> route = {});

  const Lane& lane() const { return *lane_; }
  const LaunchContext& context() const { return context_; }
  bool collects_inputs() const { return route_.input_bytes > 0; }
  // Whether steps work on the request's device tensors where they lie, which no other request's do.
  bool works_in_place() const { return !moved_.empty(); }

  // The plan's steps and the mailbox's. Unless it works in place, a graph captured from it serves
  // any request of the same plan on this lane that collects its inputs, or does not, as this one.
  absl::Status Enqueue() const;

  // Calls `launch`, which does what Enqueue() does, and waits. While that leaves a loop paused,
  // calls `on_pause` and goes on. Gives the error of a failed check.
  absl::Status RunToEnd(absl::FunctionRef<absl::Status()> launch,
                        absl::FunctionRef<absl::Status()> on_pause);

  // Calls the inputs' checkpoint, which may let other work run, with the arena put aside and the
  // lane given up. Afterwards the lane and the context may be others.
  absl::Status Yield();

  // After RunToEnd(). Copies the larger outputs, each only up to its counts.
  absl::StatusOr<StageOutputs> TakeOutputs();

 private:
  using Share = std::shared_ptr<const std::byte>;

  LaneRun(Gpu& gpu, const LoadedPlan& loaded, const StageInputs& inputs)
      : gpu_(gpu), loaded_(loaded), inputs_(inputs) {}

  absl::Status TakeLane();
  int FirstStateOutput() const {
    return loaded_.plan.outputs_size() - loaded_.plan.state_outputs();
  }
  // The input whose buffer that state output has, or -1.
  int InputUpdatedBy(int output) const;
  const plan::Buffer& BufferOf(const plan::Operand& operand) const {
    return loaded_.plan.buffers(operand.buffer());
  }
  bool CopiesDeviceInputs() const;
  absl::Status FindShares();
  absl::Status MakeUpShares();
  std::span<Share> SharesOf(const plan::Operand& operand);
  absl::Status ChooseTensorsInPlace();
  absl::Status SendInputs();
  absl::Status SendDeviceRows(const plan::Operand& input,
                              std::span<const DeviceTensor> tensors) const;
  absl::Status Copy(std::byte* to, const std::byte* from, int64_t bytes) const;
  absl::Status StartFetch();
  absl::Status AwaitResults();
  absl::StatusOr<Shape> RealShape(const plan::Output& output) const;
  absl::StatusOr<HostTensor> TakeOutput(int index, std::vector<Transfer>& downloads);
  absl::StatusOr<DeviceTensor> Keep(const plan::Operand& operand, const Shape& shape);
  // If it is for all of a `buffer`, other results in that buffer share it.
  absl::StatusOr<DeviceBytes> AllocateKept(int64_t bytes, int buffer = -1);
  absl::Status KeepAllState(std::vector<DeviceTensor>& state);
  // Adds one request's state, which has these `bounds`.
  absl::Status KeepState(size_t request, std::span<const TensorType> bounds,
                         std::vector<DeviceTensor>& state);

  Gpu& gpu_;
  const LoadedPlan& loaded_;
  const StageInputs& inputs_;
  LaunchContext context_;
  MailRoute route_;
  std::vector<LoadedPlan::Moved> moved_;
  std::vector<Share> shares_;  // What the plan's tables point to.
  bool state_is_in_place_ = false;
  std::map<int, DeviceBytes> kept_;     // By buffer: the results that stay on the device.
  DeviceBytes aside_;                   // Holds the arena while the lane is given up.
  const std::byte* fetched_ = nullptr;  // The start of the arena, in pinned memory.
  int64_t fetched_bytes_ = 0;
  std::vector<const std::byte*> staged_;  // For each output its copy in pinned memory, or null.
  LanePool::Lease lane_;                  // Last, so that its work ends before any memory goes.
};

}  // namespace kiln::cuda
