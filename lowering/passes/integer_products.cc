#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "lowering/ir/narrow_weights.h"
#include "lowering/ir/primitives.h"
#include "lowering/passes/analysis.h"
#include "lowering/passes/folding.h"
#include "lowering/passes/passes.h"
#include "lowering/passes/rungs.h"
#include "lowering/passes/value_range.h"

namespace kiln::passes {
namespace {

using ir::Node;
using ir::NodeId;
using ir::ScalarOp;
using ir::Value;

// No int32 sum of so many products of 255 by 255 overflows.
constexpr int64_t kDeepestIntegerSum = 1 << 15;
// Bounds the walk through a chain of index maps.
constexpr int kMostIndexMaps = 8;

// The int8 or uint8 node that `id` is a cast of, or kNoNode.
NodeId BytesBeneath(const ir::Graph& graph, NodeId id) {
  const Node& node = graph[id];
  return node.Is<ir::CastOp>() && IsByte(graph[node.inputs[0]].dtype) ? node.inputs[0]
                                                                      : ir::kNoNode;
}

bool SubtractsFromBytes(const ir::Graph& graph, const Node& node) {
  return node.dtype == DType::kF32 && IsMap(node, ScalarOp::kSub) &&
         BytesBeneath(graph, node.inputs[0]) != ir::kNoNode;
}

// A file may hold zero points in any dtype, so only their values show that they are bytes.
FoldedValues FoldZeroPoints(const ir::Graph& graph, const BlobReader* weights) {
  constexpr int64_t kMostZeroPoints = 1 << 15;
  std::vector<bool> is_zero_point(graph.size());
  for (const Node& node : graph.nodes) {
    if (SubtractsFromBytes(graph, node)) is_zero_point[BeneathView(graph, node.inputs[1])] = true;
  }
  return FoldConstants(graph, weights, [&](NodeId id) {
    return is_zero_point[id] && graph[id].element_count() <= kMostZeroPoints;
  });
}

// A float32 tensor as `codes` * `scale`.
struct ScaledCodes {
  Value codes;  // int32, within 255 of zero.
  Value scale;  // Broadcasts against them.

  bool IsEvenAlong(int axis) const { return scale.rank() == 0 || scale.dim(axis) == ir::Dim(1); }
};

class DequantizationFinder {
 public:
  DequantizationFinder(ir::Rewriter& rewriter, const BlobReader* weights)
      : rewriter_(rewriter), graph_(rewriter.graph()), weights_(weights) {}

  std::optional<ScaledCodes> Find(NodeId id, int maps_left = kMostIndexMaps) {
    const Node& node = graph_[id];
    if (const Value codes = Codes(id)) return ScaledCodes{codes, ScalarLike(rewriter_[id], 1.0)};
    for (int side = 0; side < 2 && IsMap(node, ScalarOp::kMul); ++side) {
      const Value scale = Unbroadcast(rewriter_[node.inputs[1 - side]]);
      if (const Value codes = Codes(node.inputs[side]))
        return ScaledCodes{codes, scale.node().element_count() == 1 ? Reshape(scale, {}) : scale};
    }
    const bool pads_zeros =
        node.Is<ir::PadOp>() && UniformValue(rewriter_[node.inputs[1]]) == ir::Scalar(0.0);
    if (maps_left == 0 || !(pads_zeros || node.Is<ir::ViewOp, ir::ReshapeOp>())) return {};
    const std::optional<ScaledCodes> inner = Find(node.inputs[0], maps_left - 1);
    return inner ? Mapped(rewriter_.Translated(id), *inner) : std::nullopt;
  }

 private:
  // The node as int32, if it holds bytes or their differences from a zero point.
  Value Codes(NodeId id) {
    const Node& node = graph_[id];
    if (node.Is<ir::CastOp>() && IsInteger(graph_[node.inputs[0]].dtype)) {
      const Value integers = rewriter_[node.inputs[0]];
      return RangeOf(integers).reach() <= 255 ? Cast(integers, DType::kI32) : Value();
    }
    if (!SubtractsFromBytes(graph_, node)) return {};
    const Value bytes = rewriter_[BytesBeneath(graph_, node.inputs[0])];
    const Value zero = ZeroPoint(node.inputs[1], bytes.dtype());
    return zero ? Cast(bytes, DType::kI32) - Cast(zero, DType::kI32) : Value();
  }

  // The node as bytes of `dtype`, if those hold it exactly.
  Value ZeroPoint(NodeId id, DType dtype) {
    if (!zero_points_) zero_points_ = FoldZeroPoints(graph_, weights_);
    const NodeId source = BeneathView(graph_, id);
    const Value zero = Unbroadcast(rewriter_[id]);
    const auto folded = zero_points_->find(source);
    if (folded == zero_points_->end()) {
      const NodeId bytes = BytesBeneath(graph_, source);
      return bytes != ir::kNoNode && graph_[bytes].dtype == dtype ? Cast(zero, dtype) : Value();
    }
    const std::span<const float> values = folded->second.values<float>();
    const float least = dtype == DType::kI8 ? -128 : 0;
    const auto fits = [&](float x) { return x == std::floor(x) && x >= least && x <= least + 255; };
    if (values.empty() || !std::ranges::all_of(values, fits)) return {};
    const bool is_uniform = std::ranges::count(values, values[0]) == std::ssize(values);
    return is_uniform ? zero.builder().Constant(double{values[0]}, dtype) : Cast(zero, dtype);
  }

  // `x` through an index map. Only a View can move a scale that differs within a row.
  static std::optional<ScaledCodes> Mapped(Node map, const ScaledCodes& x) {
    const auto apply = [&](Value value) {
      map.dtype = value.dtype();
      std::vector<Value> operands = {value};
      if (map.Is<ir::PadOp>()) operands.push_back(ScalarLike(value, int64_t{0}));
      return WithOperands(value.builder(), map, operands, map.dims);
    };
    const Value codes = apply(x.codes);
    if (x.scale.rank() == 0) return ScaledCodes{codes, x.scale};
    ir::Dims from = x.codes.dims();
    if (!map.Is<ir::ViewOp>()) {
      if (!x.IsEvenAlong(-1) || map.dims.empty() || map.dims.back() != from.back()) return {};
      map.dims.back() = from.back() = 1;
      if (auto* pad = std::get_if<ir::PadOp>(&map.op)) pad->before.back() = 0;
    }
    return ScaledCodes{codes, Unbroadcast(apply(Broadcast(x.scale, from)))};
  }

  ir::Rewriter& rewriter_;
  const ir::Graph& graph_;
  const BlobReader* weights_;
  std::optional<FoldedValues> zero_points_;
};

}  // namespace

ir::Graph MultiplyCodes(ir::Graph graph, const BlobReader* weights) {
  const std::vector<bool> unpacks = ir::FindUnpacking(graph);
  if (std::ranges::count(unpacks, true) == 0) return graph;
  std::optional<DequantizationFinder> finder;
  const auto wanted = [&](NodeId id) {
    const Node& node = graph[id];
    return node.Is<ir::MatMulOp>() && node.dtype == DType::kF32 &&
           unpacks[node.inputs[0]] != unpacks[node.inputs[1]] &&
           graph[node.inputs[0]].dims.back().bound <= kDeepestIntegerSum;
  };
  return RewriteWhere(graph, wanted, [&](ir::Rewriter& rewriter, NodeId id) {
    if (!finder) finder.emplace(rewriter, weights);
    std::array<std::optional<ScaledCodes>, 2> factors;
    // The activations first, so that a model with only its weights quantized folds nothing.
    const int weight = unpacks[graph[id].inputs[0]] ? 0 : 1;
    for (const int side : {1 - weight, weight}) {
      factors[side] = finder->Find(graph[id].inputs[side]);
      if (!factors[side]) return Value();
    }
    const auto& [a, b] = factors;
    if (!a->IsEvenAlong(-1) || !b->IsEvenAlong(-2)) return Value();
    const Value sums = Cast(MatMul(a->codes, b->codes), DType::kF32);
    return FinishEpilogue(sums * a->scale * b->scale, rewriter.Translated(id), {});
  });
}

}  // namespace kiln::passes
