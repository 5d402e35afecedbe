#pragma once

#include "kernels/device/tensor_core.h"

// An arrival counter, sm_90's mbarrier, is a word of shared memory. It goes through phases, each of
// which ends when so many threads have arrived and the bytes that they announced have come. The
// emulator supplies its own.

#ifdef KILN_EMULATED
#include "tests/emulator/arrivals_model.h"
#else

namespace kiln {

// It can be used once a barrier has followed.
inline void InitArrivals(uint64_t* counter, int threads = 1) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(SharedAddress(counter)), "r"(threads)
               : "memory");
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

inline void Arrive(uint64_t* counter) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(SharedAddress(counter)) : "memory");
}

inline void ArriveAndAnnounce(uint64_t* counter, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :
               : "r"(SharedAddress(counter)), "r"(bytes)
               : "memory");
}

// Waits until the phase of this parity is over. The first is even, and the one before it is over.
inline void AwaitPhase(uint64_t* counter, int parity) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
      "@!done bra again; }"
      :
      : "r"(SharedAddress(counter)), "r"(parity)
      : "memory");
}

}  // namespace kiln

#endif
