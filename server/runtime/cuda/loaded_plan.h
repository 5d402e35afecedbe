#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "kernels/device/abi.h"
#include "kernels/operation.h"
#include "kiln/plan/plan.pb.h"
#include "lowering/plan/streams.h"
#include "server/runtime/cuda/control_flow.h"
#include "server/runtime/cuda/lane.h"
#include "server/runtime/cuda/memory.h"

namespace kiln::cuda {

// A plan with its code and weights on the device. It can run in any arena, on several lanes at
// once.
struct LoadedPlan {
  // A buffer that lies elsewhere than the plan says.
  struct Moved {
    int buffer = 0;
    std::byte* address = nullptr;
  };

  plan::Plan plan;
  ControlFlow control;
  std::vector<OperationPtr> operations;  // One for each step.
  std::vector<DeviceBytes> weights;      // One for each of the plan's weight keys.

  // The arena and, after it, what steers the loops: all that a paused run needs to go on.
  int64_t state_bytes() const;
  // That and, after it, the largest workspace that a step of each stream needs. Steps that run in
  // order have all of those to themselves.
  int64_t memory_bytes() const { return state_bytes() + WorkspaceOffsets().back(); }
  // Where each stream's workspace starts, and then where the last ends.
  std::array<int64_t, kMaxStreams + 1> WorkspaceOffsets() const;
  // For running on the lane's stream, in `memory` of that size.
  LaunchContext ContextOn(const Lane& lane, std::byte* memory) const;

  std::byte* ControlMemory(const LaunchContext& context) const;
  std::byte* Address(const plan::Operand& operand, const LaunchContext& context,
                     std::span<const Moved> moved = {}) const;
  // Of the step's reads, then its writes.
  std::vector<void*> Addresses(const plan::Step& step, const LaunchContext& context,
                               std::span<const Moved> moved = {}) const;

  // Never waits, and can be captured. Taken one by one like this, both sides of a branch run, and a
  // loop's body runs as its turn 0.
  absl::Status EnqueueStep(int index, const LaunchContext& context,
                           std::span<const Moved> moved = {}) const;

  // The request's error, if a run left one in the arena's Status.
  absl::Status ErrorFrom(const Status& status) const;
};

}  // namespace kiln::cuda
