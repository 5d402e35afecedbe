#include "lowering/plan/kernel_memo.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "lowering/fusion/fuser.h"
#include "lowering/ir/encoding.h"
#include "lowering/ir/prune.h"

namespace kiln {

std::string KernelMemo::Signature(const fusion::Group& group) const {
  const ir::Graph& graph = context_.graph;
  std::vector<ir::NodeId> nodes = group.reads;
  std::ranges::copy(ComputedNodes(graph, context_.placement, group), std::back_inserter(nodes));
  absl::flat_hash_map<ir::NodeId, ir::NodeId> places;
  for (size_t place = 0; place < nodes.size(); ++place) places.try_emplace(nodes[place], place);

  std::string signature = absl::StrCat(static_cast<int>(group.kind), " ", group.reads.size(), " ");
  for (size_t place = 0; place < nodes.size(); ++place) {
    ir::Node node = graph[nodes[place]];
    if (place < group.reads.size()) {
      // Of what is loaded, only the type matters, and the range of a vector of positions.
      node.op = ir::InputOp();
      node.inputs.clear();
      absl::StrAppend(&signature, fusion::PositionCount(graph, graph[nodes[place]]));
    }
    Renumber(node,
             [&](ir::NodeId id) { return places.contains(id) ? places.at(id) : ir::kNoNode; });
    const bool written = std::ranges::count(group.writes, nodes[place]) != 0;
    absl::StrAppend(&signature, " ", static_cast<int>(context_.placement[nodes[place]]),
                    written ? "w" : "-", context_.SharesOf(nodes[place]), ir::StructuralKey(node));
  }
  return signature;
}

const codegen::KernelStep& KernelMemo::Generate(const fusion::Group& group, Template generate) {
  std::string signature = Signature(group);
  if (const auto found = steps_.find(signature); found != steps_.end()) {
    found->second.operands = context_.OperandsOf(group);
    return found->second;
  }
  // A kernel that can fail a request is told which node to blame, so it is not for others.
  bool reports = false;
  codegen::Context watched = context_;
  watched.check_site = [&](ir::NodeId node) {
    reports = true;
    return context_.check_site(node);
  };
  unshared_ = generate(watched, group);
  return reports ? unshared_ : steps_[std::move(signature)] = std::move(unshared_);
}

}  // namespace kiln
