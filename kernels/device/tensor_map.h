#pragma once

#include "kernels/device/arrivals.h"

// sm_90's tensor memory accelerator (TMA) copies a tile to shared memory at one thread's request,
// and tells an arrival counter when the bytes have come. TensorMap in plan.proto says which tile.
// The emulator supplies its own.

namespace kiln {

struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

}  // namespace kiln

#ifdef KILN_EMULATED
#include "tests/emulator/tensor_map_model.h"
#else

namespace kiln {

// True in one lane of a whole warp. The compiler then knows that the lane's values are uniform.
inline bool ElectOne() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

// Both are called by a whole warpgroup, and move registers between the block's warpgroups.
template <int Count>
inline void LowerRegistersTo() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
inline void RaiseRegistersTo() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

inline void PrefetchMap(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

#define KILN_COPY_TILE(rank, mode, coordinates, offsets, ...)                                    \
  if constexpr (Rank == rank) {                                                                  \
    asm volatile("cp.async.bulk.tensor." #rank "d.shared::cluster.global" mode                   \
                 ".mbarrier::complete_tx::bytes [%0], [%1, {" coordinates "}], [%2]" offsets ";" \
                 :                                                                               \
                 : "r"(SharedAddress(to)), "l"(&map), "r"(SharedAddress(counter)), __VA_ARGS__   \
                 : "memory");                                                                    \
  }
#define KILN_AT_2 "r"(at[0]), "r"(at[1])
#define KILN_AT_3 KILN_AT_2, "r"(at[2])
#define KILN_AT_4 KILN_AT_3, "r"(at[3])
#define KILN_AT_5 KILN_AT_4, "r"(at[4])
#define KILN_OFFSET(axis) "h"(static_cast<uint16_t>(offsets[axis]))

template <int Rank>
inline void CopyBox(void* to, uint64_t* counter, const TensorMap& map, const int (&at)[Rank]) {
  KILN_COPY_TILE(2, "", "%3, %4", "", KILN_AT_2)
  KILN_COPY_TILE(3, "", "%3, %4, %5", "", KILN_AT_3)
  KILN_COPY_TILE(4, "", "%3, %4, %5, %6", "", KILN_AT_4)
  KILN_COPY_TILE(5, "", "%3, %4, %5, %6, %7", "", KILN_AT_5)
}

// The first window is `at`, and `offsets` is a place within each window.
template <int Rank>
inline void CopyWindows(void* to, uint64_t* counter, const TensorMap& map, const int (&at)[Rank],
                        const int (&offsets)[Rank - 2]) {
  KILN_COPY_TILE(3, ".im2col", "%3, %4, %5", ", {%6}", KILN_AT_3, KILN_OFFSET(0))
  KILN_COPY_TILE(4, ".im2col", "%3, %4, %5, %6", ", {%7, %8}", KILN_AT_4, KILN_OFFSET(0),
                 KILN_OFFSET(1))
  KILN_COPY_TILE(5, ".im2col", "%3, %4, %5, %6, %7", ", {%8, %9, %10}", KILN_AT_5, KILN_OFFSET(0),
                 KILN_OFFSET(1), KILN_OFFSET(2))
}

}  // namespace kiln

#endif
