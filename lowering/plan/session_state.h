#pragma once

#include <span>
#include <vector>

#include "lowering/plan/plan_writer.h"
#include "lowering/plan/planner.h"

namespace kiln {

// Carries out PlanRequest::state_inputs and PlanRequest::shares, before any step is added.
// `outputs` are the nodes that hold the graph's. Gives the nodes that are reached through a table.
codegen::Shares UpdateStateInPlace(const ir::Graph& graph, const fusion::Placement& placement,
                                   std::span<const ir::NodeId> outputs, const PlanRequest& request,
                                   std::vector<fusion::Group>& groups, PlanWriter& writer);

}  // namespace kiln
