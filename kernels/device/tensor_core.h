#pragma once

#include "kernels/device/kernel.h"

// The warp-wide instructions of sm_80 that products and attention use. In their fragments, lane l
// holds parts of rows l / 4 and l / 4 + 8, at columns given by l % 4. The emulator supplies its
// own.

#ifdef KILN_EMULATED
#include "tests/emulator/tensor_core_model.h"
#else

namespace kiln {

inline unsigned SharedAddress(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// Starts a copy of 16 bytes to shared memory, or of zeros if not `valid`.
inline void CopyAsync(void* to, const void* from, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(SharedAddress(to)), "l"(from),
               "r"(valid ? 16 : 0)
               : "memory");
}
inline void CommitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits for all of this thread's groups of copies but the latest `Pending`.
template <int Pending>
inline void WaitForCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// Four 8x8 matrices of 16-bit elements. Lane l gives the address of row l % 8 of matrix l / 8.
template <bool Transposed>
inline void LoadMatrices(uint32_t (&to)[4], const void* row) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(SharedAddress(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(SharedAddress(row))
                 : "memory");
  }
}

// sum[16, 8] += a[16, k] * b[k, 8], where k takes 32 bytes. Float8 needs sm_89.
template <typename T, typename Sum>
inline void MultiplyAdd(Sum (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define KILN_MMA(shape_and_types, as)                                    \
  asm("mma.sync.aligned." shape_and_types                                \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : as(sum[0]), as(sum[1]), as(sum[2]), as(sum[3])                   \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kSameType<T, Half>) {
    KILN_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  } else if constexpr (kSameType<T, BFloat16>) {
    KILN_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  } else if constexpr (kSameType<T, int8_t>) {
    KILN_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
  } else if constexpr (kSameType<T, Float8E4M3>) {
    KILN_MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
  } else {
    KILN_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  }
#undef KILN_MMA
}

template <typename T>
inline uint32_t NarrowPair(float low, float high) {
  uint32_t pair;
  if constexpr (kSameType<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// a * b + c, in each half.
template <typename T>
inline uint32_t MultiplyAddPair(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t pair;
  if constexpr (kSameType<T, Half>) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  }
  return pair;
}

// (x & mask) | bits. Given two literals, the compiler would take two instructions for it.
inline uint32_t MaskAndSet(uint32_t x, uint32_t mask, uint32_t bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(x) : "r"(mask), "r"(bits));
  return x;
}

inline float RoundToTf32(float x) {
  uint32_t bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return BitCast<float>(bits & 0xffffe000);
}

}  // namespace kiln

#endif
