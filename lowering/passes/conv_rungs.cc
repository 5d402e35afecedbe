#include "lowering/ir/primitives.h"
#include "lowering/passes/analysis.h"
#include "lowering/passes/conv_products.h"
#include "lowering/passes/rungs.h"
#include "lowering/plan/rungs.h"

namespace kiln::passes {
namespace {

using ir::ConvOp;
using ir::Node;
using ir::Value;

constexpr int64_t kMaxUnfoldedBytes = int64_t{1} << 30;

// Whether the windows tile the input, so that unfolding repeats nothing.
bool WindowsTile(const ConvOp& op, Value weight) {
  for (size_t axis = 0; axis < op.strides.size(); ++axis) {
    const int64_t window = weight.size(static_cast<int64_t>(axis) + 1);
    const bool padded = op.pad_before[axis] != 0 || op.pad_after[axis] != 0;
    if (padded || window != op.strides[axis] || (window > 1 && op.dilations[axis] != 1))
      return false;
  }
  return op.groups == 1;
}

// The same convolution in the shape that cuDNN does best: two or three spatial axes, whole vectors.
Node ShapedForCudnn(const Node& conv, const Ladder& ladder) {
  Node shaped = conv;
  auto& op = std::get<ConvOp>(shaped.op);
  Value x = ladder.Operand(conv, 0);
  Value weight = ladder.Operand(conv, 1);
  op.generated = false;  // A graph of weights is lowered a second time.
  if (conv.rank() == 3) {
    x = Unsqueeze(x, 1);
    weight = Unsqueeze(weight, 1);
    shaped.dims.insert(shaped.dims.begin() + 1, 1);
    for (Shape* ones : {&op.strides, &op.dilations}) ones->insert(ones->begin(), 1);
    for (Shape* zeros : {&op.pad_before, &op.pad_after}) zeros->insert(zeros->begin(), 0);
    if (op.epilogue.addend)
      shaped.inputs.back() = Unsqueeze(Value(&x.builder(), conv.inputs.back()), 1).id();
  }
  if (op.groups == 1 && (ByteSize(conv.dtype) == 2 || op.tf32)) {
    FoldStridesIntoChannels(op, x, weight, shaped.dims);
    x = FilledUp(x, 16 / ByteSize(conv.dtype));
    weight = FilledUp(weight, 16 / ByteSize(conv.dtype));
  }
  shaped.inputs[0] = x.id();
  shaped.inputs[1] = weight.id();
  return shaped;
}

// The limits bound the kernel's registers, shared memory and unrolled code.
std::string DepthwiseObstacle(const Node& conv, Value x, Value weight) {
  const ConvOp& op = *conv.As<ConvOp>();
  if (!DTypeObstacle(conv.dtype).empty() || conv.dtype == DType::kF64)
    return "it takes floats of 16 or 32 bits";
  if (conv.rank() < 3 || conv.rank() > 4) return "it takes one or two spatial axes";
  if (op.groups % 4 != 0) return "it takes channels in fours";
  const bool is_large =
      weight.size(-2) > 31 || weight.element_count() > 256 * op.groups ||
      std::max(std::ranges::max(op.strides), std::ranges::max(op.dilations)) > 4 ||
      std::max(x.element_count(), conv.element_count()) >= 1 << 30;
  return is_large ? "its window, steps or tensors are too large" : "";
}

Value AsDepthwise(const Node& conv, const Ladder& ladder) {
  Node sums = WithEpilogue(ShapedForCudnn(conv, ladder), {});
  std::get<ConvOp>(sums.op).generated = true;
  sums.dtype = DType::kF32;
  for (ir::NodeId& input : sums.inputs)
    input = Cast(Value(&ladder.builder(), input), sums.dtype).id();
  return FinishEpilogue(Reshape(ladder.builder().Add(sums), conv.dims), conv, {});
}

Value OnCudnn(const Node& conv, Ladder& ladder) {
  std::string obstacle = DTypeObstacle(conv.dtype);
  if (conv.rank() < 3 || conv.rank() > 5) obstacle = "it takes one to three spatial axes";
  const Node shaped = obstacle.empty() ? ShapedForCudnn(conv, ladder) : conv;
  const auto on_rung = [&](const char* name, ir::Epilogue kept) {
    const Node given = WithEpilogue(shaped, kept);
    if (!ladder.Try(name, obstacle, &given)) return Value();
    return Reshape(WithSplitEpilogue(ladder.builder(), shaped, kept), conv.dims);
  };
  ir::Epilogue fused = *EpilogueOf(conv);
  // Another activation needs a kernel of its own, which adds the bias for free.
  if (fused.activation != ir::Activation::kNone && fused.activation != ir::Activation::kRelu)
    fused = {};
  const Value result = fused == ir::Epilogue() ? Value() : on_rung(rung::kCudnnFusedConv, fused);
  return result ? result : on_rung(rung::kCudnnConv, {});
}

}  // namespace

std::vector<bool> FindChannelsFirst(const ir::Graph& graph) {
  std::vector<bool> found(graph.size());
  for (const ir::NodeId id : graph.outputs) {
    const auto* view = graph[id].As<ir::ViewOp>();
    if (view == nullptr || graph[id].rank() < 3 || view->terms[1].size() != 1) continue;
    const ir::NodeId source = graph[id].inputs[0];
    found[source] = view->terms[1][0].axis == graph[source].rank() - 1 &&
                    graph[source].element_count() == graph[id].element_count();
  }
  for (ir::NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!found[id] || !IsElementwise(graph[id])) continue;
    for (const ir::NodeId input : graph[id].inputs) found[input] = true;
  }
  return found;
}

Value LowerConv(const Node& conv, Ladder ladder, bool channels_first) {
  const ConvOp& op = *conv.As<ConvOp>();
  const Value weight = ladder.Operand(conv, 1);
  const auto on_ladder = [&](const Node& product) { return LowerMatMul(product, ladder.Below()); };
  if (WindowsTile(op, weight) && ladder.Try(rung::kConvAsMatMul, ""))
    return ConvAsProduct(conv, ladder, on_ladder);

  const bool one_output_each = weight.size(0) == op.groups && op.groups > 1;
  const bool is_depthwise = one_output_each && weight.size(-1) == 1;
  const std::string own_obstacle =
      is_depthwise ? DepthwiseObstacle(conv, ladder.Operand(conv, 0), weight)
      : one_output_each
          ? "each group has one output"
          : FusedProductObstacle(conv, weight.element_count() / weight.size(0), ladder.settings());
  if (own_obstacle.empty()) ladder.OfferRival(conv);
  if (const Value result = OnCudnn(conv, ladder)) return result;
  if (ladder.Try(is_depthwise ? rung::kDepthwise : rung::kFusedProduct, own_obstacle)) {
    return is_depthwise ? AsDepthwise(conv, ladder)
                        : ConvAsFusedProduct(conv, ladder, channels_first);
  }

  std::string obstacle = conv.dtype == DType::kI32 ? "" : DTypeObstacle(conv.dtype);
  const int64_t positions = conv.element_count() / weight.size(0);
  const int64_t row_bytes = weight.node().byte_size() / weight.size(0) * op.groups;
  if (positions > kMaxUnfoldedBytes / row_bytes)
    obstacle = "the unfolded input would be over 1 GiB";
  if (ladder.Try(rung::kUnfold, obstacle)) return ConvAsProduct(conv, ladder, on_ladder);
  ladder.Take(rung::kLoops);
  return ConvAsLoops(conv, ladder);
}

}  // namespace kiln::passes
