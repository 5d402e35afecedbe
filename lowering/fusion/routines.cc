#include "lowering/fusion/routines.h"

#include <algorithm>

namespace kiln::fusion {
namespace {

constexpr int64_t kVectorBytes = 16;

bool IsAligned(int64_t elements, DType dtype) {
  return elements * ByteSize(dtype) % kVectorBytes == 0;
}

// BLAS wants unit steps one way and a leading dimension that clears them the other way.
bool IsMatrixLayout(const StridedView& view) {
  const auto unit_along = [&](int axis, int other) {
    return (view.shape[axis] == 1 || view.strides[axis] == 1) &&
           (view.shape[other] == 1 || view.strides[other] >= view.shape[axis]);
  };
  return view.strides[0] >= 0 && (unit_along(2, 1) || unit_along(1, 2));
}

bool IsHeadLayout(const StridedView& view, DType dtype) {
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t stride = view.strides[axis];
    if (stride < 0 || !IsAligned(stride, dtype)) return false;
  }
  return view.strides[3] == 1 && IsAligned(view.offset, dtype);
}

bool Accepts(const ir::Node& node, int position, const StridedView& view, DType dtype) {
  if (node.Is<ir::MatMulOp>() && position < 2) return IsMatrixLayout(view);
  if (node.Is<ir::AttentionOp>()) {
    if (position < 3) return IsHeadLayout(view, dtype);
    return std::ranges::all_of(view.strides, [](int64_t stride) { return stride >= 0; });
  }
  return view.IsDense() && IsAligned(view.offset, dtype);
}

// False if reading through the view would store a much larger value that nothing else needs.
bool WorthViewing(const ir::Graph& graph, const StridedView& view) {
  const ir::Node& base = graph[view.base];
  const bool computed = base.Is<ir::MapOp, ir::CastOp, ir::SelectOp, ir::GatherOp, ir::IotaOp>();
  return !computed || base.element_count() <= 4 * ElementCount(view.shape);
}

}  // namespace

bool SortsInOneBlock(const ir::Node& keys, int64_t kept) {
  // Past this a row is better spread over the whole GPU, unless other rows already fill it.
  constexpr int64_t kLongRow = 1 << 17;
  constexpr int64_t kManyRows = 64;
  const int64_t length = keys.dims.back().bound;
  if (length <= LongestWholeSort(ByteSize(keys.dtype))) return true;
  const bool fills_gpu = keys.element_count() / length >= kManyRows && length < (1 << 30);
  return kept <= kMostSelected && (length <= kLongRow || fills_gpu);
}

int KeyBytes(const ir::Graph& graph, const ir::Node& sort) {
  const ir::Node& keys = graph[sort.inputs[0]];
  const DType source = keys.Is<ir::CastOp>() ? graph[keys.inputs[0]].dtype : keys.dtype;
  return IsUnsigned(source) ? std::min(ByteSize(source), ByteSize(keys.dtype))
                            : ByteSize(keys.dtype);
}

int64_t ScatteredRowLength(const ir::Graph& graph, const ir::Node& scatter) {
  const Shape shape = graph[scatter.inputs[1]].bounds();
  const auto is_shared = [&](size_t axis) {
    return std::all_of(scatter.inputs.begin() + 2, scatter.inputs.end(), [&](ir::NodeId index) {
      const auto* view = graph[index].As<ir::ViewOp>();
      return view != nullptr &&
             (view->terms[axis].empty() || graph[graph[index].inputs[0]].Is<ir::IotaOp>());
    });
  };
  int64_t length = 1;
  for (size_t axis = shape.size(); axis-- > 1 && is_shared(axis);) length *= shape[axis];
  return length;
}

bool HasPrivateTotals(const ir::Graph& graph, const ir::Node& scatter) {
  const int64_t updates = graph[scatter.inputs[1]].element_count();
  return scatter.element_count() * ByteSize(ComputeType(scatter.dtype)) <= kMaxPrivateBytes &&
         updates >= 1 << 14 && updates >= 8 * kUpdatesPerPrivateElement * scatter.element_count();
}

ir::NodeId DepthwiseImage(const ir::Graph& graph, const ir::Node& conv) {
  ir::NodeId id = conv.inputs[0];
  const ir::Node& wide = graph[id];
  if (wide.Is<ir::CastOp>() && IsFloat(graph[wide.inputs[0]].dtype) &&
      ByteSize(graph[wide.inputs[0]].dtype) == 2) {
    id = wide.inputs[0];
  }
  const std::optional<StridedView> view = AsStrided(graph, id, graph[id].bounds());
  return view && view->IsDense() && view->offset == 0 && WorthViewing(graph, *view) ? view->base
                                                                                    : id;
}

bool HasTail(const ir::Node& node) {
  const auto* conv = node.As<ir::ConvOp>();
  return node.Is<ir::ProductOp, ir::ScanOp>() || (conv != nullptr && conv->generated);
}

bool IsRoutine(const ir::Graph& graph, const ir::Node& node) {
  if (node.Is<ir::SortOp>()) return !SortsInOneBlock(graph[node.inputs[0]], node.dims.back().bound);
  if (const auto* conv = node.As<ir::ConvOp>()) return !conv->generated;
  return node.Is<ir::MatMulOp, ir::AttentionOp, ir::FftOp, ir::SuppressOp>();
}

std::vector<StridedView> RoutineOperands(const ir::Graph& graph, const ir::Node& node) {
  std::vector<StridedView> operands;
  const auto* attention = node.As<ir::AttentionOp>();
  const size_t computed = attention != nullptr && attention->scored ? 1 : 0;
  for (ir::NodeId input : std::span(node.inputs).first(node.inputs.size() - computed)) {
    // The library's only integer product reads int8, which each factor is a cast of.
    if (node.Is<ir::MatMulOp>() && node.dtype == DType::kI32) input = graph[input].inputs[0];
    const auto position = static_cast<int>(operands.size());
    Shape shape = graph[input].bounds();
    if (node.Is<ir::MatMulOp>() && position < 2) {
      const int64_t batch = ElementCount(std::span(shape).first(shape.size() - 2));
      shape = {batch, shape[shape.size() - 2], shape.back()};
    }
    const std::optional<StridedView> view = AsStrided(graph, input, shape);
    const bool in_place =
        view && Accepts(node, position, *view, graph[input].dtype) && WorthViewing(graph, *view);
    operands.push_back(in_place ? *view : StridedView::Dense(input, shape));
  }
  return operands;
}

}  // namespace kiln::fusion
