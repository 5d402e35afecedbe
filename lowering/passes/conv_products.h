#pragma once

#include <functional>

#include "lowering/passes/rungs.h"

// A convolution as the product of its windows and its weights.

namespace kiln::passes {

// `lower` builds the MatMul.
ir::Value ConvAsProduct(const ir::Node& conv, const Ladder& ladder,
                        const std::function<ir::Value(const ir::Node&)>& lower);
ir::Value ConvAsLoops(const ir::Node& conv, const Ladder& ladder);
// With `channels_first`, the result is a view of memory in that order, where it can be.
ir::Value ConvAsFusedProduct(const ir::Node& conv, const Ladder& ladder, bool channels_first);

// Tensor cores need many channels, and an image has three. A first layer with strides of 2 is
// therefore run with strides of 1 over blocks of pixels. Any other is left alone.
void FoldStridesIntoChannels(ir::ConvOp& op, ir::Value& x, ir::Value& weight,
                             const ir::Dims& result);

}  // namespace kiln::passes
