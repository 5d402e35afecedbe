#pragma once

#include <span>

#include "lowering/ir/eval/array.h"
#include "lowering/ir/eval/narrow_matrix.h"
#include "lowering/ir/graph.h"

// The library primitives. `operands` are the node's inputs and `shape` is its result's.

namespace kiln::ir::eval {

Array MatMul(const MatMulOp& op, std::span<const Array> operands, const Shape& shape);
// The same, with `narrow` in place of the operand at its position.
Array MatMul(const MatMulOp& op, std::span<const Array> operands, const Shape& shape,
             const NarrowMatrix& narrow);
Array Product(const Array& a, const Array& b, const Shape& shape);
// Undoes what ProductOp::is_split describes.
Array JoinSplitFactor(const Array& split);
Array Conv(const ConvOp& op, std::span<const Array> operands, const Shape& shape);
Array Attention(const AttentionOp& op, std::span<const Array> operands, const Shape& shape);

}  // namespace kiln::ir::eval
