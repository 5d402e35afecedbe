#include "lowering/ir/primitives.h"
#include "lowering/passes/analysis.h"
#include "lowering/passes/rungs.h"
#include "lowering/passes/vector_per_row.h"
#include "lowering/plan/rungs.h"

namespace kiln::passes {
namespace {

using ir::Activation;
using ir::Node;
using ir::Value;

// With fewer multiplications than this, a launch costs more than they do, and loops can fuse.
constexpr int64_t kTinyProduct = 1 << 14;
// With fewer weights than this, a matrix-vector kernel lasts about as long as a launch.
constexpr int64_t kBriefProduct = 1 << 22;
// cuBLAS's tensor-core kernels for Hopper want 16-byte rows.
constexpr int64_t kAlignedColumns = 8;

// One weight for a whole batch is one tall product.
Node FoldBatchIntoRows(const Node& product, const Ladder& ladder) {
  const Value a = ladder.Operand(product, 0);
  Value b = ladder.Operand(product, 1);
  if (b.rank() == 2) return product;
  const Shape distinct = Unbroadcast(b).shape();
  if (ElementCount(std::span(distinct).first(b.rank() - 2)) != 1) return product;
  while (b.rank() > 2) b = Pick(b, 0, 0);
  Node folded = product;
  folded.dims = {a.element_count() / a.size(-1), b.dim(1)};
  folded.inputs[0] = Reshape(a, {folded.dims[0], a.dim(-1)}).id();
  folded.inputs[1] = b.id();
  if (EpilogueOf(product)->addend) {
    folded.inputs.back() = Reshape(Value(&a.builder(), product.inputs.back()), folded.dims).id();
  }
  return folded;
}

bool IsWeight(Value x) {
  while (x.node().Is<ir::ViewOp, ir::ReshapeOp, ir::CastOp>()) x = x.input(0);
  return x.node().Is<ir::WeightOp>();
}

// Matrices that are looked up, one for each row, as experts' are. A library would need them stored.
bool IsLookup(Value x) {
  if (x.rank() < 3) return false;
  while (x.node().Is<ir::ViewOp, ir::ReshapeOp, ir::CastOp>()) x = x.input(0);
  return x.node().Is<ir::GatherOp>() && x.rank() > 2 && IsWeight(x.input(0));
}

// A half-precision layer with odd sizes, such as a vocabulary, padded with zeros.
Node PadToAlignment(const Node& product, const Ladder& ladder) {
  const Value a = ladder.Operand(product, 0);
  const Value b = ladder.Operand(product, 1);
  if (ByteSize(product.dtype) != 2 || product.rank() != 2 || EpilogueOf(product)->addend ||
      !IsWeight(b)) {
    return product;
  }
  const auto shortfall = [](int64_t size) {
    return size < 64 ? 0 : RoundUp(size, kAlignedColumns) - size;
  };
  const int64_t depth = shortfall(b.size(0));
  const int64_t columns = shortfall(b.size(1));
  Node padded = product;
  padded.dims[1] = b.size(1) + columns;
  padded.inputs[0] = Pad(a, {0, 0}, {0, depth}, 0.0).id();
  padded.inputs[1] = Transpose(Pad(Transpose(b, 0, 1), {0, 0}, {columns, depth}, 0.0), 0, 1).id();
  if (EpilogueOf(product)->bias)
    padded.inputs[2] = Pad(ladder.Operand(product, 2), {0}, {columns}, 0.0).id();
  return padded;
}

// cuBLASLt's only GELU is a fast tanh approximation, which half precision hides.
ir::Epilogue LibraryEpilogue(const Node& product, Precision precision) {
  ir::Epilogue epilogue = *EpilogueOf(product);
  const bool approximates = ByteSize(product.dtype) == 2 && precision != Precision::kExact;
  if (epilogue.activation != Activation::kRelu && !approximates)
    epilogue.activation = Activation::kNone;
  return epilogue;
}

// `a` is the first factor as [..., rows, 1 or columns, depth].
Value SumOfTerms(const Node& product, Value a) {
  const DType compute = ComputeType(product.dtype);
  ir::Dims dims = product.dims;
  dims.push_back(a.dim(-1));
  const Value b(&a.builder(), product.inputs[1]);
  // The casts come after the broadcasts, so that no wider copy of a factor is ever worth storing.
  const Value rows = Cast(Broadcast(a, dims), compute);
  const Value columns = Cast(Broadcast(Unsqueeze(Transpose(b, -1, -2), -3), dims), compute);
  const Value terms = compute == DType::kBool ? rows & columns : rows * columns;
  return FinishEpilogue(Reduce(terms, ir::Combiner::kSum, {-1}), product, {});
}

Value LowerFolded(const Node& product, Ladder& ladder, bool unpacks) {
  ir::Builder& builder = ladder.builder();
  const int64_t depth = ladder.Operand(product, 0).size(-1);
  const bool thin = product.dims.back().bound == 1 || product.dims[product.rank() - 2].bound == 1;
  const bool tiny = product.element_count() <= kTinyProduct / depth;
  const bool looks_up =
      IsLookup(ladder.Operand(product, 0)) || IsLookup(ladder.Operand(product, 1));
  const bool shares_code =
      !tiny && !looks_up && !unpacks && ladder.settings().tier == Tier::kGeneric;
  const std::string own_obstacle = FusedProductObstacle(product, depth, ladder.settings());
  const bool unpacks_rows = unpacks && !tiny && !looks_up && own_obstacle.empty() &&
                            ByteSize(product.dtype) == 2 && product.dims.back().bound > 1 &&
                            depth % 32 == 0;
  const char* loops_obstacle = shares_code ? "it would need a compilation for this shape"
                               : unpacks_rows
                                   ? "it would unpack weights more slowly than it reads them"
                                   : "";
  if ((thin || tiny) && ladder.Try(rung::kMatrixVector, loops_obstacle)) {
    const Value vector = ladder.Operand(product, 0);
    const int64_t columns = product.element_count();
    // As a Linear stores it. Otherwise threads go along the columns, and would share no totals.
    const bool is_by_rows = ladder.Operand(product, 1).node().Is<ir::ViewOp>();
    const bool is_brief = ladder.settings().tier == Tier::kTuned && vector.rank() == 2 &&
                          vector.size(0) == 1 && !vector.node().counted() && !product.counted() &&
                          columns <= kBriefProduct / depth && is_by_rows;
    if (!is_brief) return MatMulAsLoops(builder, product);
    return SumOfTerms(product, Unsqueeze(VectorPerRow(vector, columns), 0));
  }

  if (product.dtype == DType::kI32) {
    if (const Value result = LowerIntegerMatMul(product, ladder)) return result;
  }
  // A library would need a quantized weight at full width, written and read again in each request.
  if (unpacks && ladder.Try(rung::kFusedProduct, own_obstacle))
    return MatMulAsFusedProduct(product, ladder, unpacks);
  if (own_obstacle.empty()) ladder.OfferRival(product);
  const std::string obstacle = DTypeObstacle(product.dtype);
  const Node padded = PadToAlignment(product, ladder);
  const auto on_library = [&](const char* name, ir::Epilogue kept) {
    const Node given = WithEpilogue(padded, kept);
    if (!ladder.Try(name, obstacle, &given)) return Value();
    return Slice(WithSplitEpilogue(builder, padded, kept), -1, 0, product.dims.back().bound);
  };
  const ir::Epilogue fused = LibraryEpilogue(product, ladder.settings().options.precision);
  if (fused != ir::Epilogue()) {
    if (const Value result = on_library(rung::kCublasEpilogue, fused)) return result;
  }
  if (const Value result = on_library(rung::kCublas, {})) return result;
  if (!unpacks && ladder.Try(rung::kFusedProduct, own_obstacle))
    return MatMulAsFusedProduct(product, ladder);
  ladder.Take(rung::kLoops);
  return MatMulAsLoops(builder, product);
}

}  // namespace

Node MatMulNode(Value a, Value b) {
  ir::Dims dims = a.dims();
  dims.back() = b.dim(-1);
  return {ir::MatMulOp{}, {a.id(), b.id()}, a.dtype(), dims};
}

Value MatMulAsLoops(ir::Builder& builder, const Node& product) {
  return SumOfTerms(product, Unsqueeze(Value(&builder, product.inputs[0]), -2));
}

Value LowerMatMul(const Node& product, Ladder ladder, bool unpacks) {
  return Reshape(LowerFolded(FoldBatchIntoRows(product, ladder), ladder, unpacks), product.dims);
}

}  // namespace kiln::passes
