#include "lowering/plan/session_state.h"

#include <algorithm>

#include "lowering/passes/analysis.h"
#include "lowering/plan/in_place.h"
#include "lowering/plan/rungs.h"

namespace kiln {
namespace {

// Whether the group's kernel can read `id` through a table.
bool FollowsTables(const ir::Graph& graph, const fusion::Placement& placement,
                   const fusion::Group& group, ir::NodeId id) {
  using enum fusion::GroupKind;
  if (group.kind == kPointwise || group.kind == kRows || group.kind == kScatter) return true;
  const ir::NodeId member = group.members[0];
  if (!graph[member].Is<ir::AttentionOp>() ||
      passes::OriginOf(graph, member).rung == rung::kCudnnAttention) {
    return false;
  }
  const std::vector<fusion::StridedView>& views = placement.operands.at(member);
  for (size_t i = 0; i < views.size(); ++i) {
    const bool is_key_or_value = i == 1 || i == 2;
    if (views[i].base == id && (!is_key_or_value || views[i].offset != 0)) return false;
  }
  return true;
}

class StateTables {
 public:
  StateTables(const ir::Graph& graph, const fusion::Placement& placement,
              const std::vector<fusion::Group>& groups, int64_t shares)
      : graph_(graph), shares_(shares), is_read_(graph.size()), needs_address_(graph.size()) {
    for (const fusion::Group& group : groups) {
      for (const ir::NodeId id : group.reads) {
        is_read_[id] = true;
        if (!FollowsTables(graph, placement, group, id)) needs_address_[id] = true;
      }
    }
    for (const ir::Node& node : graph.nodes) {
      if (node.Is<ir::SearchSortedOp>()) needs_address_[node.inputs[0]] = true;
    }
  }

  bool Suit(ir::NodeId state, ir::NodeId next) const {
    const ir::Node& node = graph_[state];
    // The tuner runs on zeros in place of this state, which indices and counters might not allow.
    if (shares_ == 0 || (IsInteger(node.dtype) && ByteSize(node.dtype) > 1)) return false;
    const int64_t bytes = node.element_count() * ByteSize(node.dtype);
    if (bytes == 0 || bytes % (16 * shares_) != 0) return false;  // No access may span two shares.
    if (needs_address_[state] || needs_address_[next]) return false;
    // A batch's spare places repeat a request, and so does a member once its batch has failed. So a
    // second step on the same inputs must change nothing.
    const auto* scatter = graph_[next].As<ir::ScatterOp>();
    return shares_ == 1 || scatter == nullptr ||
           (scatter->combiner == ir::Combiner::kReplace && !is_read_[state]);
  }

 private:
  const ir::Graph& graph_;
  const int64_t shares_;
  std::vector<bool> is_read_;
  std::vector<bool> needs_address_;
};

}  // namespace

// Only a Scatter, or no change at all, saves work this way and can be repeated to time a plan.
codegen::Shares UpdateStateInPlace(const ir::Graph& graph, const fusion::Placement& placement,
                                   std::span<const ir::NodeId> outputs, const PlanRequest& request,
                                   std::vector<fusion::Group>& groups, PlanWriter& writer) {
  const std::vector<int>& inputs = request.state_inputs;
  writer.plan().set_state_outputs(static_cast<int>(inputs.size()));
  InPlaceUpdates updates(graph, placement, groups);
  std::vector<std::pair<ir::NodeId, ir::NodeId>> in_place;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ir::NodeId next = outputs.last(inputs.size())[i];
    const bool scatters = graph[next].Is<ir::ScatterOp>();
    const ir::NodeId state = BeneathReshapes(graph, scatters ? graph[next].inputs[0] : next);
    const auto* input = graph[state].As<ir::InputOp>();
    if (input == nullptr || input->position != inputs[i] || std::ranges::count(outputs, next) != 1)
      continue;
    if (scatters ? updates.IsScatterInto(state, next) && updates.Try(state, next)
                 : updates.DropCopy(next)) {
      writer.Alias(next, state);
      in_place.emplace_back(state, next);
    }
  }
  std::erase_if(groups, [](const fusion::Group& group) { return group.members.empty(); });

  const StateTables tables(graph, placement, groups, request.shares);
  codegen::Shares shares;
  for (const auto& [state, next] : in_place) {
    if (!tables.Suit(state, next)) continue;
    writer.UseTable(state, request.shares);
    shares[state] = shares[next] = request.shares;
  }
  return shares;
}

}  // namespace kiln
