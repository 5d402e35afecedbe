#include "lowering/codegen/tile_source.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_join.h"
#include "lowering/fusion/strided.h"

namespace kiln::codegen {
namespace {

using fusion::Coordinates;
using fusion::Index;
using fusion::IndexPool;

constexpr int kMaxMapRank = 5;
constexpr int64_t kMaxWindowStep = 8;
constexpr int64_t kMaxStepsSearched = 1 << 16;

// Any element of a factor, in variables.
class AnyElement {
 public:
  enum Tag : int32_t { kBatch, kPart, kStep, kLane, kRow };  // A row's digits go on from kRow.

  // The row is a number in digits of these sizes, innermost first.
  AnyElement(const ProductSizes& sizes, int parts, const Shape& digits) {
    const int64_t width = int64_t{8} * sizes.chunk;
    const bool whole = sizes.depth % width == 0;
    position.batch = Variable(kBatch, sizes.batch);
    position.part = Variable(kPart, parts);
    position.k = indices.Add(indices.Scale(Variable(kStep, whole ? sizes.steps() : 1), width),
                             Variable(kLane, whole ? width : sizes.depth));
    int64_t unit = 1;
    for (int i = 0; i < std::ssize(digits); unit *= digits[i++])
      position.row = indices.Add(position.row, indices.Scale(Variable(kRow + i, digits[i]), unit));
  }

  // How far `index` moves with each step of a variable. Nothing unless that is always the same.
  std::optional<int64_t> Slope(Index index, int32_t tag) const {
    int64_t slope = 0;
    for (const fusion::Term& term : indices.terms(index)) {
      const fusion::Atom& atom = indices.atom(term.atom);
      if (atom.variable == tag) slope = term.factor;
      if (atom.variable < 0 && Slope(atom.dividend, tag) != 0) return std::nullopt;
    }
    return slope;
  }

  int64_t ValueAt(Index index, int64_t row, int64_t batch = 0, int64_t step = 0) const {
    return indices.Evaluate(index, [&](int32_t tag) {
      return tag == kRow ? row : tag == kBatch ? batch : tag == kStep ? step : 0;
    });
  }

  Index Variable(int32_t tag, int64_t size) {
    return size == 1 ? Index() : indices.Variable(tag, {0, size - 1});
  }

  IndexPool indices;
  TileSource::Position position;
};

bool PadsWithZeros(const ir::Graph& graph, const ir::Node& node) {
  const auto* fill = node.Is<ir::PadOp>() ? graph[node.inputs[1]].As<ir::ConstantOp>() : nullptr;
  return fill != nullptr &&
         std::ranges::all_of(fill->bytes, [](auto byte) { return static_cast<int>(byte) == 0; });
}

std::string ListOf(Printer& printer, std::span<const Index> indices) {
  std::vector<std::string> items;
  for (const Index index : indices)
    items.push_back(absl::StrCat("int(", printer.IndexText(index), ")"));
  return absl::StrCat("{", absl::StrJoin(items, ", "), "}");
}

}  // namespace

TileSource::TileSource(const ir::Graph& graph, const ProductSizes& sizes, ir::NodeId factor,
                       int parts)
    : graph_(&graph),
      sizes_(&sizes),
      factor_(factor),
      parts_(parts),
      shape_(graph[factor].bounds()),
      mapped_(factor) {
  shape_[shape_.size() - 2] /= parts;
  shape_.insert(shape_.end() - 1, parts);
}

std::optional<TileSource> TileSource::Find(const Context& context, const fusion::Group& group,
                                           const ProductSizes& sizes, int factor) {
  const ir::Graph& graph = context.graph;
  if (sizes.split && !sizes.comes_split) return std::nullopt;
  const TileSource start(graph, sizes, graph[group.members[0]].inputs[factor],
                         sizes.split && factor == 1 ? 2 : 1);
  bool padded = false;
  for (ir::NodeId id = start.factor_; !graph[id].counted(); id = graph[id].inputs[0]) {
    TileSource source = start;
    source.mapped_ = id;
    if (source.FindAxes(context, group) && (source.MatchRows() || source.MatchWindows()))
      return source;
    if (padded || std::ranges::count(group.reads, id) != 0) break;
    padded = PadsWithZeros(graph, graph[id]);
    if (!padded && !graph[id].Is<ir::ViewOp, ir::ReshapeOp>()) break;
  }
  return std::nullopt;
}

Coordinates TileSource::CoordinatesOf(IndexPool& indices, const Position& position) const {
  Coordinates at = indices.Unflatten(position.batch, std::span(shape_).first(shape_.size() - 3));
  if (mapped_ == factor_) {
    at.insert(at.end(), {position.row, position.part, position.k});
  } else {
    at.insert(at.end(),
              {indices.Add(indices.Scale(position.row, parts_), position.part), position.k});
  }
  for (ir::NodeId id = factor_; id != mapped_; id = (*graph_)[id].inputs[0]) {
    if (const auto* pad = (*graph_)[id].As<ir::PadOp>()) {
      for (size_t axis = 0; axis < at.size(); ++axis) at[axis] = at[axis] + -pad->before[axis];
    } else {
      at = SourceCoordinates(indices, *graph_, (*graph_)[id], at);
    }
  }
  Coordinates picked;
  for (const int axis : axes_) picked.push_back(at[axis]);
  return picked;
}

bool TileSource::FindAxes(const Context& context, const fusion::Group& group) {
  const Shape shape = mapped_ == factor_ ? shape_ : (*graph_)[mapped_].bounds();
  const auto view = fusion::AsStrided(*graph_, mapped_, shape, group.reads);
  if (!view || std::ranges::count(group.reads, view->base) == 0 ||
      context.SharesOf(view->base) != 0 || view->offset % sizes_->chunk != 0) {
    return false;
  }
  const int64_t bytes = ByteSize(sizes_->dtype);
  base_ = view->base;
  map_.set_byte_offset(view->offset * bytes);
  map_.set_rounds_to_tf32(sizes_->dtype == DType::kF32 && !sizes_->split);

  // An axis that is not in memory is left out, unless padding makes it matter.
  AnyElement element(*sizes_, parts_, {shape_.end()[-3]});
  for (int axis = 0; axis < std::ssize(shape); ++axis) axes_.push_back(axis);
  const Coordinates at = CoordinatesOf(element.indices, element.position);
  std::erase_if(axes_, [&](int axis) {
    return view->strides[axis] == 0 && element.indices.range(at[axis]).Within(shape[axis]);
  });
  std::ranges::stable_sort(axes_, {}, [&](int axis) { return view->strides[axis]; });
  if (axes_.size() < 2 || axes_.size() > kMaxMapRank || view->strides[axes_[0]] != 1) return false;
  for (const int axis : axes_) {
    const bool is_inner = axis == axes_[0];
    if (!IsSmall(shape[axis]) || (!is_inner && view->strides[axis] % sizes_->chunk != 0) ||
        element.Slope(at[axis], AnyElement::kLane) != (is_inner ? 1 : 0)) {
      return false;
    }
    map_.add_axes()->set_size(shape[axis]);
    map_.mutable_axes()->rbegin()->set_byte_stride(view->strides[axis] * bytes);
  }

  const Index inner = at[axes_[0]];
  if (sizes_->chunks() % 8 != 0) {
    // The last step is filled with zeros only if the axis ends where the depth does.
    map_.mutable_axes(0)->set_size(std::min(map_.axes(0).size(), sizes_->depth));
    return inner == element.position.k;
  }
  const Index lane = element.Variable(AnyElement::kLane, int64_t{8} * sizes_->chunk);
  const Index start = element.indices.Add(inner, element.indices.Scale(lane, -1));
  return element.Slope(inner, AnyElement::kRow) == 0 && start.constant % sizes_->chunk == 0 &&
         element.indices.Alignment(start, sizes_->chunk) == sizes_->chunk;
}

bool TileSource::MatchRows() {
  AnyElement element(*sizes_, parts_, {shape_.end()[-3]});
  const Coordinates at = CoordinatesOf(element.indices, element.position);
  const auto moves = [&](Index index) { return element.Slope(index, AnyElement::kRow) != 0; };
  const auto* const along = std::ranges::find_if(at, moves);
  if (std::ranges::count_if(at, moves) != 1 || element.Slope(*along, AnyElement::kRow) != 1)
    return false;
  map_.set_row_axis(static_cast<int>(along - at.begin()));
  return true;
}

bool TileSource::MatchWindows() {
  const int64_t rows = shape_.end()[-3];
  if (parts_ > 1 || sizes_->batch * sizes_->steps() > kMaxStepsSearched) return false;
  // The windows along each axis are counted by trying rows, and then shown to hold for all.
  AnyElement any(*sizes_, parts_, {rows});
  const Coordinates tried = CoordinatesOf(any.indices, any.position);
  Shape counts;
  int64_t unit = 1;
  for (const Index index : std::span(tried).subspan(1)) {
    const auto moved = [&](int64_t i) {
      return any.ValueAt(index, i * unit) - any.ValueAt(index, 0);
    };
    int64_t last = 0;
    for (auto more = static_cast<int64_t>(std::bit_floor<uint64_t>(rows));
         more > 0 && unit < rows && moved(1) > 0; more /= 2) {
      const int64_t next = last + more;
      if (next < rows / unit && moved(next) == next * moved(1)) last = next;
    }
    unit *= counts.emplace_back(last + 1);
  }
  if (unit != rows) return false;
  AnyElement element(*sizes_, parts_, counts);
  const Coordinates at = CoordinatesOf(element.indices, element.position);
  Shape steps(at.size());
  for (int axis = 1; axis < std::ssize(at); ++axis) {
    for (int digit = 0; digit < std::ssize(counts); ++digit) {
      const std::optional<int64_t> slope = element.Slope(at[axis], AnyElement::kRow + digit);
      if (!slope || (*slope != 0 && digit != axis - 1)) return false;
      steps[axis] = std::max({steps[axis], *slope, int64_t{1}});
    }
  }

  // The last axis counts images, and has no windows.
  const plan::TensorMap::Axis outermost = *map_.axes().rbegin();
  if (at.size() < 3 || steps.back() != 1 ||
      !element.indices.range(at.back()).Within(outermost.size())) {
    map_.add_axes()->set_size(1);
    map_.mutable_axes()->rbegin()->set_byte_stride(outermost.size() * outermost.byte_stride());
  }
  if (map_.axes_size() > kMaxMapRank) return false;
  // The axes with windows share 16 bits for each of their numbers.
  const int64_t limit = int64_t{1} << (16 / (map_.axes_size() - 2) - 1);
  for (int i = 1; i + 1 < map_.axes_size(); ++i) {
    fusion::Range reach = {INT64_MAX, INT64_MIN};  // Of the first window.
    for (int64_t turn = 0; turn < sizes_->batch * sizes_->steps(); ++turn) {
      const int64_t place = any.ValueAt(tried[i], 0, turn % sizes_->batch, turn / sizes_->batch);
      reach = {std::min(reach.min, place), std::max(reach.max, place)};
    }
    plan::TensorMap::Axis& axis = *map_.mutable_axes(i);
    const int64_t last = reach.min + (counts[i - 1] - 1) * steps[i] - (axis.size() - 1);
    if (std::max(std::abs(reach.min), std::abs(last)) >= limit ||
        reach.max - reach.min >= 2 * limit || steps[i] > kMaxWindowStep) {
      return false;
    }
    axis.set_first(static_cast<int>(reach.min));
    axis.set_last(static_cast<int>(last));
    axis.set_step(static_cast<int>(steps[i]));
  }
  return true;
}

plan::TensorMap TileSource::Map(int tile_rows) const {
  plan::TensorMap map = map_;
  map.set_rows(tile_rows);
  return map;
}

void TileSource::WriteCopy(Printer& printer, const Position& first,
                           const std::string& destination) const {
  IndexPool& indices = printer.indices();
  Coordinates at = CoordinatesOf(indices, first);
  if (map_.row_axis() > 0)
    return printer.writer().Line("CopyBox(", destination, ", ", ListOf(printer, at), ");");
  at.resize(map_.axes_size());
  const Coordinates of_row_0 = CoordinatesOf(indices, {first.batch, {}, first.part, first.k});
  Coordinates offsets;
  for (int i = 1; i + 1 < map_.axes_size(); ++i) {
    offsets.push_back(of_row_0[i] + -map_.axes(i).first());
    at[i] = indices.Add(at[i], indices.Scale(offsets.back(), -1));
  }
  const std::string window = ListOf(printer, at);
  printer.writer().Line("CopyWindows(", destination, ", ", window, ", ", ListOf(printer, offsets),
                        ");");
}

}  // namespace kiln::codegen
