#pragma once

#include "absl/status/status.h"
#include "server/runtime/cuda/gpu.h"
#include "server/runtime/cuda/loaded_plan.h"
#include "server/runtime/stage_inputs.h"

namespace kiln::cuda {

// Lets the plan's independent branches run side by side, if it is faster so on `sample`.
absl::Status TryStreams(Gpu& gpu, LoadedPlan& loaded, const StageInputs& sample);

}  // namespace kiln::cuda
