#include "lowering/fusion/routines.h"
#include "lowering/ir/primitives.h"
#include "lowering/passes/analysis.h"
#include "lowering/passes/passes.h"

namespace kiln::passes {
namespace {

using ir::Value;

// Sorting a row's index takes as long as the atomics on this many of its bytes, and starting a sort
// as long as those on this many for each multiprocessor.
constexpr int64_t kLeastRowBytes = 256;
constexpr int64_t kLeastScatteredBytes = 1 << 20;
constexpr int64_t kLeastUpdatesPerRow = 4;

bool IsWorthSorting(const ir::Graph& graph, const ir::Node& node, const Target& target) {
  const auto* scatter = node.As<ir::ScatterOp>();
  if (scatter == nullptr || scatter->combiner == ir::Combiner::kReplace || node.rank() < 2)
    return false;
  const ir::Node& updates = graph[node.inputs[1]];
  if (updates.counted() || updates.byte_size() < kLeastScatteredBytes * target.multiprocessors)
    return false;
  const int64_t row = fusion::ScatteredRowLength(graph, node);
  return row * updates.dims[0].bound == updates.element_count() &&
         row * ByteSize(node.dtype) >= kLeastRowBytes && !fusion::HasPrivateTotals(graph, node) &&
         updates.element_count() >= kLeastUpdatesPerRow * node.element_count();
}

}  // namespace

ir::Graph SortScatteredRows(ir::Graph graph, const Target& target) {
  const auto wanted = [&](ir::NodeId id) { return IsWorthSorting(graph, graph[id], target); };
  return RewriteWhere(graph, wanted, [&](ir::Rewriter& rewriter, ir::NodeId id) {
    std::vector<Value> operands = Operands(rewriter, id);
    const Value places = Unbroadcast(operands[2]);
    const int64_t rows = operands[1].size(0);
    if (places.element_count() != rows || places.size(0) != rows) return Value();
    // Any order gives the same result, so an index that is out of range needs no care here.
    const Value order = SortOrder(Cast(Reshape(places, {rows}), DType::kU32), 0, false);
    for (Value& operand : std::span(operands).subspan(1)) {
      const Value distinct = Unbroadcast(operand);
      if (distinct.size(0) == rows)
        operand = Broadcast(Take(distinct, 0, order, ir::IndexPolicy::kClamp), operand.dims());
    }
    return WithOperands(rewriter.builder(), rewriter.Translated(id), operands, operands[0].dims());
  });
}

}  // namespace kiln::passes
