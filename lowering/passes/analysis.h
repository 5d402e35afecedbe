#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "lowering/ir/primitives.h"
#include "lowering/ir/rewriter.h"

// Questions that several passes ask of a graph.

namespace kiln::passes {

template <typename... Ops>
bool Has(const ir::Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const ir::Node& node) { return node.Is<Ops...>(); });
}

// Applies `rule` to the nodes that `wanted` picks. If there are none, `graph` itself is moved out.
ir::Graph RewriteWhere(ir::Graph& graph, const std::function<bool(ir::NodeId)>& wanted,
                       const ir::Rewriter::Rule& rule);

// For each node, whether it is the same in every request.
std::vector<bool> FindConstants(const ir::Graph& graph);
// For each node, whether only elementwise work reads it before a cast to 16 bits or fewer.
std::vector<bool> FindNarrowed(const ir::Graph& graph);

ir::Origin OriginOf(const ir::Graph& graph, ir::NodeId id);
bool IsElementwise(const ir::Node& node);
bool IsMap(const ir::Node& node, ir::ScalarOp function);
// Whether the node is a Reshape, or a View that only adds or removes axes of size 1.
bool KeepsOrder(const ir::Graph& graph, const ir::Node& node);

// What the node is a View of, or else the node itself.
ir::NodeId BeneathView(const ir::Graph& graph, ir::NodeId id);

// Whether it is a cast of float8_e4m3fn numbers, or a view of one.
bool IsWidenedFloat8(const ir::Graph& graph, ir::NodeId id);

// Whether a MatMul's factor is one matrix for the whole batch.
bool IsSharedByBatch(const ir::Node& weight);

// `x` with each axis that it is broadcast along cut to size 1.
ir::Value Unbroadcast(ir::Value x);
// `x` with its last axis padded to a multiple of `unit`.
ir::Value FilledUp(ir::Value x, int64_t unit, ir::Scalar fill = int64_t{0});
// `node`, which has been translated, over other operands and dims.
ir::Value WithOperands(ir::Builder& builder, ir::Node node, const std::vector<ir::Value>& operands,
                       ir::Dims dims);
std::vector<ir::Value> Operands(const ir::Rewriter& rewriter, ir::NodeId id);

// Whether the node is an Attention with a mask, which is then its fourth input.
bool IsMaskedAttention(const ir::Node& node);

// Null unless the node is a MatMul or a Conv.
const ir::Epilogue* EpilogueOf(const ir::Node& node);
ir::Epilogue* EpilogueOf(ir::Node& node);

// Whether the result depends on the order of combining.
bool Rounds(ir::Combiner combiner, DType dtype);
// The axes of more than one element, innermost first, in the memory that `id` is computed from.
std::vector<int> AxesInMemory(const ir::Graph& graph, ir::NodeId id);
// The permutation that undoes `order`.
ir::Axes Inverse(const ir::Axes& order);
// The length of each part, for cutting a row into about so many.
int64_t PartLength(int64_t columns, int64_t parts);

}  // namespace kiln::passes
