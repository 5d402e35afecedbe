#pragma once

// The part of CUDA that generated kernels use, for the host compiler. Each module includes it once.

#include "tests/emulator/machine.h"

// NOLINTBEGIN: the names are CUDA's and the sanitizer's.

#define __global__ __attribute__((visibility("default")))
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// A module has no other thread-local data, so the emulator finds all of it and poisons it.
#define __shared__ thread_local

namespace kiln::emulator {

static const Machine* machine;

template <typename T>
T Shuffle(unsigned mask, T value, int source_lane) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8, "a shuffle moves 32 or 64 bits");
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  const Exchange all = machine->exchange(mask, bits);
  bits = (all.lanes >> source_lane & 1) != 0 ? all.values[source_lane] : ~0ULL;
  __builtin_memcpy(&value, &bits, sizeof(T));
  return value;
}

inline int Lane() { return static_cast<int>(machine->thread.x % kWarpSize); }

// Threads take turns, so a plain update is atomic.
template <typename T>
T Replace(T* address, T value) {
  const T old = *address;
  *address = value;
  return old;
}

template <typename Parameter>
void Call(void (*kernel)(Parameter), const Machine* on, const void* parameter, unsigned long size) {
  machine = on;
  if (size != sizeof(Parameter)) on->fail("the step does not fill the kernel's parameter", 0);
  Parameter aligned;
  __builtin_memcpy(&aligned, parameter, sizeof aligned);
  kernel(aligned);
}

template <typename Parameter>
constexpr unsigned long ParameterBytes(void (* /*kernel*/)(Parameter)) {
  return sizeof(Parameter);
}

// The start of what the compiler passes to each of its sanitizer's handlers.
struct SourceLocation {
  const char* file;
  int line;
};

}  // namespace kiln::emulator

#define KILN_EMULATED_ENTRY(kernel)                                                             \
  extern "C" __global__ void Enter_##kernel(const ::kiln::emulator::Machine* on, const void* p, \
                                            unsigned long size) {                               \
    ::kiln::emulator::Call(::kiln::kernel, on, p, size);                                        \
  }                                                                                             \
  extern "C" __global__ unsigned long Bytes_##kernel() {                                        \
    return ::kiln::emulator::ParameterBytes(::kiln::kernel);                                    \
  }

#define threadIdx (::kiln::emulator::machine->thread)
#define blockIdx (::kiln::emulator::machine->block)
#define blockDim (::kiln::emulator::machine->block_size)
#define gridDim (::kiln::emulator::machine->grid_size)

inline unsigned char* EmulatedDynamicShared() { return kiln::emulator::machine->dynamic_shared; }

inline void __syncthreads(int line = __builtin_LINE()) { kiln::emulator::machine->barrier(line); }
inline void __syncwarp(unsigned mask = ~0U) { kiln::emulator::machine->exchange(mask, 0); }
inline void __threadfence() {}

template <typename T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  const int first = kiln::emulator::Lane() & -width;
  return kiln::emulator::Shuffle(mask, value, first + (source & (width - 1)));
}
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  const int lane = kiln::emulator::Lane();
  const int source = lane ^ flip;
  return kiln::emulator::Shuffle(mask, value, source < (lane & -width) + width ? source : lane);
}
template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const int lane = kiln::emulator::Lane();
  const int source = lane - static_cast<int>(delta);
  return kiln::emulator::Shuffle(mask, value, source >= (lane & -width) ? source : lane);
}
template <typename T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const int lane = kiln::emulator::Lane();
  const int source = lane + static_cast<int>(delta);
  return kiln::emulator::Shuffle(mask, value, source < (lane & -width) + width ? source : lane);
}
inline unsigned __ballot_sync(unsigned mask, int predicate) {
  const kiln::emulator::Exchange all = kiln::emulator::machine->exchange(mask, predicate != 0);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= (all.values[lane] & 1U) << lane;
  return votes & all.lanes;
}
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return !__any_sync(mask, !predicate); }

inline float __fdividef(float a, float b) { return a / b; }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __clzll(long long x) { return x == 0 ? 64 : __builtin_clzll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ULL * a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}
template <typename T>
T __ldg(const T* address) {
  return *address;
}

// `decltype(T())` keeps the operand out of deduction, so that it converts as it does in CUDA.
template <typename T>
T atomicAdd(T* address, decltype(T()) value) {
  return kiln::emulator::Replace<T>(address, *address + value);
}
template <typename T>
T atomicMax(T* address, decltype(T()) value) {
  return kiln::emulator::Replace<T>(address, *address < value ? value : *address);
}
template <typename T>
T atomicMin(T* address, decltype(T()) value) {
  return kiln::emulator::Replace<T>(address, value < *address ? value : *address);
}
template <typename T>
T atomicOr(T* address, decltype(T()) value) {
  return kiln::emulator::Replace<T>(address, *address | value);
}
template <typename T>
T atomicExch(T* address, decltype(T()) value) {
  return kiln::emulator::Replace<T>(address, value);
}
template <typename T>
T atomicCAS(T* address, decltype(T()) expected, decltype(T()) value) {
  return kiln::emulator::Replace<T>(address, *address == expected ? value : *address);
}

// The loader allocates a thread's `__shared__` variables when it first uses one.
extern "C" __global__ char* TouchShared() {
  __shared__ char anchor;
  return &anchor;
}

// Modules are compiled with -fsanitize=alignment,bounds and report through these, not libubsan.
extern "C" void __ubsan_handle_type_mismatch_v1(void* where, void*) {
  kiln::emulator::machine->fail("misaligned access",
                                static_cast<kiln::emulator::SourceLocation*>(where)->line);
}
extern "C" void __ubsan_handle_out_of_bounds(void* where, void*) {
  kiln::emulator::machine->fail("array index out of bounds",
                                static_cast<kiln::emulator::SourceLocation*>(where)->line);
}

// NOLINTEND
