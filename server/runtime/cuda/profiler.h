#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "server/runtime/cuda/gpu.h"
#include "server/runtime/cuda/loaded_plan.h"

namespace kiln::cuda {

// The microseconds that each step takes within a replay of the whole plan, whose inputs are in the
// arena. The times add up to about that of a replay. Waits.
absl::StatusOr<std::vector<double>> TimeSteps(Gpu& gpu, const LoadedPlan& loaded,
                                              const LaunchContext& context);

// The same for a whole run, on the plan's streams. It must have no decisions.
absl::StatusOr<double> TimePlan(Gpu& gpu, const LoadedPlan& loaded, const LaunchContext& context);

// The microseconds that a step's bytes or its FLOPs take at the GPU's peak rates, whichever is
// longer.
double FloorTime(const GpuProperties& gpu, const plan::Step& step);

}  // namespace kiln::cuda
