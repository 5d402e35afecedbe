#pragma once

#include "kernels/device/tensor_core.h"

// From sm_90 on, the blocks of a cluster can write to each other's shared memory. An arrival
// counter is a word of shared memory that tells its block when so many bytes have come. The
// emulator supplies its own.

#ifdef KILN_EMULATED
#include "tests/emulator/cluster_model.h"
#else

namespace kiln {

// It can be used once SyncCluster() has followed.
inline void InitArrivals(uint64_t* counter) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(SharedAddress(counter)) : "memory");
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

inline void SyncCluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Where block number `rank` of the cluster has what this block has at `own`.
inline unsigned AddressIn(int rank, const void* own) {
  unsigned address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(SharedAddress(own)), "r"(rank));
  return address;
}

// Starts a copy of 16 bytes to the same place in that block. Unlike a plain store and a barrier, it
// needs no fence, which would also wait for this thread's stores to device memory.
inline void SendTo(int rank, const void* place, uint64_t* counter) {
  const Pack<uint32_t, 4> words = Load<4>(static_cast<const uint32_t*>(place));
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, "
      "[%1];"
      :
      : "r"(AddressIn(rank, place)), "r"(AddressIn(rank, counter)), "r"(words.at[0]),
        "r"(words.at[1]), "r"(words.at[2]), "r"(words.at[3])
      : "memory");
}

// The whole block calls it. `parity` is that of the number of times that the counter has been used.
inline void AwaitArrivals(uint64_t* counter, int bytes, int parity) {
  const unsigned address = SharedAddress(counter);
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  for (uint32_t done = 0; done == 0;) {
    asm volatile(
        "{ .reg .pred done; mbarrier.try_wait.parity.shared::cta.b64 done, [%1], %2;"
        "selp.b32 %0, 1, 0, done; }"
        : "=r"(done)
        : "r"(address), "r"(parity)
        : "memory");
  }
}

}  // namespace kiln

#endif
