#pragma once

#include "lowering/ir/builder.h"

namespace kiln::passes {

// `vector` as [rows, its length]. If it is a normalized one, each row takes the totals afresh, so
// that a small product's kernel does that itself and need not wait for another.
ir::Value VectorPerRow(ir::Value vector, int64_t rows);

}  // namespace kiln::passes
