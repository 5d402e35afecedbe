#include "server/runtime/cuda/mailbox.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <limits>

#include "kernels/cuda_status.h"
#include "kernels/host_copies.h"
#include "kernels/operand.h"

namespace kiln::cuda {
namespace {

constexpr int64_t kWordBytes = 16;
// A kernel that faults delivers nothing, so a wait also asks the driver, but seldom: that is slow.
constexpr std::chrono::microseconds kQueryPeriod(200);

int64_t StartOf(const plan::Plan& plan, const plan::Operand& operand) {
  return plan.buffers(operand.buffer()).arena_offset() + operand.byte_offset();
}

bool FetchesAllResults(const plan::Plan& plan) {
  return std::all_of(plan.outputs().begin(), plan.outputs().end() - plan.state_outputs(),
                     [&](const auto& output) {
                       const plan::Operand& tensor = output.tensor();
                       const int64_t bytes = ByteSize(TypeOf(tensor));
                       return bytes == 0 || (plan.buffers(tensor.buffer()).has_arena_offset() &&
                                             StartOf(plan, tensor) + bytes <= plan.fetch_bytes());
                     });
}

}  // namespace

MailRoute MailRoute::Of(const plan::Plan& plan) {
  MailRoute route;
  if (plan.fetch_bytes() <= Mailbox::kBytes && FetchesAllResults(plan)) {
    route.result_bytes = RoundUp(plan.fetch_bytes(), kWordBytes);
  }
  int64_t start = std::numeric_limits<int64_t>::max();
  int64_t end = 0;
  const auto cover = [&](int64_t offset, int64_t bytes) {
    if (bytes == 0) return;
    start = std::min(start, offset / kWordBytes * kWordBytes);
    end = std::max(end, RoundUp(offset + bytes, kWordBytes));
  };
  cover(plan.tables_offset(), plan.tables() * plan.shares() * 8);
  for (const plan::Operand& input : plan.inputs()) {
    if (!plan.buffers(input.buffer()).has_table())
      cover(StartOf(plan, input), ByteSize(TypeOf(input)));
  }
  if (end > 0 && end - start <= Mailbox::kBytes) {
    route.inputs_offset = start;
    route.input_bytes = end - start;
  }
  return route;
}

absl::Status Mailbox::Open() {
  KILN_ASSIGN_OR_RETURN(memory_, AllocatePinned(2 * kBytes + int64_t{sizeof(uint32_t)}));
  return absl::OkStatus();
}

absl::Status Mailbox::EnqueueCollection(const MailRoute& route,
                                        const LaunchContext& context) const {
  if (route.input_bytes == 0) return absl::OkStatus();
  auto* const arena = static_cast<std::byte*>(context.status);
  return KILN_CUDA_STATUS(
      CopyFromHost(arena + route.inputs_offset, inbox(), route.input_bytes, context.stream));
}

absl::Status Mailbox::EnqueueDelivery(const MailRoute& route, const LaunchContext& context) const {
  if (route.result_bytes == 0) return absl::OkStatus();
  return KILN_CUDA_STATUS(CopyToHost(memory_.get() + kBytes, context.status, route.result_bytes,
                                     delivered(), context.overlap, context.stream));
}

void Mailbox::ExpectDelivery() { std::atomic_ref(*delivered()).store(0); }

absl::Status Mailbox::AwaitDelivery(cudaStream_t stream) const {
  using Clock = std::chrono::steady_clock;
  const std::atomic_ref flag(*delivered());
  for (auto next_query = Clock::now() + kQueryPeriod; flag.load() == 0;) {
    if (Clock::now() < next_query) continue;
    if (const cudaError_t state = cudaStreamQuery(stream); state != cudaErrorNotReady) {
      KILN_RETURN_IF_CUDA_ERROR(state);
      if (flag.load() == 0) return absl::InternalError("a run ended without its results");
    }
    next_query = Clock::now() + kQueryPeriod;
  }
  return absl::OkStatus();
}

}  // namespace kiln::cuda
