#pragma once

// What every generated kernel needs. The headers in this folder are compiled by NVRTC, and by the
// host compiler for the emulator in the tests, so they use no standard or CUDA header.

#include "core/numerics.h"
#include "kernels/device/abi.h"
#include "lowering/ir/scalar_functions.h"

namespace kiln {

inline constexpr unsigned kWholeWarp = 0xffffffffU;

// Programmatic dependent launch: a kernel starts while the one before it still runs, and may do
// anything but touch the arena until this returns. The next kernel may then start in its turn.
inline void WaitForEarlierKernels() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

template <typename T>
inline T* DynamicShared() {
#ifdef KILN_EMULATED
  return reinterpret_cast<T*>(EmulatedDynamicShared());
#else
  extern __shared__ __align__(128) unsigned char dynamic_shared[];
  return reinterpret_cast<T*>(dynamic_shared);
#endif
}

template <typename T>
inline T Min(T a, T b) {
  return b < a ? b : a;
}

// Neighbouring elements that move in one access.
template <typename T, int Count>
struct alignas(sizeof(T) * Count) Pack {
  T at[Count];
};

// Packs of narrow elements are moved as 32-bit words, or the compiler would split the access.
template <typename T, int Count, bool Narrow = (sizeof(T) < 4 && sizeof(T) * Count >= 4)>
struct Transfer {
  using Type = Pack<T, Count>;
};
template <typename T, int Count>
struct Transfer<T, Count, true> {
  using Type = Pack<uint32_t, sizeof(T) * Count / 4>;
};

template <int Count, typename T>
inline Pack<T, Count> Load(const T* address, bool guard = true) {
  using Words = typename Transfer<T, Count>::Type;
  Words words{};
  if (guard) words = *reinterpret_cast<const Words*>(address);
  return BitCast<Pack<T, Count>>(words);
}

template <int Count, typename T>
inline void Store(T* address, const Pack<T, Count>& values) {
  using Words = typename Transfer<T, Count>::Type;
  *reinterpret_cast<Words*>(address) = BitCast<Words>(values);
}

// Points into a tensor whose parts of Size elements lie apart, each where `table` says.
template <typename T, int64_t Size>
struct SharesPointer {
  SharesPointer operator+(int64_t more) const { return {table, offset + more}; }
  T* Resolve() const { return table[uint64_t(offset) / Size] + uint64_t(offset) % Size; }

  T* const* table;
  int64_t offset = 0;
};

template <int Count, typename T, int64_t Size>
inline Pack<T, Count> Load(SharesPointer<const T, Size> address, bool guard = true) {
  return Load<Count>(guard ? address.Resolve() : nullptr, guard);
}

template <int Count, typename T, int64_t Size>
inline void Store(SharesPointer<T, Size> address, const Pack<T, Count>& values) {
  Store<Count>(address.Resolve(), values);
}

// The register value of an element that is given by its bits.
template <typename T>
inline auto FromBits(uint64_t bits) {
  return Widen(BitCast<Pack<T, 8 / sizeof(T)>>(bits).at[0]);
}

// A conversion has an eighth of an addition's rate, which is too slow to unpack weights.
inline float ByteToFloat(int byte) { return BitCast<float>(0x4b400000 + byte) - 0x1.8p23F; }

// x / divisor for a literal from 1 to 2^60, by a product and its correction. It rounds as a
// division does, unless x is tiny, but has no branch that would keep a thread's elements from
// overlapping.
inline float DivideByLiteral(float x, float divisor) {
  const float rough = x * (1 / divisor);
  const float rest = fmaf(-rough, divisor, x);
  return fabsf(rest) > 0 ? fmaf(rest, 1 / divisor, rough) : rough;
}

// Within 2 ulp, like exp2f, but tiny results are flushed to zero.
inline float FlushedExp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return scalar::Exp2(x);
#endif
}

// As accurate as the formula with erf, in half of the instructions. The polynomial is a minimax
// fit to the logarithm of the normal distribution's tail, within 1e-8 of that tail, and it falls
// without end.
inline float QuickGelu(float x) {
  const float size = fabsf(x);
  float exponent = fmaf(-2.83489112e-6F, size, 3.9377439e-5F);
  exponent = fmaf(exponent, size, -1.86179095e-4F);
  exponent = fmaf(exponent, size, -1.36938979e-4F);
  exponent = fmaf(exponent, size, 7.06342328e-3F);
  exponent = fmaf(exponent, size, -5.24961799e-2F);
  exponent = fmaf(exponent, size, -0.45920819F);
  exponent = fmaf(exponent, size, -1.15110517F);
  exponent = fmaf(exponent, size, -1.0F);
  const float tail = FlushedExp2(exponent);
  return x * (x > 0 ? 1 - tail : tail);
}

// (1 + tanh(u)) / 2 is the sigmoid of 2u, which has no branch.
inline float QuickGeluTanh(float x) {
  constexpr float kLinear = -2 * 0.79788456080286535588 * 1.44269504088896340736;
  constexpr float kCubic = 0.044715 * kLinear;
  return __fdividef(x, 1 + FlushedExp2(x * fmaf(x * x, kCubic, kLinear)));
}

// Division of a number below 2^31 by one that is known only at launch. The host packs the
// multiplier and the shift into one word.
inline int Divide(int dividend, uint64_t packed) {
  const auto n = static_cast<unsigned>(dividend);
  return static_cast<int>((__umulhi(n, static_cast<unsigned>(packed)) + n) >> (packed >> 32));
}

inline void Fail(Status* status, int site, int64_t index = 0, int64_t size = 0) {
  // The plain read keeps a million failing threads from queueing on one atomic.
  if (*static_cast<volatile int*>(&status->site) != 0 || atomicCAS(&status->site, 0, site) != 0) {
    return;
  }
  status->index = index;
  status->size = size;
}

template <bool Wraps>
inline int64_t CheckIndex(bool guard, int64_t index, int64_t size, Status* status, int site) {
  const int64_t place = Wraps && index < 0 ? index + size : index;
  const bool valid = static_cast<uint64_t>(place) < static_cast<uint64_t>(size);
  if (guard && !valid) Fail(status, site, index, size);
  return valid ? place : 0;
}

// A shuffle of any type.
template <typename T>
inline T ShuffleXor(T value, int mask) {
  if constexpr (sizeof(T) < 4) {
    return static_cast<T>(__shfl_xor_sync(kWholeWarp, static_cast<int>(value), mask));
  } else {
    auto words = BitCast<Pack<uint32_t, sizeof(T) / 4>>(value);
#pragma unroll
    for (uint32_t& word : words.at) word = __shfl_xor_sync(kWholeWarp, word, mask);
    return BitCast<T>(words);
  }
}

}  // namespace kiln
