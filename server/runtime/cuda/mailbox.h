#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "kernels/handles.h"
#include "kernels/operation.h"
#include "kiln/plan/plan.pb.h"

namespace kiln::cuda {

// The parts of a plan's arena that go through a Mailbox. A size of 0 means none.
struct MailRoute {
  static MailRoute Of(const plan::Plan& plan);

  int64_t inputs_offset = 0;
  int64_t input_bytes = 0;   // All the inputs, and what lies between them.
  int64_t result_bytes = 0;  // From the arena's start: the Status, the counts and all the outputs.
};

// Pinned memory that kernels read small inputs from and write small results to. They are part of
// the request's CUDA graph, where copies would each be a call of their own and a hand-over between
// the GPU's engines. For one thread.
class Mailbox {
 public:
  // Each way. Past it, the copy engines are quicker.
  static constexpr int64_t kBytes = int64_t{64} << 10;

  absl::Status Open();

  std::byte* inbox() const { return memory_.get(); }
  const std::byte* outbox() const { return memory_.get() + kBytes; }

  // These go before and after the plan's steps, and can be captured.
  absl::Status EnqueueCollection(const MailRoute& route, const LaunchContext& context) const;
  absl::Status EnqueueDelivery(const MailRoute& route, const LaunchContext& context) const;

  // Comes before the launch of a delivery.
  void ExpectDelivery();
  // Afterwards no kernel on the stream touches memory again, though the last may not have ended.
  absl::Status AwaitDelivery(cudaStream_t stream) const;

 private:
  uint32_t* delivered() const { return reinterpret_cast<uint32_t*>(memory_.get() + 2 * kBytes); }

  PinnedBytes memory_;
};

}  // namespace kiln::cuda
