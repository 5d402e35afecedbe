#pragma once

#include "kernels/device/reduce.h"

namespace kiln {

template <int ElementBytes>
struct AtomicWord {
  using Type = unsigned;
};
template <>
struct AtomicWord<8> {
  using Type = unsigned long long;
};

template <typename How>
inline constexpr bool kIsExtreme = kSameType<How, MaxOf> || kSameType<How, MinOf>;

// As signed integers, the floats from +0 up are in order. As unsigned ones, those from -0 down are.
// So NaN stays once it is given the sign that wins.
template <bool Greatest>
inline void AtomicExtreme(float* address, float value) {
  const int bits = value == value ? BitCast<int>(value) : Greatest ? 0x7fffffff : -1;
  auto* const as_signed = reinterpret_cast<int*>(address);
  auto* const as_unsigned = reinterpret_cast<unsigned*>(address);
  if (bits >= 0) {
    Greatest ? atomicMax(as_signed, bits) : atomicMin(as_signed, bits);
  } else {
    Greatest ? atomicMin(as_unsigned, unsigned(bits)) : atomicMax(as_unsigned, unsigned(bits));
  }
}

// Combines a register value into an element that other threads may be updating too.
template <typename How, typename T, typename Register>
inline void AtomicCombine(T* address, Register value) {
  if constexpr (kSameType<How, SumOf> && (kIsFloating<T> || kSameType<T, int32_t>)) {
    atomicAdd(address, value);
  } else if constexpr (kSameType<How, SumOf> && kSameType<T, int64_t>) {
    atomicAdd(reinterpret_cast<unsigned long long*>(address),
              static_cast<unsigned long long>(value));
  } else if constexpr (kIsExtreme<How> && kSameType<T, float>) {
    AtomicExtreme<kSameType<How, MaxOf>>(address, value);
  } else {
    // Swaps the whole word that holds the element.
    using Word = typename AtomicWord<sizeof(T)>::Type;
    using Elements = Pack<T, sizeof(Word) / sizeof(T)>;
    const int place = reinterpret_cast<uint64_t>(address) % sizeof(Word) / sizeof(T);
    auto* word = reinterpret_cast<Word*>(address - place);
    for (Word seen = *static_cast<volatile Word*>(word);;) {
      auto elements = BitCast<Elements>(seen);
      elements.at[place] = Narrow<T>(How::Combine(Widen(elements.at[place]), value));
      if (BitCast<Word>(elements) == seen) return;
      const Word found = atomicCAS(word, seen, BitCast<Word>(elements));
      if (found == seen) return;
      seen = found;
    }
  }
}

// The same for neighbouring elements. From sm_90 on, a vector of floats is added in one step.
template <typename How, int Count, typename T>
inline void AtomicCombineAll(T* address, Pack<T, Count> values) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  if constexpr (kSameType<How, SumOf> && sizeof(values) == 16) {
    const auto words = BitCast<Pack<uint32_t, 4>>(values);
#define KILN_RED(type, kind, as)                                                 \
  asm volatile("red.global.add." type " [%0], {%1, %2, %3, %4};" ::"l"(address), \
               kind(BitCast<as>(words.at[0])), kind(BitCast<as>(words.at[1])),   \
               kind(BitCast<as>(words.at[2])), kind(BitCast<as>(words.at[3]))    \
               : "memory");                                                      \
  return
    if constexpr (kSameType<T, float>) {
      KILN_RED("v4.f32", "f", float);
    } else if constexpr (kSameType<T, Half>) {
      KILN_RED("noftz.v4.f16x2", "r", uint32_t);
    } else if constexpr (kSameType<T, BFloat16>) {
      KILN_RED("noftz.v4.bf16x2", "r", uint32_t);
    }
#undef KILN_RED
  }
#endif
  // An extreme only improves, so even a stale look shows most updates to be needless. It also keeps
  // a NaN of either sign that was there from the start.
  const Pack<T, Count> seen = Load<Count>(address, kIsExtreme<How>);
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const auto old = Widen(seen.at[i]);
    const auto value = Widen(values.at[i]);
    if constexpr (kIsExtreme<How>) {
      if (old != old || How::Combine(old, value) == old) continue;
    }
    AtomicCombine<How>(address + i, value);
  }
}

// Combines a thread's updates in its registers for as long as they go to the same place.
template <typename How, typename T, typename Register, int Count>
class RunTotals {
 public:
  void Combine(T* place, Pack<Register, Count> values) {
    if (place == place_) {
#pragma unroll
      for (int i = 0; i < Count; ++i) values.at[i] = How::Combine(totals_.at[i], values.at[i]);
    } else {
      Flush();
    }
    place_ = place;
    totals_ = values;
  }

  // Ends the last run.
  void Flush() const {
    if (place_ == nullptr) return;
    Pack<T, Count> narrow;
#pragma unroll
    for (int i = 0; i < Count; ++i) narrow.at[i] = Narrow<T>(totals_.at[i]);
    AtomicCombineAll<How, Count>(place_, narrow);
  }

 private:
  T* place_ = nullptr;
  Pack<Register, Count> totals_ = {};
};

// A block's own totals for a small tensor that many updates contend for. Neighbouring lanes use
// different copies, which lie in different banks. The whole block must make it and merge it.
template <typename How, typename Register, int Elements, int Copies>
class PrivateTotals {
 public:
  explicit PrivateTotals(Register identity) : identity_(identity) {
    for (int i = threadIdx.x; i < Elements * Copies; i += blockDim.x) Totals()[i] = identity;
    __syncthreads();
  }

  void Combine(int element, Register value) const {
    AtomicCombine<How>(Totals() + element * Copies + threadIdx.x % Copies, value);
  }

  template <typename T>
  void MergeInto(T* out) const {
    __syncthreads();
    for (int element = threadIdx.x; element < Elements; element += blockDim.x) {
      Register total = identity_;
      for (int copy = 0; copy < Copies; ++copy) {
        total = How::Combine(total, Totals()[element * Copies + (copy + threadIdx.x) % Copies]);
      }
      if (total != identity_)
        AtomicCombineAll<How, 1>(out + element, Pack<T, 1>{{Narrow<T>(total)}});
    }
  }

 private:
  static Register* Totals() {
    return static_cast<Register*>(Partials<sizeof(Register) * Elements * Copies>());
  }

  Register identity_;
};

}  // namespace kiln
