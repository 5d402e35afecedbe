#include "lowering/passes/passes.h"

#include "lowering/passes/analysis.h"
#include "lowering/passes/narrow_weights.h"

namespace kiln::passes {
namespace {

size_t CountAttentions(const ir::Graph& graph) {
  return std::ranges::count_if(graph.nodes, &ir::Node::Is<ir::AttentionOp>);
}

}  // namespace

ir::Graph RunPasses(ir::Graph graph, const Settings& settings) {
  // Each pass copies the graph, so those with nothing to do are left out: a new shape waits for
  // this.
  const bool has_library = Has<ir::MatMulOp, ir::ConvOp, ir::AttentionOp>(graph);
  if (Has<ir::CompactOp>(graph)) graph = ReduceWithoutCompaction(std::move(graph));
  if (settings.optimize && has_library) {
    const auto simplify_attention = [&] {
      graph = ShareRepeatedHeads(SimplifyMasks(std::move(graph), settings.weights));
    };
    if (Has<ir::AttentionOp>(graph)) simplify_attention();
    graph = RecognizeGelu(std::move(graph));
    if (settings.options.precision != Precision::kExact)
      graph = MultiplyCodes(std::move(graph), settings.weights);
    // It saves a few percent, and gives a new shape more steps to plan and kernels to compile.
    if (settings.tier != Tier::kGeneric) graph = NarrowToSlices(std::move(graph));
    graph = ApplyPrecision(std::move(graph), settings.options.precision);
    const size_t attentions = CountAttentions(graph);
    graph = RecognizeAttention(std::move(graph), settings);
    if (CountAttentions(graph) > attentions) simplify_attention();
    if (Has<ir::ConvOp>(graph)) graph = SinkPermutes(graph);
    graph = FuseEpilogues(SinkTransposedRows(std::move(graph)), settings);
    graph = MergeSiblingProducts(std::move(graph));
  }
  if (settings.optimize) {
    graph = ArrangeNarrowWeights(std::move(graph), settings.weights, /*for_evaluator=*/false);
  }
  if (has_library || Has<ir::FftOp>(graph)) graph = ChooseRungs(graph, settings);
  if (settings.options.deterministic) graph = FixEvaluationOrder(std::move(graph));
  if (settings.tier != Tier::kGeneric) graph = SortScatteredRows(std::move(graph), settings.target);
  graph = ArrangeScans(Legalize(std::move(graph), settings.target), settings.target);
  return UnpackLate(SplitReductions(std::move(graph), settings.target));
}

}  // namespace kiln::passes
