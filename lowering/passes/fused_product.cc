#include <bit>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "lowering/fusion/routines.h"
#include "lowering/ir/primitives.h"
#include "lowering/passes/rungs.h"

namespace kiln::passes {
namespace {

using ir::Node;
using ir::Value;

// Splitting a float32 loses about as much as a sum of this many terms loses to rounding anyway.
constexpr int64_t kMinSplitDepth = 256;
constexpr int64_t kMinPartDepth = 192;
constexpr int64_t kMaxDepthParts = 8;

// A product with too few tiles to fill the GPU has its depth cut into parts. Their sums are added
// in a fixed order by whichever kernel reads the result.
int64_t DepthParts(const Node& product, Value factor, bool split, const Settings& settings) {
  if (settings.tier == Tier::kGeneric) return 1;
  const int64_t rows = product.dims[product.rank() - 2].bound;
  const int64_t columns = product.dims.back().bound;
  // A thin product's blocks are narrower, and their warps share the depth already.
  const bool is_thin = rows <= fusion::kMostThinRows && ByteSize(factor.dtype()) == 2;
  if (is_thin && columns >= 256) return 1;
  const int64_t tiles = product.element_count() / (rows * columns) *
                        CeilDiv(rows, split && rows > 64 ? 128 : 64) *
                        CeilDiv(columns, split ? 96 : 64);
  const int64_t least_depth = kMinPartDepth * (ByteSize(factor.dtype()) == 1 ? 2 : 1);
  const int64_t most = std::clamp<int64_t>(
      std::min(settings.target.multiprocessors / tiles, factor.size(-1) / least_depth), 1,
      kMaxDepthParts);
  // Parts of whole steps waste nothing, and the TMA can fetch a convolution's.
  const int64_t step = 128 / ByteSize(factor.dtype());
  for (int64_t parts = most; 2 * parts > most; --parts) {
    if (factor.size(-1) % (parts * step) == 0) return parts;
  }
  return static_cast<int64_t>(std::bit_floor<uint64_t>(most));
}

// [..., depth] as [parts, ..., a multiple of `unit`], padded with zeros.
Value CutDepth(Value x, int64_t parts, int64_t unit) {
  const int64_t length = RoundUp(CeilDiv(x.size(-1), parts), unit);
  Shape after(x.rank());
  after.back() = parts * length - x.size(-1);
  ir::Dims dims = x.dims();
  dims.back() = parts;
  dims.emplace_back(length);
  return MoveAxis(Reshape(Pad(x, Shape(x.rank()), after, int64_t{0}), dims), -2, 0);
}

// As ProductOp::is_split describes. A weight is split once, ahead of all requests.
Value SplitFactor(Value factor) {
  ir::Dims dims = factor.dims();
  const int64_t rows = factor.node().element_count() / factor.size(-1);
  const int64_t blocks = factor.size(-1) / 32;
  const Value x = Permute(Reshape(factor, {rows, 1, blocks, 8, 4}), {0, 1, 2, 4, 3});
  const Value bits = Bitcast(x, DType::kI32) + 0x1000;
  const Value nearest = Bitcast(bits & ScalarLike(bits, int64_t{-0x2000}), DType::kF32);
  // Outside this range the nearest may be infinite, or the rest may underflow.
  const Value splits = (Abs(x) < 0x1p127) & ((Abs(x) >= 0x1p-100) | Equal(x, ScalarLike(x, 0.0)));
  const Value is_rest = Coordinate(x.builder(), {rows, 2, blocks, 4, 8}, 1) > 0;
  const Value rest = Select(splits, x - nearest, ScalarLike(x, double{NAN}));
  dims[dims.size() - 2] = 2 * factor.size(-2);
  return Reshape(Select(is_rest, rest, Select(splits, nearest, x)), dims);
}

}  // namespace

std::string TensorCoreObstacle(const Node& product, int64_t depth, const Settings& settings) {
  if (settings.target.architecture < 80) return "it needs sm_80";
  const int64_t columns = product.dims.back().bound;
  const bool is_huge = std::max({product.element_count() / columns, columns, depth}) >= 1 << 29;
  return is_huge ? "it counts rows and columns in 32 bits" : "";
}

std::string FusedProductObstacle(const Node& product, int64_t depth, const Settings& settings) {
  const DType dtype = product.dtype;
  if (dtype != DType::kF16 && dtype != DType::kBF16 && dtype != DType::kF32)
    return absl::StrCat("it does not take ", Name(dtype));
  if (std::string obstacle = TensorCoreObstacle(product, depth, settings); !obstacle.empty())
    return obstacle;
  const auto* conv = product.As<ir::ConvOp>();
  const bool tf32 = conv != nullptr ? conv->tf32 : product.As<ir::MatMulOp>()->tf32;
  if (dtype != DType::kF32 || tf32) return "";
  if (settings.options.precision == Precision::kExact)
    return "exact precision keeps float32 off the tensor cores";
  return depth < kMinSplitDepth ? "so short a float32 sum would be less accurate" : "";
}

Value FusedSums(const Node& product, Value rows, Value columns, const Settings& settings,
                bool unpacks) {
  const bool tf32 = product.As<ir::MatMulOp>()->tf32;
  const bool split = rows.dtype() == DType::kF32 && !tf32;
  const int64_t parts = DepthParts(product, rows, split, settings);
  const int64_t unit = split ? 32 : 16 / ByteSize(rows.dtype());
  rows = CutDepth(rows, parts, unit);
  columns = CutDepth(columns, parts, unit);
  const ir::ProductOp op{tf32, split && !unpacks};
  if (op.is_split) columns = SplitFactor(columns);
  ir::Dims dims = product.dims;
  dims.insert(dims.begin(), parts);
  const Value sums =
      rows.builder().Add({op, {rows.id(), columns.id()}, ComputeType(product.dtype), dims});
  Value total = Pick(sums, 0, 0);
  for (int64_t part = 1; part < parts; ++part) total = total + Pick(sums, 0, part);
  return total;
}

Value MatMulAsFusedProduct(const Node& product, const Ladder& ladder, bool unpacks) {
  const Value columns = Transpose(ladder.Operand(product, 1), -1, -2);
  return FinishEpilogue(
      FusedSums(product, ladder.Operand(product, 0), columns, ladder.settings(), unpacks), product,
      {});
}

}  // namespace kiln::passes
