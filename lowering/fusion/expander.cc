#include "lowering/fusion/expander.h"

#include <cstring>

#include "lowering/ir/budget.h"
#include "lowering/ir/error.h"

namespace kiln::fusion {
namespace {

using ir::IndexPolicy;
using ir::Node;
using ir::NodeId;
using ir::ScalarOp;

constexpr ExprId kTrue = ExprPool::kTrue;

// Whether an index only counts along `dim`.
bool IsCarriedOver(const ir::Graph& graph, NodeId index, ir::Dim dim) {
  while (graph[index].Is<ir::ViewOp, ir::ReshapeOp>()) index = graph[index].inputs[0];
  return graph[index].Is<ir::IotaOp>() && !dim.counted() && graph[index].dims[0].bound <= dim.bound;
}

}  // namespace

int64_t PositionCount(const ir::Graph& graph, const Node& node) {
  if (node.Is<ir::CompactOp, ir::SortOp>()) return graph[node.inputs[0]].dims.back().bound;
  return 0;
}

Element Expander::Compute(NodeId id, Index flat) {
  const Node& node = graph_[id];
  const Coordinates at = indices().Unflatten(flat, node.bounds());
  const ExprId guard = WithinCounts(node, at);
  if (node.Is<ir::CheckOp, ir::ScatterOp>())
    return {id, flat, Read(node.inputs[0], at, guard), guard};
  if (const auto* row = node.As<ir::RowOp>()) {
    const Index turn = exprs_.ToIndex(Read(node.inputs[1], {}, kTrue), {0, row->rows - 1});
    const Index place = indices().Add(indices().Scale(turn, node.element_count()), flat);
    return {id, place, Read(node.inputs[0], at, guard), guard};
  }
  const ExprId value = Expand(id, at, guard);
  held_[{id, flat}] = value;
  return {id, flat, value, guard};
}

Element Expander::Read(NodeId id, Index flat) {
  const Coordinates at = indices().Unflatten(flat, graph_[id].bounds());
  const ExprId guard = WithinCounts(graph_[id], at);
  return {id, flat, Read(id, at, guard), guard};
}

Element Expander::Hold(NodeId id, Index flat, ExprId value) {
  held_[{id, flat}] = value;
  const Node& node = graph_[id];
  return {id, flat, value, WithinCounts(node, indices().Unflatten(flat, node.bounds()))};
}

Element Expander::Update(NodeId scatter, Index update) {
  const Node& node = graph_[scatter];
  const IndexPolicy policy = node.As<ir::ScatterOp>()->policy;
  Element element = Read(node.inputs[1], update);
  Coordinates target;
  std::vector<ExprId> checks;
  for (int axis = 0; axis < node.rank(); ++axis) {
    const Element index = Read(node.inputs[2 + axis], update);
    target.push_back(
        ValidIndex(scatter, policy, index.value, node.dims[axis], index.guard, checks));
    const ExprId used = exprs_.FromIndex(target.back());
    if (policy == IndexPolicy::kSkip && used != index.value) {
      element.guard =
          exprs_.And(element.guard, exprs_.Map(ScalarOp::kEqual, DType::kBool, used, index.value));
    }
  }
  element.node = scatter;
  element.value = exprs_.After(element.value, checks);
  element.flat = indices().Flatten(target, node.bounds());
  return element;
}

ExprId Expander::SizeOf(ir::Dim dim) {
  return dim.counted() ? Read(dim.count, {}, kTrue) : exprs_.FromIndex({0, dim.bound});
}

ExprId Expander::WithinCounts(const Node& node, const Coordinates& at) {
  ExprId within = kTrue;
  for (int axis = 0; axis < node.rank(); ++axis) {
    const ir::Dim dim = node.dims[axis];
    if (!dim.counted() || dim.count == assumed_count_) continue;
    within = exprs_.And(
        within, exprs_.Map(ScalarOp::kLess, DType::kBool, exprs_.FromIndex(at[axis]), SizeOf(dim)));
  }
  return within;
}

ExprId Expander::Read(NodeId id, const Coordinates& at, ExprId guard) {
  if (placement_[id] != Place::kInline) return Load(id, at, guard);
  const std::tuple key(id, at, guard);
  if (const auto found = expanded_.find(key); found != expanded_.end()) return found->second;
  ir::CheckCompileTime();
  const ExprId value = Expand(id, at, guard);
  return expanded_[key] = value;
}

ExprId Expander::Load(NodeId id, const Coordinates& at, ExprId guard) {
  const Node& node = graph_[id];
  Index flat = indices().Flatten(at, node.bounds());
  if (const auto found = held_.find(std::pair(id, flat)); found != held_.end())
    return found->second;
  Readiness ready = placement_[id] == Place::kWeight ? Readiness::kAtOnce : Readiness::kAfterWait;
  if (const auto start = shared_starts_.find(id); start != shared_starts_.end()) {
    flat = indices().Add(flat, indices().Scale(start->second, -1));
    ready = Readiness::kAfterBlock;
  }
  const ExprId value = exprs_.Add({.kind = ExprKind::kLoad,
                                   .dtype = node.dtype,
                                   .args = {guard, kNoExpr, kNoExpr},
                                   .node = id,
                                   .index = flat},
                                  ready);
  const int64_t positions = PositionCount(graph_, node);
  return positions > 0 ? exprs_.FromIndex(exprs_.ToIndex(value, {0, positions - 1})) : value;
}

ExprId Expander::Expand(NodeId id, const Coordinates& at, ExprId guard) {
  const Node& node = graph_[id];
  if (const auto* constant = node.As<ir::ConstantOp>()) {
    uint64_t bits = 0;
    std::memcpy(&bits, constant->bytes.data(), constant->bytes.size());
    return exprs_.Literal(node.dtype, node.dtype == DType::kBool && bits != 0 ? 1 : bits);
  }
  if (node.Is<ir::ScoresOp>()) return score_;
  if (node.Is<ir::IotaOp>()) return exprs_.FromIndex(at[0]);
  if (node.Is<ir::ViewOp, ir::ReshapeOp>()) {
    return Read(node.inputs[0], SourceCoordinates(indices(), graph_, node, at), guard);
  }
  if (node.Is<ir::PadOp>()) return ExpandPad(node, at, guard);
  if (node.Is<ir::ConcatOp>()) return ExpandConcat(node, at, guard);
  if (node.Is<ir::GatherOp>()) return ExpandGather(id, at, guard);
  if (node.Is<ir::SearchSortedOp>()) return ExpandSearch(id, at, guard);

  absl::InlinedVector<ExprId, 3> args;
  for (const NodeId input : node.inputs) args.push_back(Read(input, at, guard));
  if (const auto* map = node.As<ir::MapOp>()) return exprs_.Map(map->function, node.dtype, args);
  if (node.Is<ir::SelectOp>()) return exprs_.Select(args[0], args[1], args[2]);
  if (!node.Is<ir::CastOp, ir::BitcastOp>()) {
    throw ir::Error(absl::StatusCode::kInternal, ir::OpName(node) + " cannot be fused");
  }
  return exprs_.Add({.kind = node.Is<ir::CastOp>() ? ExprKind::kCast : ExprKind::kBitcast,
                     .dtype = node.dtype,
                     .args = {args[0], kNoExpr, kNoExpr}});
}

ExprId Expander::ExpandPad(const Node& node, const Coordinates& at, ExprId guard) {
  const Node& input = graph_[node.inputs[0]];
  Coordinates source;
  ExprId inside = kTrue;
  for (int axis = 0; axis < node.rank(); ++axis) {
    const Index coordinate = at[axis] + -node.As<ir::PadOp>()->before[axis];
    const ir::Dim dim = input.dims[axis];
    source.push_back(coordinate);
    if (dim == node.dims[axis] && coordinate == at[axis]) continue;
    inside = exprs_.And(inside, exprs_.Not(exprs_.Below(coordinate, 0)));
    inside = exprs_.And(inside, exprs_.Map(ScalarOp::kLess, DType::kBool,
                                           exprs_.FromIndex(coordinate), SizeOf(dim)));
  }
  const ExprId fill = Read(node.inputs[1], {}, kTrue);
  if (inside == ExprPool::kFalse) return fill;
  return exprs_.Select(inside, Read(node.inputs[0], source, exprs_.And(guard, inside)), fill);
}

ExprId Expander::ExpandConcat(const Node& node, const Coordinates& at, ExprId guard) {
  const int axis = node.As<ir::ConcatOp>()->axis;
  const int64_t total = node.dims[axis].bound;
  ExprId value = kNoExpr;
  Coordinates source = at;
  int64_t start = 0;
  for (const NodeId piece : node.inputs) {
    const int64_t end = start + graph_[piece].dims[axis].bound;
    const ExprId reached = start == 0 ? kTrue : exprs_.Not(exprs_.Below(at[axis], start));
    const ExprId inside = exprs_.And(reached, end == total ? kTrue : exprs_.Below(at[axis], end));
    if (inside != ExprPool::kFalse) {
      source[axis] = end - start == 1 ? Index{} : at[axis] + -start;
      const ExprId part = Read(piece, source, exprs_.And(guard, inside));
      value = value == kNoExpr ? part : exprs_.Select(reached, part, value);
    }
    start = end;
  }
  return value;
}

Index Expander::ValidIndex(NodeId site, IndexPolicy policy, ExprId value, ir::Dim dim, ExprId guard,
                           std::vector<ExprId>& checks) {
  const bool checked = policy == IndexPolicy::kCheck || policy == IndexPolicy::kWrap;
  const std::optional<Index> index = exprs_.AsIndex(value);
  if (index && indices().range(*index).Within(dim.bound) && !(checked && dim.counted()))
    return *index;

  const Range range{0, dim.bound - 1};
  if (!checked) {
    const ExprId raised = exprs_.Map(ScalarOp::kMaximum, DType::kI64, value, exprs_.FromIndex({}));
    const ExprId last = exprs_.FromIndex({0, range.max});
    return exprs_.ToIndex(exprs_.Map(ScalarOp::kMinimum, DType::kI64, raised, last), range);
  }
  const ExprId valid = exprs_.Add({.kind = ExprKind::kCheckedIndex,
                                   .dtype = DType::kI64,
                                   .args = {guard, value, SizeOf(dim)},
                                   .node = site},
                                  Readiness::kAfterWait);
  checks.push_back(valid);
  return exprs_.ToIndex(valid, range);
}

ExprId Expander::ExpandGather(NodeId id, const Coordinates& at, ExprId guard) {
  const Node& node = graph_[id];
  const Node& table = graph_[node.inputs[0]];
  const IndexPolicy policy = node.As<ir::GatherOp>()->policy;
  Coordinates source;
  std::vector<ExprId> checks;
  for (int axis = 0; axis < table.rank(); ++axis) {
    const ExprId index = Read(node.inputs[1 + axis], at, guard);
    // Under a guard, as in a piece of a Concat, the index's range may not show that it is valid.
    const std::optional<Index> carried =
        IsCarriedOver(graph_, node.inputs[1 + axis], table.dims[axis]) ? exprs_.AsIndex(index)
                                                                       : std::nullopt;
    source.push_back(carried ? *carried
                             : ValidIndex(id, policy, index, table.dims[axis], guard, checks));
  }
  return exprs_.After(Read(node.inputs[0], source, guard), checks);
}

ExprId Expander::ExpandSearch(NodeId id, const Coordinates& at, ExprId guard) {
  const Node& node = graph_[id];
  const Shape sorted = graph_[node.inputs[0]].bounds();
  Coordinates row_start(at.begin(), at.begin() + static_cast<int>(sorted.size()) - 1);
  row_start.emplace_back();
  const ExprId place = exprs_.Add({.kind = ExprKind::kSearch,
                                   .dtype = DType::kI64,
                                   .args = {guard, Read(node.inputs[1], at, guard), kNoExpr},
                                   .node = id,
                                   .index = indices().Flatten(row_start, sorted)},
                                  Readiness::kAfterBlock);
  return exprs_.FromIndex(exprs_.ToIndex(place, {0, sorted.back()}));
}

}  // namespace kiln::fusion
