#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph_files.h"
#include "kiln/plan/plan.pb.h"
#include "lowering/ir/graph.h"
#include "lowering/plan/options.h"
#include "lowering/plan/target.h"

namespace kiln {

struct PlanRequest {
  Target target;
  CompileOptions options;
  Tier tier = Tier::kLiteral;
  // Why a library turned down a Step::problem, or a whole rung by name; the next rung is used. Or
  // why a kernel of this name failed to compile; its template's simplest schedule is used.
  std::map<std::string, std::string> declined;
  // The Step::rival of each product that is to be generated, though a library would take it.
  std::set<std::string> generated;
  // False for a plan that itself prepares weights: each of its weight buffers is then a bare Weight
  // or Constant node.
  bool prepare_weights = true;
  // False stores every node, one kernel each. Fusion is tested against it.
  bool fuse = true;
  // Unless the graph asks, its last outputs are the next values of these inputs, or -1 for none. A
  // Scatter that gives one writes straight into its input, if nothing reads the old value later.
  std::vector<int> state_inputs;
  // How many requests' state each of those inputs holds. If not 0, see Buffer::table in plan.proto.
  int64_t shares = 0;
};

// Runs the passes, fuses, generates CUDA source and lays out memory. Needs no GPU. `weights` is
// read only to fold small constants, and may be null if the graph has none.
absl::StatusOr<plan::Plan> MakePlan(const ir::Graph& graph, const PlanRequest& request,
                                    const BlobReader* weights);

}  // namespace kiln
