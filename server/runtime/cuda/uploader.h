#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "server/runtime/cuda/gpu.h"

namespace kiln::cuda {

// Sends one request's inputs to a lane's arena, each by the quickest way for its size and memory.
class Uploader {
 public:
  Uploader(Gpu& gpu, Lane& lane, const MailRoute& route) : gpu_(gpu), lane_(lane), route_(route) {}

  absl::Status Send(const Transfer& transfer);
  // Afterwards all have arrived or are on their way, in stream order.
  absl::Status Finish();

 private:
  absl::Status Stage(const Transfer& transfer);
  absl::Status StartCopy(const Transfer& from_pinned) const;

  Gpu& gpu_;
  Lane& lane_;
  const MailRoute& route_;
  int64_t staged_bytes_ = 0;
  Transfer unsent_;  // The end of what is staged. A batch's rows gather in it.
  std::vector<Transfer> large_;
};

}  // namespace kiln::cuda
