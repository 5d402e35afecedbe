#pragma once

#include "kernels/device/arrivals.h"

// From sm_90 on, the blocks of a cluster can write to each other's shared memory. An arrival
// counter tells a block when the bytes have come. The emulator supplies its own.

#ifdef KILN_EMULATED
#include "tests/emulator/cluster_model.h"
#else

namespace kiln {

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

}  // namespace kiln

#endif
