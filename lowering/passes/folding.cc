#include "lowering/passes/folding.h"

#include "lowering/ir/budget.h"
#include "lowering/ir/evaluator.h"
#include "lowering/passes/analysis.h"

namespace kiln::passes {

FoldedValues FoldConstants(const ir::Graph& graph, const BlobReader* weights,
                           const std::function<bool(ir::NodeId)>& wanted) {
  constexpr int64_t kMaxFoldedElements = int64_t{1} << 22;
  std::vector<bool> foldable = FindConstants(graph);
  std::vector<ir::NodeId> chosen;
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    // A view costs the evaluator nothing, however large it is.
    const bool cheap =
        node.Is<ir::ViewOp>() || (node.element_count() <= kMaxFoldedElements &&
                                  !node.Is<ir::MatMulOp, ir::ConvOp, ir::AttentionOp>());
    foldable[id] = foldable[id] && cheap &&
                   std::ranges::all_of(node.inputs, [&](ir::NodeId in) { return foldable[in]; });
    if (foldable[id] && wanted(id)) chosen.push_back(id);
  }
  FoldedValues values;
  if (chosen.empty()) return values;
  ir::Graph constants = ir::Extract(graph, chosen);
  constants.inputs.clear();
  ir::SpendFoldingWork(constants);
  // What fails a check is left alone, to fail when the request runs.
  const absl::StatusOr<ir::Evaluation> evaluation = Evaluate(constants, {}, weights);
  for (size_t i = 0; evaluation.ok() && i < chosen.size(); ++i)
    values[chosen[i]] = evaluation->outputs[i];
  return values;
}

}  // namespace kiln::passes
