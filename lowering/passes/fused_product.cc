#include <bit>

#include "absl/strings/str_cat.h"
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
int64_t DepthParts(const Node& product, int64_t depth, const Settings& settings) {
  if (settings.tier == Tier::kGeneric) return 1;
  const int64_t rows = product.dims[product.rank() - 2].bound;
  const int64_t columns = product.dims.back().bound;
  // A thin product's blocks are narrower, and their warps share the depth already.
  const bool is_thin = rows <= 32 && ByteSize(product.dtype) == 2;
  if (is_thin && columns >= 256) return 1;
  const int64_t tiles =
      product.element_count() / (rows * columns) * CeilDiv(rows, 64) * CeilDiv(columns, 64);
  const int64_t parts = std::min(settings.target.multiprocessors / tiles, depth / kMinPartDepth);
  return static_cast<int64_t>(
      std::bit_floor<uint64_t>(std::clamp<int64_t>(parts, 1, kMaxDepthParts)));
}

// [..., depth] as [parts, ..., whole chunks of 16 bytes], padded with zeros.
Value CutDepth(Value x, int64_t parts) {
  const int64_t length = RoundUp(CeilDiv(x.size(-1), parts), 16 / ByteSize(x.dtype()));
  Shape after(x.rank());
  after.back() = parts * length - x.size(-1);
  ir::Dims dims = x.dims();
  dims.back() = parts;
  dims.emplace_back(length);
  return MoveAxis(Reshape(Pad(x, Shape(x.rank()), after, 0.0), dims), -2, 0);
}

}  // namespace

std::string FusedProductObstacle(const Node& product, int64_t depth, const Settings& settings) {
  const DType dtype = product.dtype;
  if (dtype != DType::kF16 && dtype != DType::kBF16 && dtype != DType::kF32)
    return absl::StrCat("it does not take ", Name(dtype));
  if (settings.target.architecture < 80) return "it needs sm_80";
  const int64_t columns = product.dims.back().bound;
  if (std::max({product.element_count() / columns, columns, depth}) >= int64_t{1} << 29)
    return "it counts rows and columns in 32 bits";
  const auto* conv = product.As<ir::ConvOp>();
  const bool tf32 = conv != nullptr ? conv->tf32 : product.As<ir::MatMulOp>()->tf32;
  if (dtype != DType::kF32 || tf32) return "";
  if (settings.options.precision == Precision::kExact)
    return "exact precision keeps float32 off the tensor cores";
  return depth < kMinSplitDepth ? "so short a float32 sum would be less accurate" : "";
}

Value MatMulAsFusedProduct(const Node& product, const Ladder& ladder) {
  const Value a = ladder.Operand(product, 0);
  const int64_t parts = DepthParts(product, a.size(-1), ladder.settings());
  const Value rows = CutDepth(a, parts);
  const Value columns = CutDepth(Transpose(ladder.Operand(product, 1), -1, -2), parts);
  ir::Dims dims = product.dims;
  dims.insert(dims.begin(), parts);
  const Value sums = ladder.builder().Add({ir::ProductOp{product.As<ir::MatMulOp>()->tf32},
                                           {rows.id(), columns.id()},
                                           DType::kF32,
                                           dims});
  Value total = Pick(sums, 0, 0);
  for (int64_t part = 1; part < parts; ++part) total = total + Pick(sums, 0, part);
  return FinishEpilogue(total, product, {});
}

}  // namespace kiln::passes
