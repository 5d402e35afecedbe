#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "absl/status/status.h"
#include "kernels/handles.h"
#include "kernels/pool.h"

namespace kiln::cuda {

struct Transfer {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  int64_t bytes = 0;
  bool bools = false;  // On the way to the device, each byte that is not 0 becomes 1.

  Transfer Part(int64_t start, int64_t most_bytes) const;
};

// Copies an upload's bytes to pinned memory.
void StageUpload(const Transfer& transfer, std::byte* pinned);

// Moves much data between pageable memory and the device. One thread's memcpy is several times
// slower than the bus, so several threads each keep two pinned buffers busy. Its streams are its
// own: the device memory must be idle, and each call waits for its copies. Thread-safe.
class CopyEngine {
 public:
  absl::Status Open();

  absl::Status Upload(std::span<const Transfer> transfers);
  absl::Status Download(std::span<const Transfer> transfers);

 private:
  struct Slot {
    PinnedBytes pinned;
    Event copied;
  };
  struct Channel {
    Stream stream;
    std::array<Slot, 2> slots;
  };
  // Gives a piece that no other thread has taken, or null.
  using NextPiece = std::function<const Transfer*()>;
  using Pump = absl::Status (*)(Channel&, const NextPiece&);

  static absl::Status PumpUp(Channel& channel, const NextPiece& next);
  static absl::Status PumpDown(Channel& channel, const NextPiece& next);
  absl::Status Run(std::span<const Transfer> transfers, Pump pump);

  Pool<Channel> channels_;
};

}  // namespace kiln::cuda
