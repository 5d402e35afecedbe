#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "lowering/fusion/group.h"
#include "lowering/fusion/placement.h"

// State is a value that a loop carries or a session keeps. Its next value may take its buffer.

namespace kiln {

ir::NodeId BeneathReshapes(const ir::Graph& graph, ir::NodeId id);

// Finds the state that can be overwritten with its next value as that is computed. It may leave a
// group with no members.
class InPlaceUpdates {
 public:
  InPlaceUpdates(const ir::Graph& graph, const fusion::Placement& placement,
                 std::vector<fusion::Group>& groups);

  bool Try(ir::NodeId state, ir::NodeId next);
  bool IsScatterInto(ir::NodeId state, ir::NodeId next) const;
  // Keeps `next` from starting as a copy of the state, if a pointwise kernel would make that.
  bool DropCopy(ir::NodeId next);

 private:
  const ir::Graph& graph_;
  const fusion::Placement& placement_;
  std::vector<fusion::Group>& groups_;
  std::vector<int> writer_;  // The first group that writes each node.
  std::vector<int> last_reader_;
  absl::flat_hash_map<ir::NodeId, int> scatters_;  // The group that applies each Scatter's updates.
};

}  // namespace kiln
