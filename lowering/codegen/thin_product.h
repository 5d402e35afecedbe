#pragma once

#include <vector>

#include "lowering/codegen/product_schedule.h"

namespace kiln::codegen {

// Kernels on kernels/device/thin_product.h, the most promising first. None unless the product has
// few rows of 16-bit floats.
std::vector<Kernel> GenerateThinProducts(const Context& context, const fusion::Group& group,
                                         const Operands& operands, const ProductSizes& sizes);

}  // namespace kiln::codegen
