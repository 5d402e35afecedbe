#pragma once

#include "kernels/device/cluster.h"
#include "kernels/device/reduce.h"

// Parts of a kernel that runs all the turns of a loop, with its values in shared memory.

namespace kiln {

// Each value has three copies, which take turns. A turn reads this one and the one before, while
// another block of the cluster may be writing the next already.
struct LoopCopies {
  static constexpr int kCount = 3;

  void Advance() {
    before = now;
    now = now + 1 == kCount ? 0 : now + 1;
    if (now == 0) parity ^= 1;
  }

  int now = 0;
  int before = kCount - 1;
  int parity = 0;  // Of the number of times that `now` has been used.
};

// Each of Lanes neighbouring lanes has a part of the totals of the same Rows. Gives lane l the
// whole total of row l % Rows, in little more than a shuffle for each row.
template <typename How, int Lanes, typename T, int Rows>
inline T CombineRows(Pack<T, Rows> totals) {
#pragma unroll
  for (int half = Rows / 2; half > 0; half /= 2) {
    const bool upper = (threadIdx.x & half) != 0;
#pragma unroll
    for (int i = 0; i < half; ++i) {
      const T kept = upper ? totals.at[i + half] : totals.at[i];
      const T given = upper ? totals.at[i] : totals.at[i + half];
      totals.at[i] = How::Combine(kept, ShuffleXor(given, half));
    }
  }
  return CombineThreads<How, Rows, Lanes, 32>(totals.at[0]);
}

// Each block of the cluster has written a run of Bytes of `array`, and sends it to the others. The
// receiver spends a nanosecond on each store, however short, so these are whole vectors.
template <int Blocks, int Threads, int Bytes>
inline void SendOwnRun(int rank, const void* array, uint64_t* counter) {
  constexpr unsigned kVectors = Bytes / 16;
  const auto* const own = static_cast<const unsigned char*>(array) + rank * Bytes;
#pragma unroll
  for (unsigned first = 0; first < (Blocks - 1) * kVectors; first += Threads) {
    const unsigned i = first + threadIdx.x;
    if (i < (Blocks - 1) * kVectors)
      SendTo((rank + 1 + i / kVectors) % Blocks, own + i % kVectors * 16, counter);
  }
}

// The whole block waits for the others' runs.
inline void AwaitArrivals(uint64_t* counter, int bytes, int parity) {
  if (threadIdx.x == 0) ArriveAndAnnounce(counter, bytes);
  AwaitPhase(counter, parity);
}

}  // namespace kiln
