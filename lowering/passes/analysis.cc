#include "lowering/passes/analysis.h"

#include <bit>

#include "lowering/fusion/strided.h"
#include "lowering/ir/primitives.h"
#include "lowering/ir/view_map.h"

namespace kiln::passes {

using ir::Node;
using ir::NodeId;
using ir::Value;

ir::Graph RewriteWhere(ir::Graph& graph, const std::function<bool(NodeId)>& wanted,
                       const ir::Rewriter::Rule& rule) {
  NodeId first = 0;
  while (first < graph.size() && !wanted(first)) ++first;
  if (first == graph.size()) return std::move(graph);
  return ir::Rewriter::Run(graph, [&](ir::Rewriter& rewriter, NodeId id) {
    return id >= first && wanted(id) ? rule(rewriter, id) : Value();
  });
}

std::vector<bool> FindConstants(const ir::Graph& graph) {
  std::vector<bool> constant(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    constant[id] = !node.Is<ir::InputOp, ir::CheckOp, ir::BlockOp>() && !node.counted() &&
                   std::ranges::all_of(node.inputs, [&](NodeId input) { return constant[input]; });
  }
  return constant;
}

std::vector<bool> FindNarrowed(const ir::Graph& graph) {
  std::vector<bool> narrowed(graph.size(), true);
  for (const auto* results : {&graph.outputs, &graph.carried}) {
    for (const NodeId id : *results) narrowed[id] = false;
  }
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    const bool narrows = node.Is<ir::CastOp>() && ByteSize(node.dtype) <= 2;
    const bool passes_on = IsElementwise(node) || node.Is<ir::ViewOp, ir::ReshapeOp>();
    if (narrows || (passes_on && narrowed[id])) continue;
    for (const NodeId input : node.inputs) narrowed[input] = false;
  }
  return narrowed;
}

ir::Origin OriginOf(const ir::Graph& graph, NodeId id) {
  return graph[id].origin < 0 ? ir::Origin() : graph.origins[graph[id].origin];
}

bool IsElementwise(const Node& node) {
  return node.Is<ir::MapOp, ir::CastOp, ir::BitcastOp, ir::SelectOp>();
}

bool IsMap(const Node& node, ir::ScalarOp function) {
  return node.Is<ir::MapOp>() && node.As<ir::MapOp>()->function == function;
}

bool KeepsOrder(const ir::Graph& graph, const Node& node) {
  const auto* view = node.As<ir::ViewOp>();
  if (view == nullptr) return node.Is<ir::ReshapeOp>();
  return ir::UnitAxesMap(graph[node.inputs[0]].dims, node.dims) == *view;
}

NodeId BeneathView(const ir::Graph& graph, NodeId id) {
  return graph[id].Is<ir::ViewOp>() ? graph[id].inputs[0] : id;
}

bool IsWidenedFloat8(const ir::Graph& graph, NodeId id) {
  while (graph[id].Is<ir::ViewOp, ir::ReshapeOp>()) id = graph[id].inputs[0];
  return graph[id].Is<ir::CastOp>() && graph[graph[id].inputs[0]].dtype == DType::kF8E4M3;
}

bool IsSharedByBatch(const Node& weight) {
  const auto* view = weight.As<ir::ViewOp>();
  for (int axis = 0; axis + 2 < weight.rank(); ++axis) {
    if (weight.dims[axis].bound > 1 && (view == nullptr || !view->terms[axis].empty()))
      return false;
  }
  return true;
}

Value Unbroadcast(Value x) {
  const auto* view = x.node().As<ir::ViewOp>();
  if (view == nullptr) return x;
  ir::Dims dims = x.dims();
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (view->terms[axis].empty() && dims[axis].bound > 0) dims[axis] = 1;
  }
  return View(x.input(0), dims, *view);
}

Value FilledUp(Value x, int64_t unit, ir::Scalar fill) {
  Shape after(x.rank());
  after.back() = RoundUp(x.size(-1), unit) - x.size(-1);
  return Pad(x, Shape(x.rank()), after, fill);
}

Value WithOperands(ir::Builder& builder, Node node, const std::vector<Value>& operands,
                   ir::Dims dims) {
  node.inputs.clear();
  for (const Value operand : operands) node.inputs.push_back(operand.id());
  node.dims = std::move(dims);
  return builder.Add(std::move(node));
}

std::vector<Value> Operands(const ir::Rewriter& rewriter, NodeId id) {
  std::vector<Value> operands;
  for (const NodeId input : rewriter.graph()[id].inputs) operands.push_back(rewriter[input]);
  return operands;
}

bool IsMaskedAttention(const Node& node) {
  const auto* op = node.As<ir::AttentionOp>();
  return op != nullptr && node.inputs.size() > (op->scored ? 4 : 3);
}

ir::Epilogue* EpilogueOf(Node& node) {
  if (auto* product = std::get_if<ir::MatMulOp>(&node.op)) return &product->epilogue;
  auto* conv = std::get_if<ir::ConvOp>(&node.op);
  return conv != nullptr ? &conv->epilogue : nullptr;
}

const ir::Epilogue* EpilogueOf(const Node& node) { return EpilogueOf(const_cast<Node&>(node)); }

bool Rounds(ir::Combiner combiner, DType dtype) {
  return IsFloat(dtype) && (combiner == ir::Combiner::kSum || combiner == ir::Combiner::kProduct);
}

std::vector<int> AxesInMemory(const ir::Graph& graph, NodeId id) {
  const Shape shape = graph[id].bounds();
  Shape strides = RowMajorStrides(shape);
  while (IsElementwise(graph[id])) id = graph[id].inputs[graph[id].Is<ir::SelectOp>() ? 1 : 0];
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] > 1) axes.push_back(axis);
  }
  const std::optional<fusion::StridedView> view = fusion::AsStrided(graph, id, shape);
  if (view && std::ranges::all_of(axes, [&](int axis) { return view->strides[axis] > 0; }))
    strides = view->strides;
  std::ranges::stable_sort(axes, {}, [&](int axis) { return strides[axis]; });
  return axes;
}

ir::Axes Inverse(const ir::Axes& order) {
  ir::Axes inverse(order.size());
  for (size_t place = 0; place < order.size(); ++place)
    inverse[order[place]] = static_cast<int64_t>(place);
  return inverse;
}

int64_t PartLength(int64_t columns, int64_t parts) {
  if (parts == 1) return columns;
  // A length that divides the row saves the padding and its tests.
  const auto length = static_cast<int64_t>(std::bit_ceil<uint64_t>(CeilDiv(columns, parts)));
  for (int64_t shorter = length; 2 * shorter > length;
       shorter -= std::max<int64_t>(8, length / 256)) {
    if (columns % shorter == 0) return shorter;
  }
  return length;
}

}  // namespace kiln::passes
