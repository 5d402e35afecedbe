#include "lowering/plan/describe.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "lowering/fusion/fuser.h"
#include "lowering/plan/traffic.h"

namespace kiln {
namespace {

void AddOnce(std::vector<std::string>& list, const std::string& item) {
  if (!item.empty() && std::ranges::find(list, item) == list.end()) list.push_back(item);
}

// The bytes of an operand's distinct elements.
int64_t Footprint(const plan::Operand& operand) {
  int64_t bytes = ByteSize(static_cast<DType>(operand.dtype()));
  for (int axis = 0; axis < operand.shape_size(); ++axis) {
    if (operand.strides(axis) != 0) bytes *= operand.shape(axis);
  }
  return bytes;
}

}  // namespace

void DescribeStep(plan::Step& step, const ir::Graph& graph, const fusion::Placement& placement,
                  const fusion::Group& group) {
  std::vector<std::string> operations;
  std::vector<std::string> modules;
  int64_t flops = 0;
  for (const ir::NodeId id : ComputedNodes(graph, placement, group)) {
    const ir::Node& node = graph[id];
    if (node.Is<ir::ViewOp, ir::ReshapeOp, ir::ConstantOp, ir::IotaOp, ir::CastOp>()) continue;
    AddOnce(operations, OpName(node));
    if (node.Is<ir::MapOp, ir::ReduceOp>() && IsFloat(node.dtype))
      flops += graph[node.inputs[0]].element_count();
    if (node.Is<ir::ProductOp>())
      flops += 2 * node.element_count() * graph[node.inputs[0]].dims.back().bound;
    if (const auto* conv = node.As<ir::ConvOp>())
      flops += 2 * node.element_count() * (graph[node.inputs[1]].element_count() / conv->groups);
    if (node.origin < 0) continue;
    const ir::Origin& origin = graph.origins[node.origin];
    AddOnce(modules, origin.module);
    const bool has_rung = node.Is<ir::MatMulOp, ir::ConvOp, ir::AttentionOp, ir::FftOp,
                                  ir::ReduceOp, ir::ProductOp>();
    if (has_rung && step.passed_over().empty() && !origin.rung.empty()) {
      step.set_rung(origin.rung);
      step.set_rival(origin.rival);
      step.mutable_passed_over()->Assign(origin.passed_over.begin(), origin.passed_over.end());
    }
  }
  step.mutable_modules()->Assign(modules.begin(), modules.end());
  if (group.kind != fusion::GroupKind::kRoutine) {
    step.set_summary(step.summary() + ": " +
                     (operations.empty() ? "copy" : absl::StrJoin(operations, ", ")));
    step.set_flops(flops);
    step.set_only_moves(operations.empty() || operations == std::vector<std::string>{"pad"});
  }
  // A compaction's first step is given no operands of its group.
  if (group.kind != fusion::GroupKind::kRoutine && !group.writes.empty()) {
    step.set_bytes(BytesMoved(graph, placement, group));
    return;
  }
  for (const auto* operands : {&step.reads(), &step.writes()}) {
    for (const plan::Operand& operand : *operands)
      step.set_bytes(step.bytes() + Footprint(operand));
  }
}

}  // namespace kiln
