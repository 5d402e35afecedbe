#pragma once

#include <span>

#include "absl/status/status.h"
#include "server/runtime/cuda/gpu.h"
#include "server/runtime/cuda/loaded_plan.h"
#include "server/runtime/stage_inputs.h"

namespace kiln::cuda {

// For a plan that HasIndependentSteps(), whose steps take these times: lets them run side by side,
// if it is faster so on `sample`.
absl::Status TryStreams(Gpu& gpu, LoadedPlan& loaded, std::span<const double> step_us,
                        const StageInputs& sample);

}  // namespace kiln::cuda
