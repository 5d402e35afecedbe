#include <numeric>

#include "lowering/fusion/strided.h"
#include "lowering/ir/primitives.h"
#include "lowering/passes/analysis.h"
#include "lowering/passes/passes.h"

namespace kiln::passes {
namespace {

using ir::Axes;
using ir::Node;
using ir::NodeId;
using ir::Value;

template <typename T>
std::vector<T> Reordered(const std::vector<T>& items, const Axes& order) {
  std::vector<T> reordered;
  for (const int64_t axis : order) reordered.push_back(items[axis]);
  return reordered;
}

// The axes in order of their keys.
Axes SortedBy(const std::vector<int64_t>& keys) {
  Axes order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t axis) { return keys[axis]; });
  return order;
}

// The strides of a tensor of shape `from`, whose axes lie in this `order`, once it is reshaped.
// Nothing if that would need a copy.
std::optional<Shape> RegroupedStrides(const Shape& from, const Axes& order, const Shape& to) {
  ir::Builder builder;
  const Value stored = builder.Input({DType::kU8, Reordered(from, order)});
  const Value logical = Permute(stored, Inverse(order));
  const ir::Graph graph = builder.Finish({&logical, 1});
  const std::optional<fusion::StridedView> view = fusion::AsStrided(graph, graph.outputs[0], to);
  if (!view) return std::nullopt;
  return view->strides;
}

// Follows, from each convolution and linear layer, the order of axes in memory that each value
// would like. A node is then computed in that order, and permuted back for readers that do not
// care.
class Sinker {
 public:
  explicit Sinker(const ir::Graph& graph)
      : graph_(graph), orders_(graph.size()), from_scores_(graph.size()) {}

  Value operator()(ir::Rewriter& rewriter, NodeId id) {
    const Node& node = graph_[id];
    // Attention's function of its scores is computed in registers, where there is no layout.
    from_scores_[id] =
        node.Is<ir::ScoresOp>() ||
        (!node.Is<ir::AttentionOp>() &&
         std::ranges::any_of(node.inputs, [&](NodeId input) { return from_scores_[input]; }));
    if (from_scores_[id]) return {};
    const bool is_layer = node.Is<ir::MatMulOp>() && IsSharedByBatch(graph_[node.inputs[1]]);
    if (node.Is<ir::ConvOp>() || is_layer) orders_[id] = SortedBy(Shape(node.rank()));
    if (node.Is<ir::ViewOp>()) orders_[id] = ViewOrder(node);
    if (node.Is<ir::ReshapeOp>()) orders_[id] = ReshapeOrder(node);
    if (node.Is<ir::ReduceOp>()) return SinkReduce(rewriter, id);
    // A lookup that keeps the rank, as in resampling, is taken to keep each axis's role.
    const bool resamples = node.Is<ir::GatherOp>() && graph_[node.inputs[0]].rank() == node.rank();
    if (!resamples && !IsElementwise(node) && !node.Is<ir::PadOp, ir::ConcatOp>()) return {};

    const auto leader =
        std::ranges::find_if(node.inputs, [&](NodeId input) { return !orders_[input].empty(); });
    if (leader == node.inputs.end()) return {};
    const Axes& order = orders_[id] = orders_[*leader];
    Node moved = rewriter.Translated(id);
    if (auto* pad = std::get_if<ir::PadOp>(&moved.op)) pad->before = Reordered(pad->before, order);
    if (auto* concat = std::get_if<ir::ConcatOp>(&moved.op))
      concat->axis = static_cast<int>(Inverse(order)[concat->axis]);
    std::vector<Value> operands = Operands(rewriter, id);
    for (Value& operand : std::span(operands).subspan(resamples ? 1 : 0))
      operand = operand.rank() == 0 ? operand : Permute(operand, order);
    return Permute(WithOperands(rewriter.builder(), moved, operands, Reordered(moved.dims, order)),
                   Inverse(order));
  }

 private:
  // Each axis goes where the axis that it runs along lies. A broadcast has no say.
  Axes ViewOrder(const Node& node) const {
    const Axes& source = orders_[node.inputs[0]];
    if (source.empty()) return {};
    const Axes places = Inverse(source);
    Shape keys;
    for (int axis = 0; axis < node.rank(); ++axis) {
      const auto& terms = node.As<ir::ViewOp>()->terms[axis];
      if (terms.empty() && node.dims[axis].bound != 1) return {};
      keys.push_back(terms.empty() ? -1 : places[terms[0].axis]);
    }
    return SortedBy(keys);
  }

  // Axes that are split or joined stay where they lie, if they lie together and in order.
  Axes ReshapeOrder(const Node& node) const {
    const Axes& source = orders_[node.inputs[0]];
    if (source.empty() || node.counted() || node.element_count() == 0) return {};
    const Shape from = graph_[node.inputs[0]].bounds();
    const std::optional<Shape> strides = RegroupedStrides(from, source, node.bounds());
    if (!strides) return {};
    Shape keys;
    for (int axis = 0; axis < node.rank(); ++axis)
      keys.push_back(node.dims[axis].bound == 1 ? INT64_MIN : -(*strides)[axis]);
    return SortedBy(keys);
  }

  Value SinkReduce(ir::Rewriter& rewriter, NodeId id) {
    const Node& node = graph_[id];
    const Axes& order = orders_[node.inputs[0]];
    if (order.empty()) return {};
    const ir::ReduceOp& reduce = *node.As<ir::ReduceOp>();
    const Axes places = Inverse(order);
    Axes reduced;
    Shape kept_places;
    for (int axis = 0; axis < std::ssize(order); ++axis) {
      (std::ranges::binary_search(reduce.axes, axis) ? reduced : kept_places)
          .push_back(places[axis]);
    }
    const bool gives_position =
        reduce.combiner == ir::Combiner::kArgMax || reduce.combiner == ir::Combiner::kArgMin;
    if (gives_position && !std::ranges::is_sorted(reduced)) return {};
    orders_[id] = SortedBy(kept_places);
    return Permute(Reduce(Permute(rewriter[node.inputs[0]], order), reduce.combiner, reduced),
                   Inverse(orders_[id]));
  }

  const ir::Graph& graph_;
  std::vector<Axes> orders_;  // Outermost axis first; empty for no preference.
  std::vector<bool> from_scores_;
};

}  // namespace

ir::Graph SinkPermutes(const ir::Graph& graph) { return ir::Rewriter::Run(graph, Sinker(graph)); }

}  // namespace kiln::passes
