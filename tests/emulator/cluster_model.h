#pragma once

// A host model of kernels/device/cluster.h. A store arrives at once.

namespace kiln {

inline void SyncCluster() { __syncthreads(); }

template <typename T>
inline T* PlaceIn(int rank, T* own) {
  const auto offset = reinterpret_cast<unsigned char*>(own) - EmulatedDynamicShared();
  return reinterpret_cast<T*>(emulator::machine->cluster_shared[rank] + offset);
}

inline void SendTo(int rank, const void* place, uint64_t* counter) {
  auto* const words = static_cast<uint32_t*>(const_cast<void*>(place));
  Store<4>(PlaceIn(rank, words), Load<4>(words));
  ArrivalsModel::At(PlaceIn(rank, counter)).Count(0, -16);
}

}  // namespace kiln
