#include "server/runtime/cuda/loaded_plan.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/status.h"
#include "kernels/operand.h"
#include "lowering/ir/evaluator.h"
#include "server/runtime/cuda/trace.h"

namespace kiln::cuda {
namespace {

int64_t WorkspaceOffset(const plan::Plan& plan) {
  return RoundUp(std::max<int64_t>(plan.arena_bytes(), sizeof(Status)), kBufferAlignment);
}

}  // namespace

int64_t LoadedPlan::memory_bytes() const {
  int64_t workspace_bytes = 0;
  for (const OperationPtr& operation : operations) {
    workspace_bytes = std::max(workspace_bytes, operation->workspace_bytes());
  }
  return WorkspaceOffset(plan) + workspace_bytes;
}

LaunchContext LoadedPlan::ContextOn(const Lane& lane, std::byte* memory) const {
  return {.stream = lane.stream.get(),
          .cudnn = lane.cudnn.get(),
          .status = memory,
          .workspace = memory + WorkspaceOffset(plan)};
}

std::byte* LoadedPlan::Address(const plan::Operand& operand, const LaunchContext& context) const {
  const plan::Buffer& buffer = plan.buffers(operand.buffer());
  auto* const arena = static_cast<std::byte*>(context.status);
  return (buffer.has_weight() ? weights[buffer.weight()].get() : arena + buffer.arena_offset()) +
         operand.byte_offset();
}

std::vector<void*> LoadedPlan::Addresses(const plan::Step& step,
                                         const LaunchContext& context) const {
  std::vector<void*> addresses;
  addresses.reserve(step.reads_size() + step.writes_size());
  for (const plan::Operand& read : step.reads()) addresses.push_back(Address(read, context));
  for (const plan::Operand& write : step.writes()) addresses.push_back(Address(write, context));
  return addresses;
}

absl::Status LoadedPlan::EnqueueStep(int index, const LaunchContext& context) const {
  const plan::Step& step = plan.steps(index);
  const TraceRange range(step.summary().c_str());
  absl::Status status = operations[index]->Enqueue(Addresses(step, context), context);
  if (status.ok()) return status;
  return {status.code(),
          absl::StrCat("step ", index, " (", step.summary(), "): ", status.message())};
}

absl::Status LoadedPlan::Enqueue(const LaunchContext& context, bool follows_a_kernel) const {
  for (int index = 0; index < plan.steps_size(); ++index) {
    const bool overlaps = index > 0 || follows_a_kernel;
    KILN_RETURN_IF_ERROR(EnqueueStep(index, overlaps ? context : context.WithoutOverlap()));
  }
  return absl::OkStatus();
}

absl::Status LoadedPlan::ErrorFrom(const Status& status) const {
  if (status.site == 0) return absl::OkStatus();
  if (status.site < 0 || status.site > plan.check_sites_size()) {
    return absl::InternalError(absl::StrCat("a kernel reported the unknown check ", status.site));
  }
  const plan::CheckSite& site = plan.check_sites(status.site - 1);
  return site.is_index() ? ir::IndexError(status.index, status.size, site.text())
                         : absl::InvalidArgumentError(site.text());
}

}  // namespace kiln::cuda
