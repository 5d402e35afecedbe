#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "lowering/fusion/index.h"
#include "lowering/ir/graph.h"

// What one thread computes: scalar expressions over loads at symbolic addresses. There are no
// branches. A load or check that may be out of range has a guard, and does nothing where it is
// false.

namespace kiln::fusion {

using ExprId = int32_t;
inline constexpr ExprId kNoExpr = -1;

enum class ExprKind : uint8_t {
  kLiteral,       // `bits`, an element in storage form.
  kProvided,      // A register that the kernel's template sets; `bits` tells them apart.
  kIndex,         // `index`, as an int64.
  kNegative,      // `index` < 0.
  kLoad,          // (guard). Element `index` of `node`, or zero.
  kMap,           // (operands...). `function` of them.
  kCast,          // (x)
  kBitcast,       // (x)
  kSelect,        // (condition, if_true, if_false)
  kCheckedIndex,  // (guard, index, size). The index if it is valid; else reports `node` and gives
                  // 0.
  kAfter,         // (value, check). The value, once the check has been made.
  kSearch,        // (guard, value). `node`'s search of the row that starts at element `index`.
};

// When an expression can first be computed.
enum class Readiness : uint8_t {
  kAtOnce,      // It reads only weights, so it need not wait for earlier kernels.
  kAfterWait,   // It touches the arena.
  kInTurn,      // It changes with the turn of a persistent loop.
  kAfterBlock,  // It needs something that the block works out together.
};

struct Expr {
  ExprKind kind = ExprKind::kLiteral;
  DType dtype = DType::kBool;
  ir::ScalarOp function = ir::ScalarOp::kAdd;
  std::array<ExprId, 3> args = {kNoExpr, kNoExpr, kNoExpr};
  ir::NodeId node = ir::kNoNode;
  Index index;
  uint64_t bits = 0;

  bool operator==(const Expr&) const = default;
  template <typename H>
  friend H AbslHashValue(H state, const Expr& e) {
    return H::combine(std::move(state), e.kind, e.dtype, e.function, e.args, e.node, e.index,
                      e.bits);
  }
};

// Owns expressions, merges equal ones and folds what indices decide. An index variable's tag is the
// expression that gives its value.
class ExprPool {
 public:
  static constexpr ExprId kFalse = 0;
  static constexpr ExprId kTrue = 1;

  ExprPool();

  IndexPool& indices() { return indices_; }
  const IndexPool& indices() const { return indices_; }
  const Expr& operator[](ExprId id) const { return exprs_[id]; }
  ExprId size() const { return static_cast<ExprId>(exprs_.size()); }
  Readiness readiness(ExprId id) const { return readiness_[id]; }

  // `own` is the expression's readiness apart from what it is computed from.
  ExprId Add(const Expr& expr, Readiness own = Readiness::kAtOnce);
  ExprId Literal(DType dtype, uint64_t bits);
  ExprId Provided(DType dtype, Readiness readiness);  // A new one each time.
  ExprId FromIndex(Index index);
  // An int64 expression that the caller knows to be in `range`.
  Index ToIndex(ExprId value, Range range);
  // The index that an int64 expression is, if it is one.
  std::optional<Index> AsIndex(ExprId value) const;

  ExprId Below(Index index, int64_t limit);
  ExprId And(ExprId a, ExprId b);
  ExprId Not(ExprId a);
  ExprId After(ExprId value, std::span<const ExprId> checks);
  ExprId Select(ExprId condition, ExprId if_true, ExprId if_false);
  ExprId Map(ir::ScalarOp function, DType result, std::span<const ExprId> operands);
  ExprId Map(ir::ScalarOp function, DType result, ExprId a, ExprId b) {
    return Map(function, result, std::array{a, b});
  }

  // Each load that `roots` depend on, once, after the loads that it depends on itself.
  std::vector<ExprId> LoadsOf(std::span<const ExprId> roots) const;

 private:
  void ForEachOperand(const Expr& expr, const std::function<void(ExprId)>& visit) const;
  std::optional<ExprId> FoldIndices(ir::ScalarOp function, Index a, Index b);

  IndexPool indices_;
  std::vector<Expr> exprs_;
  std::vector<Readiness> readiness_;
  absl::flat_hash_map<Expr, ExprId> ids_;
};

}  // namespace kiln::fusion
