#pragma once

#include <span>

#include "lowering/codegen/tile_source.h"

namespace kiln::codegen {

// A product around kernels/device/product_pipeline.h, with a source for each factor.
Kernel GeneratePipelinedProduct(const Context& context, const fusion::Group& group,
                                const Operands& operands, const ProductSizes& sizes,
                                const ProductSchedule& schedule,
                                std::span<const TileSource> sources);

}  // namespace kiln::codegen
