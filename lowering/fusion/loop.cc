#include "lowering/fusion/loop.h"

#include <algorithm>

namespace kiln::fusion {
namespace {

// With these, the parameters stay within the 4 KiB that every GPU takes.
constexpr size_t kMostLoopOperands = 128;

bool CanBeInPhase(const ir::Node& node) {
  const auto* reduce = node.As<ir::ReduceOp>();
  const bool ranks = reduce != nullptr && (reduce->combiner == ir::Combiner::kArgMax ||
                                           reduce->combiner == ir::Combiner::kArgMin);
  return !ranks && !node.counted();
}

}  // namespace

std::optional<Loop> JoinLoop(const ir::Graph& graph, ir::NodeId owner,
                             std::span<const Group> body) {
  const std::vector<ir::NodeId>& inputs = graph[owner].inputs;
  const ir::WhileOp& op = *graph[owner].As<ir::WhileOp>();
  if (op.conditional || op.max_turns > kMostPersistentTurns || body.empty()) return std::nullopt;
  Loop loop{.turn = inputs[0], .turns = op.max_turns, .group = {.kind = GroupKind::kLoop}};
  Group& all = loop.group;
  const auto add_read = [&](ir::NodeId id) {
    if (id < loop.turn && std::ranges::count(all.reads, id) == 0) all.reads.push_back(id);
  };
  for (const Group& group : body) {
    if (group.kind != GroupKind::kPointwise && group.kind != GroupKind::kRows) return std::nullopt;
    int64_t count = 0;
    for (const ir::NodeId id : group.members) {
      const ir::Node& node = graph[id];
      if (!CanBeInPhase(node)) return std::nullopt;
      if (node.Is<ir::ReduceOp>() || node.element_count() != count) loop.phases.emplace_back();
      count = node.element_count();
      loop.phases.back().push_back(id);
      all.members.push_back(id);
      if (node.Is<ir::RowOp>()) all.writes.push_back(id);
    }
    std::ranges::for_each(group.reads, add_read);
  }
  for (size_t i = 1; i < inputs.size(); i += 2) {
    if (std::ranges::count(all.members, inputs[i + 1]) == 0) return std::nullopt;
    loop.carried.push_back({inputs[i], graph[inputs[i]].inputs[1], inputs[i + 1]});
    add_read(loop.carried.back().initial);
    all.writes.push_back(inputs[i]);
  }
  if (all.reads.size() + all.writes.size() > kMostLoopOperands) return std::nullopt;
  return loop;
}

}  // namespace kiln::fusion
