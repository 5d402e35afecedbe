#include "lowering/passes/quantize_weights.h"

#include <algorithm>
#include <set>

#include "lowering/ir/primitives.h"
#include "lowering/passes/analysis.h"
#include "lowering/passes/quantized_matrix.h"

namespace kiln::passes {
namespace {

using ir::NodeId;
using ir::Value;

// Smaller matrices, such as a router's or a classifier's, save little and matter much.
constexpr int64_t kLeastRoundedElements = 1 << 16;
constexpr int64_t kLeastRoundedSide = 64;

// The largest that divides a row, or else the row.
int64_t RoundingGroup(int64_t depth) {
  for (int64_t group = 64; group >= 16; group -= 8) {
    if (depth % group == 0) return group;
  }
  return depth;
}

Value HeldBetween(Value x, double least, double greatest) {
  return Minimum(Maximum(x, ScalarLike(x, least)), ScalarLike(x, greatest));
}

// A group of zeros has no range, and any scale serves it.
Value ScaleForRange(Value range, double steps, DType dtype = DType::kF32) {
  const Value scale = Cast(range / steps, dtype);
  return Cast(Select(scale > 0, scale, ScalarLike(scale, 1.0)), DType::kF32);
}

// Sixteen steps from each group's least number to its greatest, of which one is zero. With scales
// in a model's own 16-bit dtype, a GPU unpacks two weights at a time.
Value RoundedToNibbles(Value groups, DType dtype) {
  const Value none = ScalarLike(groups, 0.0);
  const Value least = Minimum(Reduce(groups, ir::Combiner::kMin, {-1}, true), none);
  const Value greatest = Maximum(Reduce(groups, ir::Combiner::kMax, {-1}, true), none);
  const Value scale = ScaleForRange(greatest - least, 15, dtype);
  const Value zero = Minimum(RoundEven(-least / scale), ScalarLike(scale, 15.0));
  const Value bytes = Cast(HeldBetween(RoundEven(groups / scale) + zero, 0, 15), DType::kU8);
  // The mask changes no number, and shows ArrangeNarrowWeights() that two fit in a byte.
  const Value codes = bytes & ScalarLike(bytes, int64_t{15});
  return (Cast(codes, DType::kF32) - Cast(Cast(zero, DType::kU8), DType::kF32)) * scale;
}

Value RoundedToBytes(Value groups, DType dtype, double limit) {
  const Value scale = ScaleForRange(Reduce(Abs(groups), ir::Combiner::kMax, {-1}, true), limit);
  const Value steps = HeldBetween(groups / scale, -limit, limit);
  return Cast(Cast(IsFloat(dtype) ? steps : RoundEven(steps), dtype), DType::kF32) * scale;
}

Value RoundedRows(Value matrix, Quantize format) {
  const int64_t group = RoundingGroup(matrix.size(1));
  const Value groups =
      Cast(Reshape(matrix, {matrix.dim(0), matrix.size(1) / group, group}), DType::kF32);
  const Value rounded = format == Quantize::kInt4   ? RoundedToNibbles(groups, matrix.dtype())
                        : format == Quantize::kInt8 ? RoundedToBytes(groups, DType::kI8, 127)
                                                    : RoundedToBytes(groups, DType::kF8E4M3, 448);
  return Reshape(Cast(rounded, matrix.dtype()), matrix.dims());
}

// The stored weight that `id` is a large matrix of, if it is one.
NodeId WeightToRound(const ir::Graph& graph, NodeId id) {
  const auto is_wide_float = [](DType dtype) {
    return dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kBF16;
  };
  const ir::Node& matrix = graph[id];
  if (matrix.rank() < 2 || matrix.counted() || !is_wide_float(matrix.dtype)) return ir::kNoNode;
  const int64_t rows = matrix.dims[matrix.rank() - 2].bound;
  const int64_t columns = matrix.dims.back().bound;
  while (graph[id].Is<ir::ViewOp, ir::ReshapeOp, ir::CastOp>()) id = graph[id].inputs[0];
  const bool is_large = std::min(rows, columns) >= kLeastRoundedSide &&
                        rows * columns >= kLeastRoundedElements &&
                        graph[id].element_count() >= rows * columns;
  return is_large && graph[id].Is<ir::WeightOp>() && is_wide_float(graph[id].dtype) ? id
                                                                                    : ir::kNoNode;
}

}  // namespace

ir::Graph QuantizeWeights(ir::Graph graph, Quantize format) {
  if (format == Quantize::kNone) return graph;
  std::set<NodeId> factors;
  for (const ir::Node& node : graph.nodes) {
    if (!node.Is<ir::MatMulOp>()) continue;
    for (const int position : {0, 1}) factors.insert(WeightToRound(graph, node.inputs[position]));
  }
  factors.erase(ir::kNoNode);
  const auto is_rounded = [&](NodeId id, int position) {
    return factors.contains(WeightToRound(graph, graph[id].inputs[position]));
  };
  const auto wanted = [&](NodeId id) {
    if (graph[id].Is<ir::GatherOp>()) return graph[id].inputs.size() == 3 && is_rounded(id, 0);
    return graph[id].Is<ir::MatMulOp>() && (is_rounded(id, 0) || is_rounded(id, 1));
  };
  return RewriteWhere(graph, wanted, [&](ir::Rewriter& rewriter, NodeId id) {
    const ir::Node node = rewriter.Translated(id);
    std::vector<Value> operands = Operands(rewriter, id);
    for (const int position : {0, 1}) {
      if (!is_rounded(id, position)) continue;
      operands[position] = WithSharedRows(operands[position], position,
                                          [&](Value rows) { return RoundedRows(rows, format); });
    }
    return WithOperands(rewriter.builder(), node, operands, node.dims);
  });
}

}  // namespace kiln::passes
