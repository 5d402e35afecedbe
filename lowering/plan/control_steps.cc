#include "lowering/plan/control_steps.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "lowering/codegen/templates.h"
#include "lowering/ir/blocks.h"
#include "lowering/passes/analysis.h"
#include "lowering/plan/describe.h"
#include "lowering/plan/in_place.h"

namespace kiln {
namespace {

using fusion::Group;
using fusion::GroupKind;
using ir::Node;
using ir::NodeId;

// With their reads and writes, this many stay well inside a kernel's parameters.
constexpr size_t kMaxCopiesInAKernel = 16;

// Builder would drop this Reshape. Once it is stored, it is a copy.
NodeId AppendCopy(ir::Graph& graph, NodeId id) {
  graph.nodes.push_back({ir::ReshapeOp{}, {id}, graph[id].dtype, graph[id].dims});
  return graph.size() - 1;
}

// Gives each value that crosses the edge of a block a node of its own, whose buffer can be chosen
// freely. Such a node has the value's elements in order, but maybe not its dims.
class CopyInserter {
 public:
  explicit CopyInserter(ir::Graph& graph) : graph_(graph), copies_(graph.size()) {}

  void Run() && {
    const NodeId size = graph_.size();
    for (NodeId id = 0; id < size; ++id) {
      std::vector<NodeId> inputs = graph_[id].inputs;
      if (graph_[id].Is<ir::StateOp>()) inputs[1] = CopyBefore(inputs[0], inputs[1]);
      if (graph_[id].Is<ir::IfOp>()) inputs[0] = InArena(inputs[0], inputs[1]);
      if (graph_[id].Is<ir::MergeOp>()) {
        const std::vector<NodeId> blocks = graph_[inputs[0]].inputs;
        inputs[1] = Claim(inputs[1], blocks[1], blocks[2]);
        inputs[2] = Claim(inputs[2], blocks[2], inputs[0]);
      }
      for (size_t i = 1; graph_[id].Is<ir::WhileOp>() && i < inputs.size(); i += 2) {
        if (inputs[i + 1] != inputs[i]) inputs[i + 1] = Claim(inputs[i + 1], inputs[0], id);
      }
      graph_.nodes[id].inputs = std::move(inputs);
    }
    std::vector<NodeId> order;
    for (NodeId id = 0; id < size; ++id) {
      order.insert(order.end(), copies_[id].begin(), copies_[id].end());
      order.push_back(id);
    }
    graph_ = ir::Reordered(std::move(graph_), order);
  }

 private:
  NodeId CopyBefore(NodeId place, NodeId id) {
    return copies_[place].emplace_back(AppendCopy(graph_, id));
  }

  NodeId InArena(NodeId id, NodeId place) {
    const NodeId source = BeneathReshapes(graph_, id);
    return graph_[source].Is<ir::WeightOp, ir::ConstantOp>() ? CopyBefore(place, source) : source;
  }

  // A node that the block between `block` and `end` computes, and that holds `id` for no one else.
  NodeId Claim(NodeId id, NodeId block, NodeId end) {
    const NodeId source = BeneathReshapes(graph_, id);
    const bool computed = source > block && !graph_[source].Is<ir::StateOp, ir::ConstantOp>();
    return computed && claimed_.insert(source).second ? source : CopyBefore(end, source);
  }

  ir::Graph& graph_;
  std::vector<std::vector<NodeId>> copies_;  // Those that go before each node.
  absl::flat_hash_set<NodeId> claimed_;
};

// These copies read no state and write only state, so any that have one size can share a kernel.
void AddCopy(const ir::Graph& graph, NodeId copy, std::vector<Group>& groups) {
  auto group = std::ranges::find_if(groups, [&](const Group& other) {
    return other.members.size() < kMaxCopiesInAKernel &&
           graph[other.members[0]].element_count() == graph[copy].element_count();
  });
  if (group == groups.end()) group = groups.emplace(groups.end());
  group->members.push_back(copy);
  group->writes.push_back(copy);
  group->reads.push_back(graph[copy].inputs[0]);
}

}  // namespace

ControlSteps::ControlSteps(ir::Graph& graph) : graph_(graph) {
  if (!passes::Has<ir::BlockOp>(graph)) return;
  CopyInserter(graph).Run();
  owners_ = ir::FindOwners(graph);
  const NodeId size = graph.size();
  for (NodeId id = 0; id < size; ++id) {
    if (!ir::IsControl(graph[id])) continue;
    const std::vector<NodeId> inputs = graph[id].inputs;
    holders_.push_back(id);
    holders_.insert(holders_.end(), inputs.begin(), inputs.end());
    if (graph[id].Is<ir::StackOp>()) stacks_[inputs[0]].push_back(id);
    for (size_t i = 1; graph[id].Is<ir::WhileOp>() && i < inputs.size(); i += 2) {
      late_copies_[inputs[i]] = AppendCopy(graph, inputs[i + 1]);
    }
  }
}

void ControlSteps::JoinLoops(const codegen::Context& context, std::vector<Group>& groups) {
  if (holders_.empty()) return;
  std::erase_if(groups, [](const Group& group) { return group.members.empty(); });
  const std::vector<Group> all = std::exchange(groups, {});
  for (auto first = all.begin(); first != all.end(); ++first) {
    const NodeId block = first->members[0];
    if (!ir::OpensLoop(graph_[block])) {
      groups.push_back(*first);
      continue;
    }
    const auto last = std::ranges::find(first, all.end(), owners_[block],
                                        [](const Group& group) { return group.members[0]; });
    std::optional<fusion::Loop> loop = JoinLoop(graph_, owners_[block], std::span(first + 1, last));
    if (auto kernels = loop ? GenerateLoop(context, *loop) : std::nullopt) {
      joined_[block] = *std::move(kernels);
      Group& group = groups.emplace_back(std::move(loop->group));
      group.members.insert(group.members.begin(), block);
    } else {
      groups.insert(groups.end(), first, last + 1);
    }
    first = last;
  }
}

void ControlSteps::AddLoopStep(PlanWriter& writer, const fusion::Placement& placement,
                               const Group& group) const {
  const NodeId block = group.members[0];
  plan::Step& step = writer.AddLaunch(joined_.at(block));
  DescribeStep(step, graph_, placement,
               {.members = {group.members.begin() + 1, group.members.end()}});
  step.set_flops(step.flops() * graph_[owners_[block]].As<ir::WhileOp>()->max_turns);
}

void ControlSteps::ShareBuffers(PlanWriter& writer, const fusion::Placement& placement,
                                std::vector<Group>& groups) const {
  if (holders_.empty()) return;
  InPlaceUpdates updates(graph_, placement, groups);
  absl::flat_hash_map<NodeId, std::vector<Group>> copies;  // By While.
  for (NodeId id = 0; id < graph_.size(); ++id) {
    const Node& node = graph_[id];
    const std::vector<NodeId>& inputs = node.inputs;
    // A persistent loop has its state on the chip, and writes only the last.
    if (node.Is<ir::StateOp, ir::WhileOp>() && joined_.contains(inputs[0])) continue;
    if (node.Is<ir::StateOp, ir::FinalOp, ir::StackOp, ir::MergeOp>()) writer.Alias(inputs[1], id);
    if (node.Is<ir::MergeOp>()) writer.Alias(inputs[2], id);
    for (size_t i = 1; node.Is<ir::WhileOp>() && i < inputs.size(); i += 2) {
      const NodeId state = inputs[i];
      if (inputs[i + 1] == state) continue;
      const bool in_place = updates.Try(state, inputs[i + 1]);
      writer.Alias(in_place ? inputs[i + 1] : late_copies_.at(state), state);
      if (!in_place) AddCopy(graph_, late_copies_.at(state), copies[id]);
    }
  }
  for (Group& group : std::exchange(groups, {})) {
    if (group.members.empty()) continue;
    if (const auto late = copies.find(group.members[0]); late != copies.end()) {
      groups.insert(groups.end(), late->second.begin(), late->second.end());
    }
    groups.push_back(std::move(group));
  }
}

void ControlSteps::AddStep(PlanWriter& writer, NodeId id) {
  plan::Plan& plan = writer.plan();
  if (ir::EndsBlock(graph_[id])) {
    plan::Step& step = *plan.mutable_steps(open_steps_.back());
    const int count = plan.steps_size() - 1 - open_steps_.back();
    if (graph_[id].Is<ir::BlockOp>()) return step.mutable_branch()->set_then_steps(count);
    open_steps_.pop_back();
    if (step.has_loop()) return step.mutable_loop()->set_body_steps(count);
    return step.mutable_branch()->set_else_steps(count - step.branch().then_steps());
  }

  const auto buffer = [&](NodeId node) {
    return codegen::BufferRef{node, 0, {graph_[node].dtype, graph_[node].bounds()}};
  };
  const Node& owner = graph_[owners_[id]];
  const auto* loop = owner.As<ir::WhileOp>();
  codegen::Operands operands;
  if (loop == nullptr) {
    operands.reads = {buffer(owner.inputs[0])};
  } else {
    if (loop->conditional) operands.reads = {buffer(owner.inputs[1])};
    operands.writes = {buffer(id)};
    for (const NodeId stack : stacks_[owners_[id]]) operands.writes.push_back(buffer(stack));
  }
  open_steps_.push_back(plan.steps_size());
  plan::Step& step = writer.AddStep(operands);
  if (std::string module = passes::OriginOf(graph_, id).module; !module.empty()) {
    step.add_modules(std::move(module));
  }
  if (loop == nullptr) {
    step.mutable_branch();
    step.set_summary("if");
  } else {
    step.mutable_loop()->set_max_turns(loop->max_turns);
    step.set_summary(
        absl::StrCat(loop->conditional ? "while: at most " : "loop: ", loop->max_turns, " turns"));
  }
}

}  // namespace kiln
