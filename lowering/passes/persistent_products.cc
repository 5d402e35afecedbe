#include "lowering/fusion/loop.h"
#include "lowering/ir/blocks.h"
#include "lowering/passes/analysis.h"
#include "lowering/passes/rungs.h"

namespace kiln::passes {
namespace {

// Whether the loop between these two nodes is likely to fit, with a cluster for each row.
bool FitsOnChip(const ir::Graph& graph, ir::NodeId block, ir::NodeId owner, const Target& target) {
  const ir::WhileOp& loop = *graph[owner].As<ir::WhileOp>();
  if (loop.conditional || loop.max_turns > fusion::kMostPersistentTurns) return false;
  int64_t rows = 0;
  int64_t terms = 0;
  for (ir::NodeId id = block + 1; id < owner; ++id) {
    const ir::Node& node = graph[id];
    const bool fuses = IsElementwise(node) ||
                       node.Is<ir::ViewOp, ir::ReshapeOp, ir::PadOp, ir::ConcatOp, ir::GatherOp,
                               ir::ReduceOp, ir::MatMulOp, ir::StateOp, ir::RowOp, ir::CheckOp>();
    if (!fuses || node.counted()) return false;
    if (!node.Is<ir::MatMulOp>() || node.element_count() == 0) continue;
    const int64_t columns = node.dims.back().bound;
    const int64_t depth = graph[node.inputs[0]].dims.back().bound;
    if (std::max(columns, depth) > fusion::kMostTermsInBlock) return false;
    rows = std::max(rows, node.element_count() / columns);
    terms += columns * depth;
  }
  for (int blocks = 1; blocks <= fusion::MostClusterBlocks(target.architecture); blocks *= 2) {
    if (terms <= blocks * fusion::kMostTermsInBlock)
      return rows <= fusion::ClustersAtOnce(target.multiprocessors, blocks);
  }
  return false;
}

}  // namespace

std::vector<bool> FindPersistent(const ir::Graph& graph, const Settings& settings) {
  std::vector<bool> persistent(graph.size());
  if (settings.tier == Tier::kGeneric || !Has<ir::WhileOp>(graph)) return persistent;
  const std::vector<ir::NodeId> owners = ir::FindOwners(graph);
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (!ir::OpensLoop(graph[id])) continue;
    std::fill(persistent.begin() + id, persistent.begin() + owners[id],
              FitsOnChip(graph, id, owners[id], settings.target));
    id = owners[id];
  }
  return persistent;
}

}  // namespace kiln::passes
