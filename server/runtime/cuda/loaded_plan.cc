#include "server/runtime/cuda/loaded_plan.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "kernels/operand.h"
#include "lowering/ir/evaluator.h"
#include "server/runtime/cuda/trace.h"

namespace kiln::cuda {
namespace {

int64_t ControlOffset(const plan::Plan& plan) {
  return RoundUp(std::max<int64_t>(plan.arena_bytes(), sizeof(Status)), kBufferAlignment);
}

}  // namespace

int64_t LoadedPlan::state_bytes() const {
  return ControlOffset(plan) + RoundUp(control.memory_bytes(), kBufferAlignment);
}

std::array<int64_t, kMaxStreams + 1> LoadedPlan::WorkspaceOffsets() const {
  std::array<int64_t, kMaxStreams + 1> offsets = {};
  for (int i = 0; i < std::ssize(operations); ++i) {
    const int64_t needed = operations[i]->workspace_bytes();
    if (needed == 0) continue;  // Each request comes here, and most steps need none.
    int64_t& bytes = offsets[plan.steps(i).stream() + 1];
    bytes = std::max(bytes, RoundUp(needed, kBufferAlignment));
  }
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  return offsets;
}

LaunchContext LoadedPlan::ContextOn(const Lane& lane, std::byte* memory) const {
  return {.stream = lane.stream.get(),
          .cudnn = lane.cudnn.get(),
          .status = memory,
          .workspace = memory + state_bytes()};
}

std::byte* LoadedPlan::ControlMemory(const LaunchContext& context) const {
  return static_cast<std::byte*>(context.status) + ControlOffset(plan);
}

std::byte* LoadedPlan::Address(const plan::Operand& operand, const LaunchContext& context,
                               std::span<const Moved> moved) const {
  const auto found = std::ranges::find(moved, operand.buffer(), &Moved::buffer);
  if (found != moved.end()) return found->address + operand.byte_offset();
  const plan::Buffer& buffer = plan.buffers(operand.buffer());
  auto* const arena = static_cast<std::byte*>(context.status);
  if (buffer.has_table()) return arena + plan.tables_offset() + buffer.table() * plan.shares() * 8;
  return (buffer.has_weight() ? weights[buffer.weight()].get() : arena + buffer.arena_offset()) +
         operand.byte_offset();
}

std::vector<void*> LoadedPlan::Addresses(const plan::Step& step, const LaunchContext& context,
                                         std::span<const Moved> moved) const {
  std::vector<void*> addresses;
  addresses.reserve(step.reads_size() + step.writes_size());
  for (const auto* operands : {&step.reads(), &step.writes()}) {
    for (const plan::Operand& operand : *operands)
      addresses.push_back(Address(operand, context, moved));
  }
  return addresses;
}

absl::Status LoadedPlan::EnqueueStep(int index, const LaunchContext& context,
                                     std::span<const Moved> moved) const {
  const plan::Step& step = plan.steps(index);
  const TraceRange range(step.summary().c_str());
  absl::Status status = operations[index]->Enqueue(Addresses(step, context, moved), context);
  if (status.ok()) return status;
  return {status.code(),
          absl::StrCat("step ", index, " (", step.summary(), "): ", status.message())};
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
