#pragma once

#include <span>

#include "absl/status/status.h"
#include "server/runtime/cuda/loaded_plan.h"

namespace kiln::cuda {

// Puts a whole plan on the context's stream. `context.overlap` says whether a kernel comes just
// before, and is left saying the same of what comes next.
//
// On a stream that is being captured, decisions become conditional nodes, the plan's streams become
// branches of the graph, and nothing waits. On any other, the steps run in order and the host waits
// for each decision. Either way a loop may pause, which IsPaused() shows afterwards; doing the same
// again goes on from there.
absl::Status EnqueuePlan(const LoadedPlan& loaded, LaunchContext& context,
                         std::span<const LoadedPlan::Moved> moved = {});

inline bool IsPaused(const Status& status) { return status.site < 0; }

}  // namespace kiln::cuda
