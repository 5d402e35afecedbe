#pragma once

#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "lowering/fusion/expression.h"
#include "lowering/fusion/placement.h"

namespace kiln::fusion {

// One element of a stored node. It exists only where `guard` holds: within its counted axes.
struct Element {
  ir::NodeId node = ir::kNoNode;
  Index flat;
  ExprId value = kNoExpr;
  ExprId guard = ExprPool::kTrue;
};

// How many values a node of positions can take, or 0 for any other node.
int64_t PositionCount(const ir::Graph& graph, const ir::Node& node);

// Turns elements of nodes into scalar expressions, by pushing their coordinates back through inline
// producers until they reach memory or an element that the same thread already holds.
class Expander {
 public:
  Expander(const ir::Graph& graph, const Placement& placement)
      : graph_(graph), placement_(placement) {}

  const ir::Graph& graph() const { return graph_; }
  const Placement& placement() const { return placement_; }
  ExprPool& exprs() { return exprs_; }
  IndexPool& indices() { return exprs_.indices(); }

  // Computes an element of a stored elementwise node from its inputs, and holds it. For a Check
  // that is its condition; for a Scatter, its base. A Row's `flat` becomes its place in the stack.
  Element Compute(ir::NodeId id, Index flat);
  // An element of any node, as a reader sees it.
  Element Read(ir::NodeId id, Index flat);
  // Says that the thread holds an element that the kernel's template worked out.
  Element Hold(ir::NodeId id, Index flat, ExprId value);
  // Forgets all that was held, for work that is spread over the threads in another way.
  void DropHeld() {
    held_.clear();
    expanded_.clear();
  }
  // Says that the block keeps the node's elements from `start` on. Loads then count from there.
  void KeepInShared(ir::NodeId id, Index start) { shared_starts_[id] = start; }
  // Gives the one element of a Scores node that the elementwise function of it can read.
  void HoldScore(ExprId value) { score_ = value; }
  // Says that only elements below this count are asked for, so they need no guard.
  void AssumeWithin(ir::NodeId count) { assumed_count_ = count; }
  // One of a Scatter's updates, with `flat` set to the place in the result that it goes to.
  Element Update(ir::NodeId scatter, Index update);

 private:
  ExprId Read(ir::NodeId id, const Coordinates& at, ExprId guard);
  ExprId Expand(ir::NodeId id, const Coordinates& at, ExprId guard);
  ExprId Load(ir::NodeId id, const Coordinates& at, ExprId guard);
  ExprId ExpandPad(const ir::Node& node, const Coordinates& at, ExprId guard);
  ExprId ExpandConcat(const ir::Node& node, const Coordinates& at, ExprId guard);
  ExprId ExpandGather(ir::NodeId id, const Coordinates& at, ExprId guard);
  ExprId ExpandSearch(ir::NodeId id, const Coordinates& at, ExprId guard);
  // A coordinate within `dim`, whatever `value` is. The address may not depend on it, so its check
  // is also added to `checks`.
  Index ValidIndex(ir::NodeId site, ir::IndexPolicy policy, ExprId value, ir::Dim dim, ExprId guard,
                   std::vector<ExprId>& checks);
  ExprId SizeOf(ir::Dim dim);
  ExprId WithinCounts(const ir::Node& node, const Coordinates& at);

  const ir::Graph& graph_;
  const Placement& placement_;
  ExprPool exprs_;
  ExprId score_ = kNoExpr;
  ir::NodeId assumed_count_ = ir::kNoNode;
  absl::flat_hash_map<ir::NodeId, Index> shared_starts_;
  absl::flat_hash_map<std::pair<ir::NodeId, Index>, ExprId> held_;
  absl::flat_hash_map<std::tuple<ir::NodeId, Coordinates, ExprId>, ExprId> expanded_;
};

}  // namespace kiln::fusion
