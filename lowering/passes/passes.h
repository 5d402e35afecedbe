#pragma once

#include <map>
#include <set>
#include <string>

#include "core/graph_files.h"
#include "lowering/ir/graph.h"
#include "lowering/plan/options.h"
#include "lowering/plan/target.h"

// Rewrites of the graph for a GPU. Each keeps the graph's inputs and the meaning of its results,
// and may throw ir::Error. The Builder that they write through merges equal nodes and drops dead
// ones.

namespace kiln::passes {

struct Settings {
  Target target;
  CompileOptions options;
  Tier tier = Tier::kLiteral;
  std::map<std::string, std::string> declined;  // See PlanRequest.
  const BlobReader* weights = nullptr;
  // False for a graph that has been through the passes once: only its rungs are chosen again.
  bool optimize = true;
  std::set<std::string> generated;  // See PlanRequest.
};

// All of the passes, in order.
ir::Graph RunPasses(ir::Graph graph, const Settings& settings);

// Turns a reduction over selected elements into one over all of them, with the rest masked.
ir::Graph ReduceWithoutCompaction(ir::Graph graph);
// Folds constant masks that are uniform, and turns a constant causal mask into Attention's flag.
ir::Graph SimplifyMasks(ir::Graph graph, const BlobReader* weights);
// Turns a product, any elementwise function, a softmax and a second product into one Attention.
ir::Graph RecognizeAttention(ir::Graph graph, const Settings& settings);
// Undoes the copying of key and value heads that some models do for grouped-query attention.
ir::Graph ShareRepeatedHeads(ir::Graph graph);
// Puts a GELU that was written out as a formula back into one function, which products can absorb.
ir::Graph RecognizeGelu(ir::Graph graph);
// Where both a weight and what it multiplies were dequantized to float32, multiplies their integers
// and scales the sums.
ir::Graph MultiplyCodes(ir::Graph graph, const BlobReader* weights);
// Computes only the rows of a product, and of what feeds it, that a later slice keeps.
ir::Graph NarrowToSlices(ir::Graph graph);
// Gives float32 products the precision that the request allows.
ir::Graph ApplyPrecision(ir::Graph graph, Precision precision);
// Keeps what follows a convolution or a linear layer channels-last, so that the permutes between
// layers cancel.
ir::Graph SinkPermutes(const ir::Graph& graph);
// Multiplies rows in the order in which they lie, where a model has swapped its batch and its
// length, as nn.MultiheadAttention does. The result is swapped instead, which seldom needs a copy.
ir::Graph SinkTransposedRows(ir::Graph graph);
// Absorbs the scale, bias, addend and activation that follow a product.
ir::Graph FuseEpilogues(const ir::Graph& graph, const Settings& settings);
// Joins products of one input with several weights, such as a query, key and value.
ir::Graph MergeSiblingProducts(ir::Graph graph);
// Chooses the rung of each library primitive. One that stays in the graph goes to that library.
ir::Graph ChooseRungs(const ir::Graph& graph, const Settings& settings);
// Replaces atomics and look-back scans, whose order varies, by sorts and fixed trees.
ir::Graph FixEvaluationOrder(ir::Graph graph);
// Sorts the rows of a large Scatter by where they go, so that its kernel combines most of them in
// registers. Scatters with the same index, as in a graph network's layers, share the sort.
ir::Graph SortScatteredRows(ir::Graph graph, const Target& target);
// Leaves only the forms that the kernel templates take.
ir::Graph Legalize(ir::Graph graph, const Target& target);
// Scans along the memory's own layout, in float64, and in parts where rows are few and long.
ir::Graph ArrangeScans(ir::Graph graph, const Target& target);
// Does a reduction in two steps where it has too few rows to fill the GPU, or where its rows lie in
// short runs among each other.
ir::Graph SplitReductions(ir::Graph graph, const Target& target);

}  // namespace kiln::passes
