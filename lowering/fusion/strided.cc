#include "lowering/fusion/strided.h"

#include <algorithm>

namespace kiln::fusion {
namespace {

// Regroups one run of axes at a time, so that axes which a reshape leaves alone stay simple.
Coordinates Regroup(IndexPool& indices, const Coordinates& at, std::span<const int64_t> from,
                    std::span<const int64_t> to) {
  Coordinates result(to.size());
  size_t from_start = 0;
  size_t to_start = 0;
  while (from_start < from.size() && to_start < to.size()) {
    size_t from_end = from_start + 1;
    size_t to_end = to_start + 1;
    int64_t from_count = from[from_start];
    int64_t to_count = to[to_start];
    while (from_count != to_count) {
      if (from_count < to_count) {
        from_count *= from[from_end++];
      } else {
        to_count *= to[to_end++];
      }
    }
    const size_t length = from_end - from_start;
    const Index flat =
        indices.Flatten({at.data() + from_start, length}, from.subspan(from_start, length));
    std::ranges::copy(indices.Unflatten(flat, to.subspan(to_start, to_end - to_start)),
                      result.begin() + to_start);
    from_start = from_end;
    to_start = to_end;
  }
  return result;
}

}  // namespace

Coordinates SourceCoordinates(IndexPool& indices, const ir::Graph& graph, const ir::Node& node,
                              const Coordinates& at) {
  const auto* view = node.As<ir::ViewOp>();
  if (view == nullptr) return Regroup(indices, at, node.bounds(), graph[node.inputs[0]].bounds());
  Coordinates source;
  for (const int64_t offset : view->offsets) source.push_back({0, offset});
  for (size_t axis = 0; axis < at.size(); ++axis) {
    for (const ir::ViewOp::Term& term : view->terms[axis]) {
      source[term.axis] = indices.Add(source[term.axis], indices.Scale(at[axis], term.step));
    }
  }
  return source;
}

StridedView StridedView::Dense(ir::NodeId base, const Shape& shape) {
  StridedView view{.base = base, .shape = shape, .strides = RowMajorStrides(shape)};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) view.strides[axis] = 0;
  }
  return view;
}

bool StridedView::IsDense() const { return strides == Dense(base, shape).strides; }

std::optional<StridedView> AsStrided(const ir::Graph& graph, ir::NodeId id, const Shape& shape,
                                     std::span<const ir::NodeId> stored) {
  IndexPool indices;
  Coordinates at;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    at.push_back(indices.Variable(static_cast<int32_t>(axis), {0, shape[axis] - 1}));
  }
  at = Regroup(indices, at, shape, graph[id].bounds());
  for (; graph[id].Is<ir::ViewOp, ir::ReshapeOp>() && std::ranges::count(stored, id) == 0;
       id = graph[id].inputs[0]) {
    at = SourceCoordinates(indices, graph, graph[id], at);
  }
  const Index address = indices.Flatten(at, graph[id].bounds());
  StridedView view{id, address.constant, shape, Shape(shape.size())};
  for (const Term& term : indices.terms(address)) {
    const int32_t axis = indices.atom(term.atom).variable;
    if (axis < 0) return std::nullopt;
    view.strides[axis] = term.factor;
  }
  return view;
}

}  // namespace kiln::fusion
