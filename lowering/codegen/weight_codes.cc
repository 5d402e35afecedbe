#include "lowering/codegen/weight_codes.h"

#include <bit>
#include <cmath>

#include "core/numerics.h"

namespace kiln::codegen {
namespace {

using fusion::Expr;
using fusion::ExprId;
using fusion::ExprKind;
using fusion::ExprPool;
using ir::ScalarOp;

struct Arithmetic {
  ScalarOp function;
  DType dtype;
  ExprId operand;
  bool operator==(const Arithmetic&) const = default;
};

// One lane: the code at `shift` of `byte`, and what is done to it, the last first.
struct CodeChain {
  ExprId byte = fusion::kNoExpr;
  int bits = 8;
  uint64_t shift = 0;
  std::vector<Arithmetic> steps;
};

bool IsMapOf(const Expr& expr, ScalarOp function) {
  return expr.kind == ExprKind::kMap && expr.function == function;
}

// Whether it holds every sum of a code and a byte, and all that `dtype` does besides.
bool IsWideEnough(DType type, DType dtype) {
  return type == dtype || type == DType::kF32 || type == DType::kI16 || type == DType::kI32 ||
         type == DType::kI64;
}

std::optional<CodeChain> FollowChain(const ExprPool& exprs, ExprId id) {
  const DType dtype = exprs[id].dtype;
  CodeChain chain;
  for (bool is_float = true; !IsByte(exprs[id].dtype); id = exprs[id].args[0]) {
    const Expr& expr = exprs[id];
    // Only the last cast may round, and none may make an integer of a float.
    const bool rounds = expr.kind == ExprKind::kCast && expr.dtype == dtype &&
                        exprs[expr.args[0]].dtype == DType::kF32 && !chain.steps.empty();
    if (!IsWideEnough(expr.dtype, dtype) || rounds || (!is_float && IsFloat(expr.dtype))) return {};
    is_float = IsFloat(expr.dtype);
    if (expr.kind == ExprKind::kCast) continue;
    if (!IsMapOf(expr, ScalarOp::kAdd) && !IsMapOf(expr, ScalarOp::kSub) &&
        !(IsMapOf(expr, ScalarOp::kMul) && is_float)) {
      return {};
    }
    chain.steps.push_back({expr.function, expr.dtype, expr.args[1]});
  }
  chain.byte = id;
  if (exprs[id].dtype != DType::kU8 || !IsMapOf(exprs[id], ScalarOp::kAnd)) return chain;
  const Expr& shifted = exprs[exprs[id].args[0]];
  if (!IsMapOf(shifted, ScalarOp::kShiftRight)) return chain;
  const Expr& mask = exprs[exprs[id].args[1]];
  const Expr* shift = &exprs[shifted.args[1]];
  if (shift->kind == ExprKind::kCast) shift = &exprs[shift->args[0]];
  if (mask.kind != ExprKind::kLiteral || mask.bits != 15 || shift->kind != ExprKind::kLiteral ||
      !IsInteger(shift->dtype)) {
    return chain;
  }
  chain.bits = 4;
  chain.byte = shifted.args[0];
  chain.shift = shift->bits;
  return chain;
}

// A literal, if it is a whole number that can join NibblePairs()'s own shift.
std::optional<int> SmallWholeNumber(const Expr& expr) {
  if (expr.kind != ExprKind::kLiteral) return {};
  const auto bits = static_cast<uint16_t>(expr.bits);
  const float value =
      expr.dtype == DType::kF32    ? std::bit_cast<float>(static_cast<uint32_t>(expr.bits))
      : expr.dtype == DType::kBF16 ? Widen(BFloat16{bits})
      : expr.dtype == DType::kF16  ? Widen(Half{bits})
      : expr.dtype == DType::kI16  ? static_cast<float>(static_cast<int16_t>(bits))
      : expr.dtype == DType::kI32  ? static_cast<float>(static_cast<int32_t>(expr.bits))
                                   : static_cast<float>(static_cast<int64_t>(expr.bits));
  if (!(std::abs(value) <= 16) || value != std::floor(value)) return {};
  return static_cast<int>(value);
}

DType BeforeWidening(const ExprPool& exprs, ExprId id, DType dtype) {
  while (exprs[id].kind == ExprKind::kCast && IsWideEnough(exprs[id].dtype, dtype)) {
    const DType from = exprs[exprs[id].args[0]].dtype;
    if (IsFloat(from) ? from != dtype || !IsFloat(exprs[id].dtype) : ByteSize(from) > 1) break;
    id = exprs[id].args[0];
  }
  return exprs[id].dtype;
}

}  // namespace

std::optional<WeightCodes> WeightCodes::Match(const ExprPool& exprs,
                                              std::span<const ExprId> lanes) {
  WeightCodes codes;
  std::vector<Arithmetic> steps;
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    const std::optional<CodeChain> chain = FollowChain(exprs, lanes[lane]);
    if (!chain) return {};
    if (lane == 0) steps = chain->steps, codes.bits = chain->bits;
    const size_t shift = lane * codes.bits % 8;
    if (shift == 0) codes.bytes.push_back(chain->byte);
    if (chain->bits != codes.bits || chain->shift != shift || chain->steps != steps ||
        chain->byte != codes.bytes.back() ||
        exprs[chain->byte].dtype != exprs[codes.bytes[0]].dtype) {
      return {};
    }
  }

  const DType dtype = exprs[lanes[0]].dtype;
  bool is_exact = true;  // The pairs so far hold what the program has.
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    const bool subtracts = step->function == ScalarOp::kSub;
    const bool scales = step->function == ScalarOp::kMul;
    const std::optional<int> number = SmallWholeNumber(exprs[step->operand]);
    if (codes.bits == 4 && number && !scales && step == steps.rbegin()) {
      codes.offset = subtracts ? -*number : *number;
      continue;
    }
    const DType source = BeforeWidening(exprs, step->operand, dtype);
    const bool is_byte = IsByte(source);
    if (source != dtype && !is_byte && !number) return {};
    const bool is_last = step + 1 == steps.rend();
    if (step->dtype != dtype && !scales && is_last && !codes.steps.empty() &&
        codes.steps.back().offset == fusion::kNoExpr && step[-1].dtype != dtype) {
      // In float32 the product before it was exact.
      codes.steps.back().offset = step->operand;
      codes.steps.back().subtracts = subtracts;
      break;
    }
    if (!is_exact) return {};
    // A code less a byte's zero point is a whole number that either dtype holds.
    const bool is_alike = codes.bits == 4 ? is_byte : source == exprs[codes.bytes[0]].dtype;
    const bool stays_whole = subtracts && is_alike && codes.steps.empty() && codes.offset == 0;
    is_exact = step->dtype == dtype || stays_whole;
    codes.steps.push_back(scales ? Step{.scale = step->operand}
                                 : Step{.offset = step->operand, .subtracts = subtracts});
  }
  return codes;
}

}  // namespace kiln::codegen
