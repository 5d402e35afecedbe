#include "lowering/plan/planner.h"

#include <optional>

#include "lowering/codegen/templates.h"
#include "lowering/fusion/fuser.h"
#include "lowering/ir/budget.h"
#include "lowering/ir/error.h"
#include "lowering/passes/analysis.h"
#include "lowering/passes/passes.h"
#include "lowering/plan/control_steps.h"
#include "lowering/plan/describe.h"
#include "lowering/plan/kernel_memo.h"
#include "lowering/plan/plan_writer.h"
#include "lowering/plan/routine_steps.h"
#include "lowering/plan/rungs.h"
#include "lowering/plan/session_state.h"
#include "lowering/plan/step_merger.h"

namespace kiln {
namespace {

using fusion::GroupKind;
using ir::NodeId;

// A value that leaves the plan: the node whose buffer holds it, and the node that it is.
struct Result {
  NodeId holder = ir::kNoNode;
  NodeId value = ir::kNoNode;
  std::vector<NodeId> counts;  // The holder of each axis's count, if it has one.
};

// Finds a node whose arena buffer can hold `id`, adding a copy if `id` is an input or a weight.
NodeId Holder(ir::Graph& graph, NodeId id) {
  NodeId source = id;
  while (passes::KeepsOrder(graph, graph[source])) source = graph[source].inputs[0];
  if (!graph[source].Is<ir::InputOp, ir::WeightOp, ir::ConstantOp>()) return source;
  graph.nodes.push_back({ir::ReshapeOp{}, {source}, graph[source].dtype, graph[source].dims});
  return graph.size() - 1;
}

std::vector<Result> FindResults(ir::Graph& graph, const std::vector<NodeId>& values,
                                std::vector<NodeId>& holders) {
  std::vector<Result> results;
  for (const NodeId value : values) {
    Result& result = results.emplace_back(Result{Holder(graph, value), value});
    holders.push_back(result.holder);
    for (const ir::Dim dim : ir::Dims(graph[value].dims)) {
      result.counts.push_back(dim.counted() ? holders.emplace_back(Holder(graph, dim.count))
                                            : ir::kNoNode);
    }
  }
  return results;
}

void SetResult(PlanWriter& writer, plan::Operand& operand, const ir::Graph& graph,
               const Result& result) {
  writer.SetOperand(operand,
                    {result.holder, 0, {graph[result.value].dtype, graph[result.value].bounds()}});
}

void AddInputs(PlanWriter& writer, const ir::Graph& graph) {
  // An input that nothing reads has no node, but still gets a buffer.
  std::vector<NodeId> nodes(graph.inputs.size(), ir::kNoNode);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const auto* input = graph[id].As<ir::InputOp>()) nodes[input->position] = id;
  }
  for (size_t position = 0; position < nodes.size(); ++position) {
    const int part = nodes[position] == ir::kNoNode ? static_cast<int>(position) + 1 : 0;
    writer.SetOperand(*writer.plan().add_inputs(), {nodes[position], part, graph.inputs[position]});
  }
}

plan::Step& AddCompaction(PlanWriter& writer, const codegen::Context& context,
                          const fusion::Group& group) {
  const codegen::CompactionSteps steps = GenerateCompaction(context, group);
  DescribeStep(writer.AddLaunch(steps.flag), context.graph, context.placement,
               {.members = {group.members[0]}});
  if (steps.scan) {
    writer.AddLaunch(*steps.scan).set_bytes(2 * ByteSize(steps.scan->operands.reads[0].type));
  }
  return writer.AddLaunch(steps.gather);
}

// Nothing unless the group is one generated step.
std::optional<codegen::KernelStep> KernelsFor(KernelMemo& memo, const codegen::Context& context,
                                              const fusion::Group& group) {
  switch (group.kind) {
    case GroupKind::kPointwise:
      return memo.Generate(group, codegen::GeneratePointwise);
    case GroupKind::kRows:
      return memo.Generate(group, codegen::GenerateRows);
    case GroupKind::kProduct:
      return memo.Generate(group, codegen::GenerateProduct);
    case GroupKind::kScan:
      return memo.Generate(group, codegen::GenerateScan);
    case GroupKind::kDepthwise:
      return GenerateDepthwise(context, group);
    case GroupKind::kScatter:
      return GenerateScatter(context, group);
    case GroupKind::kSort:
      return GenerateSort(context, group);
    default:
      return std::nullopt;
  }
}

plan::Plan Build(ir::Graph graph, const PlanRequest& request) {
  ControlSteps control(graph);
  std::vector<NodeId> holders = control.holders();
  const std::vector<Result> outputs = FindResults(graph, graph.outputs, holders);
  const std::vector<Result> carried = FindResults(graph, graph.carried, holders);
  const fusion::Placement placement = fusion::PlaceValues(
      graph, holders, {request.fuse, request.prepare_weights, request.tier != Tier::kGeneric});

  PlanWriter writer(graph, placement);
  codegen::Shares shares;
  const codegen::Context context{graph,
                                 placement,
                                 request.target,
                                 request.tier,
                                 [&](NodeId node) { return writer.CheckSite(node); },
                                 &request.declined,
                                 &shares};
  KernelMemo memo(context);
  AddInputs(writer, graph);
  std::vector<fusion::Group> groups = FormGroups(graph, placement, holders, request.fuse);
  if (!graph.asks && !request.state_inputs.empty()) {
    std::vector<NodeId> held;
    for (const Result& result : outputs) held.push_back(result.holder);
    shares = UpdateStateInPlace(graph, placement, held, request, groups, writer);
  }
  if (request.fuse && !context.generic() &&
      !request.options.skipped_rungs.contains(rung::kPersistentLoop)) {
    control.JoinLoops(context, groups);
  }
  control.ShareBuffers(writer, placement, groups);
  StepMerger merger(context, writer);
  for (const fusion::Group& group : groups) {
    if (const auto kernels = KernelsFor(memo, context, group)) {
      DescribeStep(writer.AddLaunch(*kernels), graph, placement, group);
      // Before a plan is hot, kernels that other steps share are worth more.
      if (request.tier == Tier::kTuned && request.fuse) merger.Offer(*kernels);
      continue;
    }
    merger.Close();
    if (group.kind == GroupKind::kControl) {
      control.AddStep(writer, group.members[0]);
    } else if (group.kind == GroupKind::kLoop) {
      control.AddLoopStep(writer, placement, group);
    } else {
      DescribeStep(group.kind == GroupKind::kCompaction
                       ? AddCompaction(writer, context, group)
                       : AddRoutineStep(writer, context, group, request),
                   graph, placement, group);
    }
  }
  for (const Result& result : outputs) {
    plan::Output& output = *writer.plan().add_outputs();
    SetResult(writer, *output.mutable_tensor(), graph, result);
    for (const NodeId count : result.counts) {
      output.add_count_buffers(count == ir::kNoNode ? -1 : writer.BufferOf(count));
    }
  }
  for (const Result& result : carried)
    SetResult(writer, *writer.plan().add_carried(), graph, result);
  return std::move(writer).Finish();
}

}  // namespace

absl::StatusOr<plan::Plan> MakePlan(const ir::Graph& graph, const PlanRequest& request,
                                    const BlobReader* weights) {
  const ir::CompileBudget budget;
  const passes::Settings settings{request.target,   request.options, request.tier,
                                  request.declined, weights,         request.prepare_weights,
                                  request.generated};
  return ir::Catching([&] { return Build(passes::RunPasses(graph, settings), request); });
}

}  // namespace kiln
