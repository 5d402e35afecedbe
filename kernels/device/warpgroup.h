#pragma once

#include "kernels/device/tensor_core.h"

// The products of sm_90a, which four warps issue together. They read both factors from shared
// memory, and run while the threads go on. The emulator supplies its own.

namespace kiln {

// The hardware takes a row's number from its address, so tiles start on a whole group of 8 rows.
inline unsigned char* AlignedShared() {
  unsigned char* const start = DynamicShared<unsigned char>();
  return start + (0 - SharedAddress(start)) % 1024;
}

// Describes a tile's rows of 128 bytes, in groups of 8 that are so far apart. Chunk c of row r lies
// at place c ^ r % 8.
inline uint64_t DescribeRows(const void* first, uint64_t group_bytes = 1024) {
  constexpr uint64_t kSwizzled128 = uint64_t{1} << 62;
  return (SharedAddress(first) & 0x3ffff) / 16 | uint64_t{1} << 16 | group_bytes / 16 << 32 |
         kSwizzled128;
}

}  // namespace kiln

#ifdef KILN_EMULATED
#include "tests/emulator/warpgroup_model.h"
#else

namespace kiln {

// Lets the products see what this thread has put in shared memory, once a barrier has followed.
inline void ShowToProducts() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
inline void BeginProducts() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void CommitProducts() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
// Waits for all groups of products but the latest `Pending`.
template <int Pending>
inline void WaitForProducts() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}
// Keeps the compiler from moving the use of a sum across those calls.
inline void Pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
inline void Pin(int32_t& sum) { asm volatile("" : "+r"(sum)::"memory"); }
inline void Pin(uint32_t& factor) { asm volatile("" : "+r"(factor)::"memory"); }

// Each width's sums as the instruction names them, and the operands that come after those.
#define KILN_NAMES_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define KILN_NAMES_48 KILN_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define KILN_NAMES_64 KILN_NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define KILN_NAMES_96 \
  KILN_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define KILN_NAMES_128 \
  KILN_NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define KILN_NAMES_144 KILN_NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define KILN_FOR_WIDTHS(X)                   \
  X(32, "%16", "%17", "%18, %19, %20, %21")  \
  X(48, "%24", "%25", "%26, %27, %28, %29")  \
  X(64, "%32", "%33", "%34, %35, %36, %37")  \
  X(96, "%48", "%49", "%50, %51, %52, %53")  \
  X(128, "%64", "%65", "%66, %67, %68, %69") \
  X(144, "%72", "%73", "%74, %75, %76, %77")

#define KILN_SUMS_8(as, i) as(sum[i][0]), as(sum[i][1]), as(sum[i][2]), as(sum[i][3])
#define KILN_SUMS_16(as, i) KILN_SUMS_8(as, i), KILN_SUMS_8(as, i + 1)
#define KILN_SUMS_32(as) KILN_SUMS_16(as, 0), KILN_SUMS_16(as, 2)
#define KILN_SUMS_48(as) KILN_SUMS_32(as), KILN_SUMS_16(as, 4)
#define KILN_SUMS_64(as) KILN_SUMS_48(as), KILN_SUMS_16(as, 6)
#define KILN_SUMS_96(as) KILN_SUMS_64(as), KILN_SUMS_16(as, 8), KILN_SUMS_16(as, 10)
#define KILN_SUMS_128(as) KILN_SUMS_96(as), KILN_SUMS_16(as, 12), KILN_SUMS_16(as, 14)
#define KILN_SUMS_144(as) KILN_SUMS_128(as), KILN_SUMS_16(as, 16)

// Starts sum[64, Columns] += a[64, k] * b[Columns, k], where k takes 32 bytes. Each warp holds 16
// of the rows, as MultiplyAdd() would.
template <typename T, int Columns, typename Sum>
inline void StartProduct(Sum (&sum)[Columns / 8][4], uint64_t a, uint64_t b) {
#define KILN_WGMMA(width, types, factors, signs_and_transposes, as)                     \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #width types " {" KILN_NAMES_##width \
               "}, " factors ", 1" signs_and_transposes ";"                             \
               : KILN_SUMS_##width(as)                                                  \
               : "l"(a), "l"(b))
#define KILN_CASE(width, first, second, unused)                                      \
  if constexpr (Columns == width && kSameType<T, Half>) {                            \
    KILN_WGMMA(width, "k16.f32.f16.f16", first ", " second, ", 1, 1, 0, 0", "+f");   \
  } else if constexpr (Columns == width && kSameType<T, BFloat16>) {                 \
    KILN_WGMMA(width, "k16.f32.bf16.bf16", first ", " second, ", 1, 1, 0, 0", "+f"); \
  } else if constexpr (Columns == width && kSameType<T, int8_t>) {                   \
    KILN_WGMMA(width, "k32.s32.s8.s8", first ", " second, "", "+r");                 \
  } else if constexpr (Columns == width && kSameType<T, Float8E4M3>) {               \
    KILN_WGMMA(width, "k32.f32.e4m3.e4m3", first ", " second, ", 1, 1", "+f");       \
  } else if constexpr (Columns == width) {                                           \
    KILN_WGMMA(width, "k8.f32.tf32.tf32", first ", " second, ", 1, 1", "+f");        \
  }
  KILN_FOR_WIDTHS(KILN_CASE)
#undef KILN_CASE
#undef KILN_WGMMA
}

// The same for TF32, with `a` in registers as MultiplyAdd() takes it. Unless it `adds`, it starts
// from zero.
template <int Columns>
inline void StartHeldProduct(float (&sum)[Columns / 8][4], const uint32_t (&a)[4], uint64_t b,
                             int adds) {
#define KILN_CASE(width, first, second, held)                                                      \
  if constexpr (Columns == width) {                                                                \
    asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " second                                    \
                 ", 0;"                                                                            \
                 "wgmma.mma_async.sync.aligned.m64n" #width                                        \
                 "k8.f32.tf32.tf32 {" KILN_NAMES_##width "}, {" held "}, " first ", adds, 1, 1; }" \
                 : KILN_SUMS_##width("+f")                                                         \
                 : "l"(b), "r"(adds), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                 \
  }
  KILN_FOR_WIDTHS(KILN_CASE)
#undef KILN_CASE
}

// Starts sum[64, 64] += a[64, 16] * b[16, 64] for 16-bit floats, with `a` in registers. Here each
// row of `b` is one step of the depth.
template <typename T>
inline void StartProductDownRows(float (*sum)[4], const uint32_t (&a)[4], uint64_t b) {
#define KILN_WGMMA(types)                                                             \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." types " {" KILN_NAMES_64 \
               "}, {%33, %34, %35, %36}, %32, 1, 1, 1, 1;"                            \
               : KILN_SUMS_64("+f")                                                   \
               : "l"(b), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))
  if constexpr (kSameType<T, Half>) {
    KILN_WGMMA("f16.f16");
  } else {
    KILN_WGMMA("bf16.bf16");
  }
#undef KILN_WGMMA
}

}  // namespace kiln

#endif
