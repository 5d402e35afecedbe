#include "lowering/plan/in_place.h"

#include <algorithm>

#include "lowering/fusion/fuser.h"
#include "lowering/passes/analysis.h"

namespace kiln {

ir::NodeId BeneathReshapes(const ir::Graph& graph, ir::NodeId id) {
  while (passes::KeepsOrder(graph, graph[id])) id = graph[id].inputs[0];
  return id;
}

InPlaceUpdates::InPlaceUpdates(const ir::Graph& graph, const fusion::Placement& placement,
                               std::vector<fusion::Group>& groups)
    : graph_(graph),
      placement_(placement),
      groups_(groups),
      writer_(graph.size(), -1),
      last_reader_(graph.size(), -1) {
  for (int index = 0; index < std::ssize(groups); ++index) {
    for (const ir::NodeId id : groups[index].reads) last_reader_[id] = index;
    for (const ir::NodeId id : groups[index].writes) {
      if (writer_[id] < 0) writer_[id] = index;
      if (groups[index].kind == fusion::GroupKind::kScatter) scatters_[id] = index;
    }
  }
}

bool InPlaceUpdates::IsScatterInto(ir::NodeId state, ir::NodeId next) const {
  return scatters_.contains(next) && BeneathReshapes(graph_, graph_[next].inputs[0]) == state &&
         groups_[writer_[next]].kind == fusion::GroupKind::kPointwise;
}

bool InPlaceUpdates::DropCopy(ir::NodeId next) {
  if (writer_[next] < 0 || groups_[writer_[next]].kind != fusion::GroupKind::kPointwise)
    return false;
  std::erase(groups_[writer_[next]].members, next);
  std::erase(groups_[writer_[next]].writes, next);
  return true;
}

bool InPlaceUpdates::Try(ir::NodeId state, ir::NodeId next) {
  const int writer = writer_[next];
  if (writer < 0) return false;  // An inner block's result.
  const fusion::Group& group = groups_[writer];
  // A Scatter into the state itself need not copy its base, if nothing reads that afterwards.
  if (IsScatterInto(state, next)) return last_reader_[state] < scatters_[next] && DropCopy(next);
  return last_reader_[state] < writer ||
         (last_reader_[state] == writer && CanOverwrite(graph_, placement_, group, state));
}

}  // namespace kiln
