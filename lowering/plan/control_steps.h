#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "lowering/fusion/group.h"
#include "lowering/plan/plan_writer.h"

namespace kiln {

// Plans a graph's If and While nodes. A value crosses the edge of a block by sharing a buffer with
// the node that computes it, and is copied only where that cannot be.
class ControlSteps {
 public:
  // Adds the copies to `graph`, which it renumbers. More nodes may be appended later.
  explicit ControlSteps(ir::Graph& graph);

  // The nodes that must be in the arena.
  const std::vector<ir::NodeId>& holders() const { return holders_; }

  // Replaces the groups of each outermost loop that can be one kernel by one kLoop group.
  void JoinLoops(const codegen::Context& context, std::vector<fusion::Group>& groups);

  // Decides which values share buffers, before any step is added. State that cannot be updated in
  // place gets a group that copies it at the end of the turn.
  void ShareBuffers(PlanWriter& writer, const fusion::Placement& placement,
                    std::vector<fusion::Group>& groups) const;

  // For the member of a kControl group. The steps added in between become the block's.
  void AddStep(PlanWriter& writer, ir::NodeId id);
  // For a kLoop group.
  void AddLoopStep(PlanWriter& writer, const fusion::Placement& placement,
                   const fusion::Group& group) const;

 private:
  const ir::Graph& graph_;
  std::vector<ir::NodeId> holders_;
  std::vector<ir::NodeId> owners_;
  absl::flat_hash_map<ir::NodeId, ir::NodeId> late_copies_;          // Of each State's next value.
  absl::flat_hash_map<ir::NodeId, std::vector<ir::NodeId>> stacks_;  // By While.
  absl::flat_hash_map<ir::NodeId, codegen::KernelStep> joined_;      // By the loop's Block.
  std::vector<int> open_steps_;
};

}  // namespace kiln
