#include "lowering/plan/plan_writer.h"

#include <algorithm>

#include "core/limit_checks.h"
#include "lowering/ir/budget.h"
#include "lowering/ir/evaluator.h"
#include "lowering/ir/rewriter.h"
#include "lowering/ir/serialize.h"
#include "lowering/plan/memory.h"

namespace kiln {

int PlanWriter::BufferOf(ir::NodeId node) {
  return BufferOf({node, 0, {graph_[node].dtype, graph_[node].bounds()}});
}

int PlanWriter::BufferOf(const codegen::BufferRef& buffer) {
  if (const auto host = hosts_.find(buffer.node); host != hosts_.end() && buffer.part == 0) {
    return BufferOf(host->second);
  }
  const auto [found, added] =
      buffers_.try_emplace({buffer.node, buffer.part}, plan_.buffers_size());
  if (added) {
    ir::Enforce(CheckTensorSize(buffer.type));
    plan::Buffer& entry = *plan_.add_buffers();
    entry.set_bytes(ByteSize(buffer.type));
    if (buffer.part == 0 && placement_[buffer.node] == fusion::Place::kWeight) {
      entry.set_weight(static_cast<int>(weights_.size()));
      weights_.push_back(buffer.node);
    }
  }
  return found->second;
}

void PlanWriter::UseTable(ir::NodeId node, int64_t shares) {
  const int buffer = BufferOf(node);
  plan_.mutable_buffers(buffer)->set_table(plan_.tables());
  plan_.set_tables(plan_.tables() + 1);
  plan_.set_shares(shares);
}

void PlanWriter::SetOperand(plan::Operand& operand, const codegen::BufferRef& buffer) {
  const Shape strides = RowMajorStrides(buffer.type.shape);
  operand.set_buffer(BufferOf(buffer));
  operand.set_dtype(static_cast<int>(buffer.type.dtype));
  operand.mutable_shape()->Assign(buffer.type.shape.begin(), buffer.type.shape.end());
  operand.mutable_strides()->Assign(strides.begin(), strides.end());
}

void PlanWriter::SetOperand(plan::Operand& operand, const fusion::StridedView& view) {
  const DType dtype = graph_[view.base].dtype;
  operand.set_buffer(BufferOf(view.base));
  operand.set_byte_offset(view.offset * ByteSize(dtype));
  operand.set_dtype(static_cast<int>(dtype));
  operand.mutable_shape()->Assign(view.shape.begin(), view.shape.end());
  // No element depends on the stride of an axis of size 1, but libraries check it all the same.
  Shape strides = view.strides;
  int64_t inner_extent = 1;
  for (size_t axis = strides.size(); axis-- > 0;) {
    if (view.shape[axis] == 1) strides[axis] = inner_extent;
    inner_extent = std::max(inner_extent, strides[axis] * view.shape[axis]);
  }
  operand.mutable_strides()->Assign(strides.begin(), strides.end());
}

int PlanWriter::CheckSite(ir::NodeId node) {
  const auto [found, added] = check_sites_.try_emplace(node, plan_.check_sites_size() + 1);
  if (added) {
    const auto* check = graph_[node].As<ir::CheckOp>();
    plan::CheckSite& site = *plan_.add_check_sites();
    site.set_is_index(check == nullptr);
    const std::string where = DescribeOrigin(graph_, graph_[node]);
    site.set_text(check == nullptr ? where
                                   : std::string(ir::CheckError(check->message, where).message()));
  }
  return found->second;
}

plan::Step& PlanWriter::AddStep(const codegen::Operands& operands) {
  ir::CheckCompileTime();
  plan::Step& step = *plan_.add_steps();
  for (const codegen::BufferRef& read : operands.reads) SetOperand(*step.add_reads(), read);
  for (const codegen::BufferRef& write : operands.writes) SetOperand(*step.add_writes(), write);
  return step;
}

plan::Step& PlanWriter::AddLaunch(const codegen::KernelStep& kernels) {
  plan::Step& step = AddStep(kernels.operands);
  step.set_summary(kernels.form);
  // Timing runs a candidate many times, which would change what an update in place reads.
  const bool in_place = std::ranges::any_of(step.writes(), [&](const plan::Operand& write) {
    return std::ranges::count(step.reads(), write.buffer(), &plan::Operand::buffer) != 0;
  });
  for (const codegen::Kernel& kernel : kernels.candidates) {
    SetLaunch(step.has_launch() ? *step.add_alternatives() : step, kernel);
    if (in_place) break;
  }
  return step;
}

void PlanWriter::SetLaunch(plan::Step& step, const codegen::Kernel& kernel) {
  const auto [found, added] = kernels_.try_emplace(kernel.name, plan_.kernels_size());
  if (added) {
    plan::Kernel& entry = *plan_.add_kernels();
    entry.set_name(kernel.name);
    entry.set_source(kernel.source);
    for (const std::string& header : kernel.headers) entry.add_headers(header);
  }
  plan::Launch& launch = *step.mutable_launch();
  launch.set_kernel(found->second);
  launch.set_blocks(kernel.blocks);
  launch.set_threads(kernel.threads);
  launch.set_shared_bytes(kernel.shared_bytes);
  launch.set_cluster_blocks(kernel.cluster_blocks);
  launch.mutable_words()->Assign(kernel.words.begin(), kernel.words.end());
  launch.mutable_maps()->Assign(kernel.maps.begin(), kernel.maps.end());
}

plan::Plan PlanWriter::Finish() && {
  ir::Graph weights = ir::Extract(graph_, weights_);
  weights.inputs.clear();
  const std::vector<Digest> fingerprints = ir::Fingerprints(weights);
  for (const ir::NodeId output : weights.outputs) plan_.add_weight_keys(fingerprints[output].Hex());
  plan_.set_weight_graph(ir::Serialize(weights));
  LayOutArena(plan_);
  return std::move(plan_);
}

}  // namespace kiln
