#include "lowering/passes/conv_products.h"

#include "lowering/fusion/routines.h"
#include "lowering/ir/primitives.h"
#include "lowering/passes/analysis.h"

namespace kiln::passes {
namespace {

using ir::ConvOp;
using ir::Node;
using ir::Value;

Shape WithOuterZeros(Shape spatial) {
  spatial.insert(spatial.begin(), 0);
  spatial.push_back(0);
  return spatial;
}

// [n, a * s, b * t, c] as [n, a, b, s * t * c].
Value BlocksToChannels(Value x, const Shape& block) {
  const Value split = Reshape(
      x, {x.dim(0), x.size(1) / block[0], block[0], x.size(2) / block[1], block[1], x.dim(3)});
  return Reshape(Permute(split, {0, 1, 3, 2, 4, 5}),
                 {x.dim(0), split.dim(1), split.dim(3), block[0] * block[1] * x.size(3)});
}

Value PaddedImage(Value x, const ConvOp& op, int64_t channels) {
  Shape after = WithOuterZeros(op.pad_after);
  after.back() = channels - x.size(-1);
  return Pad(x, WithOuterZeros(op.pad_before), after, int64_t{0});
}

// [groups, positions, depth] x [groups, depth, outputs], from factors that have their elements in
// that order, but for the weight's last two axes.
Node ProductOfWindows(const Node& conv, Value windows, Value weight) {
  const ConvOp& op = *conv.As<ConvOp>();
  const int64_t depth = weight.element_count() / weight.size(0);
  Node product =
      MatMulNode(Reshape(windows, {op.groups, conv.element_count() / weight.size(0), depth}),
                 Transpose(Reshape(weight, {op.groups, weight.size(0) / op.groups, depth}), 1, 2));
  std::get<ir::MatMulOp>(product.op).tf32 = op.tf32;
  return product;
}

// Kiln's own kernel reads each pixel's channels fastest in whole runs, so it gives their length.
Node UnfoldedProduct(const Node& conv, const Ladder& ladder, int64_t run = 1) {
  const ConvOp& op = *conv.As<ConvOp>();
  const Value input = ladder.Operand(conv, 0);
  Value weight = ladder.Operand(conv, 1);
  const int spatial = conv.rank() - 2;
  if (op.groups == 1 && 3 * RoundUp(weight.size(-1), run) <= 4 * weight.size(-1))
    weight = FilledUp(weight, run);
  Value x = PaddedImage(input, op, weight.size(-1) * op.groups);
  // Then a copy of the input with its channels last is worth making, and placement will make it.
  const bool has_runs = run > 1 && weight.size(-1) % run == 0 && x.node().Is<ir::PadOp>();
  for (int axis = 0; axis < spatial; ++axis) {
    x = Windows(x, axis + 1, weight.size(axis + 1), op.strides[axis], op.dilations[axis]);
  }
  // [n, positions..., group, channel, window...]
  ir::Dims dims = x.dims();
  dims[spatial + 1] = weight.dim(-1);
  dims.insert(dims.begin() + spatial + 1, op.groups);
  x = Reshape(x, dims);
  // The depth follows the input's order in memory. A view here is the permute from channels-first.
  if (input.node().Is<ir::ViewOp>() && !has_runs) {
    weight = MoveAxis(weight, -1, 1);
  } else {
    x = MoveAxis(x, spatial + 2, -1);
  }
  return ProductOfWindows(conv, MoveAxis(x, spatial + 1, 0), weight);
}

// With few channels, a run is a whole row of a window, in a copy of the image that has its padding.
Node ProductOfRows(const Node& conv, const Ladder& ladder, int64_t run) {
  ConvOp op = *conv.As<ConvOp>();
  Value x = ladder.Operand(conv, 0);
  Value weight = ladder.Operand(conv, 1);
  FoldStridesIntoChannels(op, x, weight, conv.dims);
  weight = FilledUp(weight, 16 / ByteSize(conv.dtype));
  const int64_t channels = weight.size(3);
  x = PaddedImage(x, op, channels);
  x = Reshape(x, {x.dim(0), x.dim(1), x.size(2) * channels});
  x = Windows(x, 1, weight.size(1), op.strides[0], op.dilations[0]);
  x = Windows(x, 2, weight.size(2) * channels, op.strides[1] * channels);
  weight = Reshape(weight, {weight.dim(0), weight.dim(1), x.dim(-1)});
  return ProductOfWindows(conv, FilledUp(x, run), FilledUp(weight, run));
}

Value FinishUnfolded(Value product, const Node& conv) {
  return FinishEpilogue(Reshape(MoveAxis(product, 0, 1), conv.dims), conv, {});
}

Value LowerUnfolded(const Node& conv, Node product, const Ladder& ladder,
                    const std::function<Value(const Node&)>& lower) {
  const ConvOp& op = *conv.As<ConvOp>();
  if (op.groups > 1) return FinishUnfolded(lower(product), conv);
  *EpilogueOf(product) = op.epilogue;
  if (op.epilogue.bias) product.inputs.push_back(conv.inputs[2]);
  if (op.epilogue.addend) {
    product.inputs.push_back(
        Reshape(Value(&ladder.builder(), conv.inputs.back()), product.dims).id());
  }
  return Reshape(lower(product), conv.dims);
}

// With the factors exchanged, each image's product is its result with the channels first.
Value AsChannelsFirstProduct(const Node& conv, const Node& unfolded, const Ladder& ladder) {
  const ConvOp& op = *conv.As<ConvOp>();
  const Value weight = Transpose(ladder.Operand(unfolded, 1), 1, 2);
  const int64_t images = conv.dims[0].bound;
  const Value windows = Reshape(ladder.Operand(unfolded, 0),
                                {images, unfolded.dims[1].bound / images, weight.dim(2)});
  Node product = MatMulNode(Broadcast(weight, {images, weight.dim(1), weight.dim(2)}),
                            Transpose(windows, 1, 2));
  std::get<ir::MatMulOp>(product.op) = {.epilogue = op.epilogue, .tf32 = op.tf32};
  if (op.epilogue.bias) product.inputs.push_back(Unsqueeze(ladder.Operand(conv, 2), -1).id());
  if (op.epilogue.addend) {
    const Value addend(&ladder.builder(), conv.inputs.back());
    product.inputs.push_back(Reshape(MoveAxis(addend, -1, 1), product.dims).id());
  }
  ir::Dims dims = conv.dims;
  std::rotate(dims.begin() + 1, dims.end() - 1, dims.end());
  return MoveAxis(Reshape(MatMulAsFusedProduct(product, ladder), dims), 1, -1);
}

}  // namespace

void FoldStridesIntoChannels(ConvOp& op, Value& x, Value& weight, const ir::Dims& result) {
  if (x.size(-1) > 4 || op.strides != Shape{2, 2} || op.dilations != Shape{1, 1}) return;
  Shape x_after(4);
  Shape weight_after(4);
  for (const int axis : {1, 2}) {
    const int64_t stride = op.strides[axis - 1];
    const int64_t window = RoundUp(weight.size(axis), stride);
    weight_after[axis] = window - weight.size(axis);
    x_after[axis] =
        (result[axis].bound - 1) * stride + window - op.pad_before[axis - 1] - x.size(axis);
  }
  // Four channels keep each pixel's bytes aligned.
  x_after[3] = weight_after[3] = 4 - x.size(3);
  x = BlocksToChannels(Pad(x, WithOuterZeros(op.pad_before), x_after, 0.0), op.strides);
  weight = BlocksToChannels(Pad(weight, Shape(4), weight_after, 0.0), op.strides);
  op.strides = {1, 1};
  op.pad_before = op.pad_after = {0, 0};
}

Value ConvAsProduct(const Node& conv, const Ladder& ladder,
                    const std::function<Value(const Node&)>& lower) {
  return LowerUnfolded(conv, UnfoldedProduct(conv, ladder), ladder, lower);
}

Value ConvAsLoops(const Node& conv, const Ladder& ladder) {
  return FinishUnfolded(MatMulAsLoops(ladder.builder(), UnfoldedProduct(conv, ladder)), conv);
}

Value ConvAsFusedProduct(const Node& conv, const Ladder& ladder, bool channels_first) {
  const ConvOp& op = *conv.As<ConvOp>();
  const Value weight = ladder.Operand(conv, 1);
  const int64_t run = 128 / ByteSize(conv.dtype);
  // Without the TMA, the zeros that fill each run would cost as much as the rest.
  const bool has_maps = HasWarpgroups(ladder.settings().target, ladder.settings().tier);
  const bool by_rows = has_maps && conv.rank() == 4 && op.groups == 1 && op.dilations[1] == 1 &&
                       weight.size(2) > 1 && weight.size(3) <= 8;
  const Node product = (by_rows ? ProductOfRows : UnfoldedProduct)(conv, ladder, run);
  // Only a second factor is split ahead of time, which suits a weight.
  const bool splits = conv.dtype == DType::kF32 && !op.tf32;
  // A few channels would leave most of a tile's rows empty, and are quick to transpose.
  if (channels_first && op.groups == 1 && !splits && weight.size(0) > fusion::kMostThinRows)
    return AsChannelsFirstProduct(conv, product, ladder);
  return LowerUnfolded(conv, product, ladder,
                       [&](const Node& node) { return MatMulAsFusedProduct(node, ladder); });
}

}  // namespace kiln::passes
