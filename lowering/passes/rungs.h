#pragma once

#include <string>
#include <vector>

#include "lowering/ir/builder.h"
#include "lowering/passes/passes.h"

namespace kiln::passes {

// Names a library primitive on a rung, for PlanRequest::declined. It holds no client text.
std::string ProblemKey(const std::string& rung, const ir::Node& node,
                       const std::vector<Shape>& factors);

// The walk down one primitive's ladder. It records the rung taken, and why not the better ones, in
// the origin of the nodes that are built next.
class Ladder {
 public:
  Ladder(ir::Builder& builder, ir::Origin origin, const Settings& settings)
      : builder_(builder), origin_(std::move(origin)), settings_(settings) {}

  const Settings& settings() const { return settings_; }
  ir::Builder& builder() const { return builder_; }
  ir::Value Operand(const ir::Node& node, int position) const {
    return {&builder_, node.inputs[position]};
  }

  // Takes the rung unless there is an `obstacle`, the request skips it or a library has declined
  // `node`, which is how the library would be given it.
  bool Try(const char* rung, const std::string& obstacle, const ir::Node* node = nullptr);
  void Take(const char* rung);
  // Says that generated code could do `node`, which the tuner may then prefer to every library.
  void OfferRival(const ir::Node& node);
  // For the primitives that the rung just taken is built from.
  Ladder Below() const { return {builder_, taken_, settings_}; }

 private:
  std::string KeyOf(const char* rung, const ir::Node& node) const;

  ir::Builder& builder_;
  ir::Origin origin_;
  ir::Origin taken_;
  const Settings& settings_;
};

// Each takes a primitive that has not been added yet, and builds it on the best rung.
// A MatMul that `unpacks` has a quantized weight for a factor.
ir::Value LowerMatMul(const ir::Node& product, Ladder ladder, bool unpacks = false);
ir::Value LowerConv(const ir::Node& conv, Ladder ladder, bool channels_first);
ir::Value LowerAttention(const ir::Node& attention, Ladder ladder);
ir::Value LowerFft(const ir::Node& fft, Ladder ladder);
// The rungs of an int32 MatMul whose factors are small. Absent if none takes it.
ir::Value LowerIntegerMatMul(const ir::Node& product, Ladder& ladder);
// A float32 MatMul of float8 numbers, on their own tensor cores. Those add less accurately than
// float32, so it is for results that are rounded to 16 bits or fewer. Absent if they do not take
// it.
ir::Value LowerFloat8MatMul(const ir::Node& product, Ladder& ladder);

// For each node, whether it leaves the program with its last axis second, after elementwise work at
// most. A convolution had best be computed in that order.
std::vector<bool> FindChannelsFirst(const ir::Graph& graph);

// For each node, whether it is in a loop that should become one kernel; see fusion/loop.h.
std::vector<bool> FindPersistent(const ir::Graph& graph, const Settings& settings);

// Skipping some of so few keys saves less than the kernel that finds them costs.
inline constexpr int64_t kFewKeys = 256;

// Why Kiln's own kernel cannot attend with queries and values of these shapes, or nothing.
std::string FusedAttentionObstacle(DType dtype, const Shape& q, const Shape& v,
                                   const Settings& settings);
// Why cuDNN cannot take an Attention with query heads of this size, or nothing.
std::string CudnnAttentionObstacle(const ir::Node& attention, int64_t head_size);

// Parts that the ladders share.

// The MatMul of two values with equal batch axes, not yet added.
ir::Node MatMulNode(ir::Value a, ir::Value b);
// Adds `product` with only the `kept` part of its epilogue, a prefix of bias, addend and
// activation, and then the rest as elementwise nodes.
ir::Value WithSplitEpilogue(ir::Builder& builder, const ir::Node& product, ir::Epilogue kept);
// `product` with only that part.
ir::Node WithEpilogue(ir::Node product, ir::Epilogue kept);
// Applies to `x` the parts of `product`'s epilogue that `done` lacks, and rounds to its dtype.
ir::Value FinishEpilogue(ir::Value x, const ir::Node& product, ir::Epilogue done);
// Why Kiln's own tensor-core kernel cannot take a MatMul or Conv of this depth, or nothing.
std::string FusedProductObstacle(const ir::Node& product, int64_t depth, const Settings& settings);
// The same for a MatMul of any dtype that the kernel takes.
std::string TensorCoreObstacle(const ir::Node& product, int64_t depth, const Settings& settings);
// The unrounded sums of a MatMul, as a Product of these factors. Each has its depth last.
ir::Value FusedSums(const ir::Node& product, ir::Value rows, ir::Value columns,
                    const Settings& settings, bool unpacks = false);
// A MatMul as a Product, whose factors and tail fuse with it.
ir::Value MatMulAsFusedProduct(const ir::Node& product, const Ladder& ladder, bool unpacks = false);
// A MatMul as a multiply and a reduction, which fuse with their neighbours.
ir::Value MatMulAsLoops(ir::Builder& builder, const ir::Node& product);
// Why NVIDIA's libraries cannot take this dtype, or nothing.
std::string DTypeObstacle(DType dtype);

}  // namespace kiln::passes
