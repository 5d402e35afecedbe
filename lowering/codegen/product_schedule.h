#pragma once

#include <vector>

#include "lowering/codegen/kernel.h"

namespace kiln::codegen {

struct ProductSizes {
  ProductSizes(const ir::Graph& graph, const ir::Node& product);

  // Of 16 bytes, in a row of a factor.
  int64_t chunks() const { return depth / chunk; }
  int64_t steps() const { return CeilDiv(chunks(), 8); }

  DType dtype;  // Of the factors.
  DType sum_dtype;
  bool split;        // It takes three TF32 products.
  bool comes_split;  // As ProductOp::is_split.
  int chunk;
  int64_t batch, rows, columns, depth;
};

// The parameters of ProductTile or ProductPipeline, in kernels/device.
struct ProductSchedule {
  int rows = 64;
  int columns = 64;
  int warps_down = 2;
  int warps_across = 2;
  bool warpgroups = false;
  int stages = 2;
  bool pipelined = false;
  bool several = false;  // Whether a pipeline's block takes more than one tile.

  int threads() const { return 32 * warps_down * warps_across + (pipelined ? 256 : 0); }
  int64_t Tiles(const ProductSizes& sizes) const;
  int SharedBytes(const ProductSizes& sizes) const;
};

// The heuristic's choice, then in the tuned tier its closest rivals. A pipeline needs factors that
// `have_maps`.
std::vector<ProductSchedule> ChooseProductSchedules(const Context& context,
                                                    const ProductSizes& sizes, bool have_maps);

}  // namespace kiln::codegen
