#pragma once

#include <optional>
#include <span>
#include <vector>

#include "lowering/fusion/expression.h"

namespace kiln::codegen {

// Neighbouring weights that are 4-bit or 8-bit codes, scaled and shifted alike. Unpacking them one
// by one in float32 is slower than reading them, so thin_product.h does it in pairs, to the same
// values.
struct WeightCodes {
  // x * scale + offset, or - offset. Either may be absent.
  struct Step {
    fusion::ExprId scale = fusion::kNoExpr;
    fusion::ExprId offset = fusion::kNoExpr;
    bool subtracts = false;
  };

  // Nothing unless that is what `lanes` are, with steps that their dtype can take exactly.
  static std::optional<WeightCodes> Match(const fusion::ExprPool& exprs,
                                          std::span<const fusion::ExprId> lanes);

  int bits = 4;
  std::vector<fusion::ExprId> bytes;
  int offset = 0;  // Comes before the steps. Only 4-bit codes have one.
  std::vector<Step> steps;
};

}  // namespace kiln::codegen
