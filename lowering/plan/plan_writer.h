#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "kiln/plan/plan.pb.h"
#include "lowering/codegen/kernel.h"

namespace kiln {

// Fills in a plan's tables of buffers, kernels, weights and check sites as steps are added.
class PlanWriter {
 public:
  PlanWriter(const ir::Graph& graph, const fusion::Placement& placement)
      : graph_(graph), placement_(placement) {}

  plan::Plan& plan() { return plan_; }

  void SetOperand(plan::Operand& operand, const codegen::BufferRef& buffer);
  void SetOperand(plan::Operand& operand, const fusion::StridedView& view);
  int BufferOf(ir::NodeId node);
  // Keeps the value of `node` in the buffer of `host`. Comes before either is used.
  void Alias(ir::NodeId node, ir::NodeId host) { hosts_[node] = host; }
  void UseTable(ir::NodeId node, int64_t shares);
  int CheckSite(ir::NodeId node);

  // A step with these operands and no action yet.
  plan::Step& AddStep(const codegen::Operands& operands);
  // A step that launches the first candidate, with the others as its alternatives.
  plan::Step& AddLaunch(const codegen::KernelStep& kernels);
  void SetLaunch(plan::Step& step, const codegen::Kernel& kernel);

  plan::Plan Finish() &&;

 private:
  int BufferOf(const codegen::BufferRef& buffer);

  const ir::Graph& graph_;
  const fusion::Placement& placement_;
  plan::Plan plan_;
  absl::flat_hash_map<std::pair<ir::NodeId, int>, int> buffers_;
  absl::flat_hash_map<ir::NodeId, ir::NodeId> hosts_;
  absl::flat_hash_map<std::string, int> kernels_;
  absl::flat_hash_map<ir::NodeId, int> check_sites_;
  std::vector<ir::NodeId> weights_;
};

}  // namespace kiln
