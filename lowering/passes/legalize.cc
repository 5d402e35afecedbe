#include <bit>

#include "absl/container/flat_hash_set.h"
#include "lowering/fusion/routines.h"
#include "lowering/ir/primitives.h"
#include "lowering/passes/analysis.h"
#include "lowering/passes/passes.h"

namespace kiln::passes {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Value;

// Every element of a Concat tests each piece, and each piece is a kernel parameter.
constexpr size_t kMaxPieces = 8;

Value ConcatTree(std::span<const Value> pieces, int axis) {
  if (pieces.size() <= kMaxPieces) return Concat(pieces, axis);
  size_t span = kMaxPieces;
  while (span * kMaxPieces < pieces.size()) span *= kMaxPieces;
  std::vector<Value> parts;
  for (size_t first = 0; first < pieces.size(); first += span) {
    parts.push_back(ConcatTree(pieces.subspan(first, std::min(span, pieces.size() - first)), axis));
  }
  return Concat(parts, axis);
}

DType UnsignedType(int bytes) {
  return bytes == 1   ? DType::kU8
         : bytes == 2 ? DType::kU16
         : bytes == 4 ? DType::kU32
                      : DType::kU64;
}

// Unsigned integers in the order of `x`, with as few bits as will do.
Value OrderedKey(Value x) {
  if (x.dtype() == DType::kBool) return Cast(x, DType::kU8);
  if (IsUnsigned(x.dtype())) return x;
  if (IsFloat(x.dtype()) && ByteSize(x.dtype()) == 1) x = Cast(x, DType::kF32);
  const int bytes = ByteSize(x.dtype());
  const Value bits = Bitcast(x, UnsignedType(bytes));
  const Value sign = FullLike(bits, static_cast<int64_t>(uint64_t{1} << (8 * bytes - 1)));
  if (!IsFloat(x.dtype())) return Xor(bits, sign);
  // Comparing with zero, not testing the sign bit, gives -0 the key of 0.
  return Select(NotEqual(x, x), ~FullLike(bits, int64_t{0}), Select(x < 0, ~bits, bits | sign));
}

// The kernels sort uint32 and uint64 keys, ascending.
Value AscendingKey(Value x, bool descending) {
  const Value key = descending ? ~OrderedKey(x) : OrderedKey(x);
  return ByteSize(key.dtype()) < 4 ? Cast(key, DType::kU32) : key;
}

// A block selects from a whole row, so a top-k of few, long rows first selects from pieces of them.
int64_t PieceLength(const Shape& shape, int64_t kept, const Target& target) {
  constexpr int64_t kShortestPiece = 8 << 10;
  const int64_t to_fill_gpu = ElementCount(shape) / (int64_t{4} * target.multiprocessors);
  const auto piece = static_cast<int64_t>(
      std::bit_ceil<uint64_t>(std::max({kShortestPiece, 16 * kept, to_fill_gpu})));
  const bool helps = 4 * piece <= shape.back() && kept <= fusion::kMostSelected;
  return helps ? piece : shape.back();
}

// CUB sorts only whole rows.
Value FirstPlaces(Value key, int64_t kept) {
  if (fusion::SortsInOneBlock(key.node(), kept)) return SortOrder(key, -1, false, kept);
  return Slice(SortOrder(key, -1, false), -1, 0, kept);
}

Value SortByKeys(Value x, bool descending, int64_t kept, const Target& target) {
  const int64_t length = x.size(-1);
  const int64_t piece = PieceLength(x.shape(), kept, target);
  if (piece == length) return FirstPlaces(AscendingKey(x, descending), kept);

  // The last piece is filled up with keys that lose, since ties go to the earlier place.
  const Value key = AscendingKey(x, descending);
  const ir::Scalar last = Identity(ir::Combiner::kMin, key.dtype());
  ir::Dims dims = x.dims();
  dims.back() = CeilDiv(length, piece);
  ir::Dims cut = dims;
  cut.emplace_back(piece);
  Value places = FirstPlaces(Reshape(FilledUp(key, piece, last), cut), kept);
  places = places + Coordinate(x.builder(), places.dims(), -2) * piece;
  dims.back() = dims.back().bound * kept;
  places = Reshape(places, dims);
  const Value finalists =
      AscendingKey(TakeAlong(x, -1, places, ir::IndexPolicy::kClamp), descending);
  const Value order =
      FirstPlaces(Select(places < length, finalists, ScalarLike(finalists, last)), kept);
  return TakeAlong(places, -1, order, ir::IndexPolicy::kClamp);
}

}  // namespace

ir::Graph Legalize(ir::Graph graph, const Target& target) {
  absl::flat_hash_set<NodeId> compacted;
  for (const Node& node : graph.nodes) {
    if (node.Is<ir::CompactOp>()) compacted.insert(node.dims[0].count);
  }
  const auto wanted = [&](NodeId id) {
    const Node& node = graph[id];
    return node.Is<ir::SortOp>() || (node.Is<ir::ConcatOp>() && node.inputs.size() > kMaxPieces) ||
           (node.Is<ir::CountOp>() && !compacted.contains(id)) ||
           (node.Is<ir::CompactOp>() && !graph[node.dims[0].count].Is<ir::CountOp>());
  };
  return RewriteWhere(graph, wanted, [&](ir::Rewriter& rewriter, NodeId id) {
    const Node node = rewriter.Translated(id);
    const std::vector<Value> operands = Operands(rewriter, id);
    if (const auto* concat = node.As<ir::ConcatOp>()) return ConcatTree(operands, concat->axis);
    if (const auto* sort = node.As<ir::SortOp>()) {
      return SortByKeys(operands[0], sort->descending, node.dims.back().bound, target);
    }
    if (node.Is<ir::CountOp>())
      return Reduce(Cast(operands[0], DType::kI64), ir::Combiner::kSum, {0});
    // An earlier stage carried the count but not the positions, which need a Count of their own.
    return Limit(FillTail(Compact(operands[0]), 0, int64_t{0}), 0, node.dims[0]);
  });
}

}  // namespace kiln::passes
