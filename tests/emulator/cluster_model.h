#pragma once

// A host model of kernels/device/cluster.h. A store arrives at once, and a wait is a barrier, after
// which the counter must show just the bytes that were expected.

namespace kiln {

struct ArrivalsModel {
  uint32_t bytes, uses;
};

inline void InitArrivals(uint64_t* counter) { *counter = 0; }

inline void SyncCluster() { __syncthreads(); }

template <typename T>
inline T* PlaceIn(int rank, T* own) {
  const auto offset = reinterpret_cast<unsigned char*>(own) - EmulatedDynamicShared();
  return reinterpret_cast<T*>(emulator::machine->cluster_shared[rank] + offset);
}

inline void SendTo(int rank, const void* place, uint64_t* counter) {
  auto* const words = static_cast<uint32_t*>(const_cast<void*>(place));
  Store<4>(PlaceIn(rank, words), Load<4>(words));
  reinterpret_cast<ArrivalsModel*>(PlaceIn(rank, counter))->bytes += 16;
}

inline void AwaitArrivals(uint64_t* counter, int bytes, int parity) {
  __syncthreads();
  if (threadIdx.x != 0) return;
  ArrivalsModel& model = *reinterpret_cast<ArrivalsModel*>(counter);
  if (model.bytes != unsigned(bytes) || model.uses % 2 != unsigned(parity))
    emulator::machine->fail("a wait for a cluster's stores would end early or never", 0);
  model = {0, model.uses + 1};
}

}  // namespace kiln
