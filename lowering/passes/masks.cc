#include "absl/container/flat_hash_map.h"
#include "lowering/ir/budget.h"
#include "lowering/ir/primitives.h"
#include "lowering/passes/analysis.h"
#include "lowering/passes/folding.h"
#include "lowering/passes/passes.h"

namespace kiln::passes {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Value;

// Whether `mask`, a View of `source` or that node itself, allows key j for query i just when j <=
// i.
bool IsCausal(const Node& mask, const HostTensor& source) {
  const Shape source_strides = RowMajorStrides(source.shape());
  Shape shape = mask.bounds();
  Shape strides = source_strides;
  int64_t offset = 0;
  if (const auto* view = mask.As<ir::ViewOp>()) {
    strides.assign(shape.size(), 0);
    for (size_t axis = 0; axis < view->offsets.size(); ++axis)
      offset += view->offsets[axis] * source_strides[axis];
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      for (const auto& term : view->terms[axis])
        strides[axis] += term.step * source_strides[term.axis];
      if (axis < 2 && strides[axis] == 0) shape[axis] = 1;
    }
  }
  for (int64_t row = 0; row < shape[0] * shape[1] * shape[2]; ++row) {
    ir::SpendFoldingWork(static_cast<double>(shape[3]) + 1);
    const int64_t query = row % shape[2];
    const int64_t head = row / shape[2];
    const int64_t start =
        offset + head / shape[1] * strides[0] + head % shape[1] * strides[1] + query * strides[2];
    for (int64_t key = 0; key < shape[3]; ++key) {
      if ((source.bytes()[start + key * strides[3]] != std::byte{0}) != (key <= query))
        return false;
    }
  }
  return true;
}

}  // namespace

ir::Graph SimplifyMasks(ir::Graph graph, const BlobReader* weights) {
  const FoldedValues values = FoldConstants(graph, weights, [&](NodeId id) {
    return graph[id].dtype == DType::kBool && graph[id].rank() > 0 && !graph[id].Is<ir::ViewOp>();
  });
  absl::flat_hash_map<NodeId, bool> causal;
  const auto is_causal = [&](NodeId mask) {
    const auto source = values.find(BeneathView(graph, mask));
    if (!causal.contains(mask))
      causal[mask] = source != values.end() && IsCausal(graph[mask], source->second);
    return causal[mask];
  };
  const auto wanted = [&](NodeId id) {
    return values.contains(id) || IsMaskedAttention(graph[id]);
  };
  return RewriteWhere(graph, wanted, [&](ir::Rewriter& rewriter, NodeId id) -> Value {
    Node node = rewriter.Translated(id);
    if (const auto value = values.find(id); value != values.end()) {
      const std::span<const std::byte> bytes = value->second.bytes();
      if (bytes.empty() || std::ranges::count(bytes, bytes[0]) != std::ssize(bytes)) return {};
      return Full(rewriter.builder(), node.dims, bytes[0] != std::byte{0}, DType::kBool);
    }
    const NodeId mask = graph[id].inputs[3];
    const ir::Scalar neutral =
        graph[mask].dtype == DType::kBool ? ir::Scalar(true) : ir::Scalar(0.0);
    if (UniformValue(rewriter[mask]) != neutral) {
      if (!is_causal(mask)) return {};
      std::get<ir::AttentionOp>(node.op).causal = true;
    }
    node.inputs.erase(node.inputs.begin() + 3);
    return rewriter.builder().Add(std::move(node));
  });
}

}  // namespace kiln::passes
