#pragma once

#include "kernels/device/tensor_core.h"

// One block's columns of a product with few rows, whose time goes into reading the second factor.
// Both factors go from memory straight into the tensor cores' registers. The warps share the depth.
//
// Lane l supplies neighbouring elements of row l / 4 of each 8 rows, and of columns l / 4 and
// l / 4 + 8 of each 16 columns. Their order does not matter, as long as both factors have the same.

namespace kiln {

// Count elements of 16 bits.
template <int Count>
using Pairs = Pack<uint32_t, Count / 2>;

template <typename T, int Count>
inline Pairs<Count> AsPairs(const Pack<T, Count>& elements) {
  return BitCast<Pairs<Count>>(elements);
}

// The 4-bit numbers in `bytes`, each plus `offset`. Of each eight, pair i has numbers i and i + 4.
template <typename T, int Bytes>
inline Pairs<2 * Bytes> NibblePairs(const Pack<uint8_t, Bytes>& bytes, float offset) {
  // The power of two whose last place is 1, so that a number can be put in its lowest bits.
  constexpr float kBase = kSameType<T, Half> ? 1024 : 128;
  constexpr uint32_t kBaseBits = kSameType<T, Half> ? 0x64006400 : 0x43004300;
  const auto words = BitCast<Pack<uint32_t, Bytes / 4>>(bytes);
  const uint32_t ones = NarrowPair<T>(1, 1);
  const uint32_t shift = NarrowPair<T>(offset - kBase, offset - kBase);
  Pairs<2 * Bytes> pairs;
#pragma unroll
  for (int i = 0; i < Bytes; ++i) {
    const uint32_t based = MaskAndSet(words.at[i / 4] >> (i % 4 * 4), 0x000f000f, kBaseBits);
    pairs.at[i] = MultiplyAddPair<T>(based, ones, shift);
  }
  return pairs;
}

// Of each four, pair i has numbers i and i + 2.
template <typename T, typename Byte, int Count>
inline Pairs<Count> BytePairs(const Pack<Byte, Count>& bytes) {
  constexpr bool kSigned = kSameType<Byte, int8_t>;
  const auto words = BitCast<Pack<uint32_t, Count / 4>>(bytes);
  const uint32_t ones = NarrowPair<T>(1, 1);
  Pairs<Count> pairs;
#pragma unroll
  for (int i = 0; i < Count / 2; ++i) {
    const uint32_t word = words.at[i / 2];
    if constexpr (kSameType<T, Half>) {
      constexpr float kShift = kSigned ? -1024 - 128 : -1024;
      const uint32_t raised = kSigned ? word ^ 0x80808080 : word;
      const uint32_t based = MaskAndSet(raised >> (i % 2 * 8), 0x00ff00ff, 0x64006400);
      pairs.at[i] = MultiplyAddPair<T>(based, ones, NarrowPair<T>(kShift, kShift));
    } else {
      // Only 7 bits fit under 128. The sign bit falls in the exponent, and makes -256 of -128.
      const uint32_t centred = (kSigned ? word : word ^ 0x80808080) >> (i % 2 * 8);
      pairs.at[i] = MultiplyAddPair<T>(MaskAndSet(centred, 0x007f007f, 0x43004300), ones,
                                       MaskAndSet(centred, 0x00800080, 0xc300c300));
      if (!kSigned) pairs.at[i] = MultiplyAddPair<T>(pairs.at[i], ones, NarrowPair<T>(128, 128));
    }
  }
  return pairs;
}

// x * scale + offset, rounded once. T holds both of those exactly.
template <typename T, int Words>
inline Pack<uint32_t, Words> Scaled(Pack<uint32_t, Words> x, float scale, float offset) {
  const uint32_t scales = NarrowPair<T>(scale, scale);
  const uint32_t offsets = NarrowPair<T>(offset, offset);
#pragma unroll
  for (uint32_t& pair : x.at) pair = MultiplyAddPair<T>(pair, scales, offsets);
  return x;
}

template <typename T, int Rows, int Columns, int Warps>
class ThinProduct {
 public:
  // For the 8 rows from `row` on and the 16 columns from `column` on.
  template <int Words>
  void Multiply(int row, int column, const Pack<uint32_t, Words>& of_row,
                const Pack<uint32_t, Words>& of_column, const Pack<uint32_t, Words>& of_later) {
#pragma unroll
    for (int i = 0; i < Words; i += 2) {
      MultiplyAdd<T>(sums_[row / 8][column / 16],
                     {of_column.at[i], of_later.at[i], of_column.at[i + 1], of_later.at[i + 1]},
                     of_row.at[i], of_row.at[i + 1]);
    }
  }

  void Finish() const {
#pragma unroll
    for (int i = 0; i < Rows * Columns / 32; ++i) {
      const int rows = i / (Columns / 4);
      const int columns = i / 4 % (Columns / 16);
      Part(threadIdx.x / 32, 8 * rows + threadIdx.x % 4 * 2 + i % 2,
           16 * columns + i / 2 % 2 * 8 + threadIdx.x % 32 / 4) = sums_[rows][columns][i % 4];
    }
    __syncthreads();
  }

  static float Total(int row, int column) {
    float total = 0;
#pragma unroll
    for (int warp = 0; warp < Warps; ++warp) total += Part(warp, row, column);
    return total;
  }

 private:
  static float& Part(int warp, int row, int column) {
    return DynamicShared<float>()[(warp * Rows + row) * (Columns + 4) + column];
  }

  float sums_[Rows / 8][Columns / 16][4] = {};
};

}  // namespace kiln
