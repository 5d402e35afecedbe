#pragma once

#include <cstdint>
#include <optional>

#include "lowering/fusion/index.h"
#include "lowering/ir/graph.h"

namespace kiln::fusion {

// The coordinates in the input of a View or Reshape node that give its element at `at`.
Coordinates SourceCoordinates(IndexPool& indices, const ir::Graph& graph, const ir::Node& node,
                              const Coordinates& at);

// A tensor that is read in place from the row-major elements of `base`.
struct StridedView {
  ir::NodeId base = ir::kNoNode;
  int64_t offset = 0;
  Shape shape;
  Shape strides;  // 0 on an axis of size 1.

  static StridedView Dense(ir::NodeId base, const Shape& shape);
  bool IsDense() const;
};

// Node `id`, regrouped into `shape`, as a view of the first node above it that is neither a View
// nor a Reshape, or that is among `stored`. Nothing if no strides can express that.
std::optional<StridedView> AsStrided(const ir::Graph& graph, ir::NodeId id, const Shape& shape,
                                     std::span<const ir::NodeId> stored = {});

}  // namespace kiln::fusion
