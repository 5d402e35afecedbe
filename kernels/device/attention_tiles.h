#pragma once

#include "kernels/device/warpgroup.h"

// The two products of attention, and how their rows lie in shared memory. Each warp has 16 queries.

namespace kiln {

// One warp's products for 16 keys. Rows lie 16 bytes further apart than they are long, which
// spreads them over the banks.
template <typename T, int Head>
class SixteenKeys {
 public:
  static constexpr int kPitch = Head + 8;

  void LoadQueries(const T* rows) {
    rows_ = rows + threadIdx.x % 16 * kPitch + threadIdx.x % 32 / 16 * 8;
#pragma unroll
    for (int step = 0; step < kHeld; ++step) LoadMatrices<false>(queries_[step], rows_ + 16 * step);
  }

  void Score(const T* keys, float (&low)[4], float (&high)[4]) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int step = 0; step < Head / 16; ++step) {
      uint32_t q[4];
      if (step < kHeld) {
#pragma unroll
        for (int i = 0; i < 4; ++i) q[i] = queries_[step % kHeld][i];
      } else {
        LoadMatrices<false>(q, rows_ + 16 * step);
      }
      uint32_t k[4];
      LoadMatrices<false>(
          k, keys + (lane % 8 + lane / 16 * 8) * kPitch + 16 * step + lane / 8 % 2 * 8);
      MultiplyAdd<T>(low, q, k[0], k[1]);
      MultiplyAdd<T>(high, q, k[2], k[3]);
    }
  }

  static void Mix(const T* values, const float (&low)[4], const float (&high)[4],
                  float (&result)[Head / 8][4]) {
    const int lane = threadIdx.x % 32;
    const uint32_t weights[4] = {NarrowPair<T>(low[0], low[1]), NarrowPair<T>(low[2], low[3]),
                                 NarrowPair<T>(high[0], high[1]), NarrowPair<T>(high[2], high[3])};
#pragma unroll
    for (int step = 0; step < Head / 16; ++step) {
      uint32_t v[4];
      LoadMatrices<true>(v, values + lane % 16 * kPitch + 16 * step + lane / 16 * 8);
      MultiplyAdd<T>(result[2 * step], weights, v[0], v[1]);
      MultiplyAdd<T>(result[2 * step + 1], weights, v[2], v[3]);
    }
  }

 private:
  // The steps of the queries that stay in registers. A large head needs those for its result.
  static constexpr int kHeld = Head <= 128 ? Head / 16 : 1;

  uint32_t queries_[kHeld][4];
  const T* rows_;
};

// Each float32 is the sum of two TF32 numbers, and three of their four products give float32's
// accuracy. PyTorch's own float32 attention does the same.
template <int Head>
class SixteenKeys<float, Head> {
 public:
  static constexpr int kPitch = Head + 4;

  void LoadQueries(const float* rows) {
    queries_ = rows + threadIdx.x % 32 / 4 * kPitch + threadIdx.x % 4;
  }

  void Score(const float* keys, float (&low)[4], float (&high)[4]) const {
    keys += threadIdx.x % 32 / 4 * kPitch + threadIdx.x % 4;
#pragma unroll
    for (int d = 0; d < Head; d += 8) {
      const Parts q = Split(
          {queries_[d], queries_[8 * kPitch + d], queries_[d + 4], queries_[8 * kPitch + d + 4]});
      Accumulate(low, q, keys[d], keys[d + 4]);
      Accumulate(high, q, keys[8 * kPitch + d], keys[8 * kPitch + d + 4]);
    }
  }

  // A lane has the weights of keys 2t and 2t + 1, which stand in for the product's t and t + 4.
  static void Mix(const float* values, const float (&low)[4], const float (&high)[4],
                  float (&result)[Head / 8][4]) {
    values += threadIdx.x % 4 * 2 * kPitch + threadIdx.x % 32 / 4;
    const Parts first = Split({low[0], low[2], low[1], low[3]});
    const Parts second = Split({high[0], high[2], high[1], high[3]});
#pragma unroll
    for (int d = 0; d < Head; d += 8) {
      Accumulate(result[d / 8], first, values[d], values[kPitch + d]);
      Accumulate(result[d / 8], second, values[8 * kPitch + d], values[9 * kPitch + d]);
    }
  }

 private:
  struct Parts {
    uint32_t large[4];
    uint32_t small[4];
  };

  static Parts Split(const float (&numbers)[4]) {
    Parts parts;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      parts.large[i] = (BitCast<uint32_t>(numbers[i]) + 0x1000) & 0xffffe000;
      parts.small[i] = BitCast<uint32_t>(numbers[i] - BitCast<float>(parts.large[i]));
    }
    return parts;
  }

  // Tensor cores truncate as they add, so each step starts from zero and is added in with rounding.
  static void Accumulate(float (&sum)[4], const Parts& a, float b0, float b1) {
    const Parts b = Split({b0, b1, 0, 0});
    float step[4] = {};
    MultiplyAdd<float>(step, a.small, b.large[0], b.large[1]);
    MultiplyAdd<float>(step, a.large, b.small[0], b.small[1]);
    MultiplyAdd<float>(step, a.large, b.large[0], b.large[1]);
#pragma unroll
    for (int i = 0; i < 4; ++i) sum[i] += step[i];
  }

  const float* queries_;
};

// Of a tile of Keys, only the first `count` are there, unless it is Whole.
template <typename T, int HeadSize, int Keys, bool Warpgroups>
class AttentionTiles {
 public:
  static constexpr int kHead = (HeadSize + 15) / 16 * 16;
  static constexpr int kPitch = SixteenKeys<T, kHead>::kPitch;
  static constexpr int kQueries = 16;  // Those that take the same path.

  static T* Memory() { return DynamicShared<T>(); }
  static int Place(int row, int column) { return row * kPitch + column; }

  void LoadQueries(const T* rows) { products_.LoadQueries(rows); }

  template <bool Whole>
  void Score(const T* keys, int count, float (&scores)[Keys / 8][4]) const {
#pragma unroll
    for (int key = 0; key < Keys; key += 16) {
      if (Whole || key < count)
        products_.Score(keys + key * kPitch, scores[key / 8], scores[key / 8 + 1]);
    }
  }

  template <bool Whole>
  void Mix(const T* values, int count, const float (&weights)[Keys / 8][4],
           float (&result)[kHead / 8][4]) const {
#pragma unroll
    for (int key = 0; key < Keys; key += 16) {
      if (Whole || key < count)
        products_.Mix(values + key * kPitch, weights[key / 8], weights[key / 8 + 1], result);
    }
  }

 private:
  SixteenKeys<T, kHead> products_;
};

// Four warps multiply together. Each 8 rows lie as panels of 64 columns, one after another.
template <typename T, int HeadSize, int Keys>
class AttentionTiles<T, HeadSize, Keys, true> {
 public:
  static constexpr int kHead = (HeadSize + 63) / 64 * 64;
  static constexpr int kPitch = kHead;
  static constexpr int kQueries = 64;

  static T* Memory() { return reinterpret_cast<T*>(AlignedShared()); }
  static int Place(unsigned row, unsigned column) {
    return row / 8 * 8 * kHead + column / 64 * 512 + row % 8 * 64 + (column % 64 ^ row % 8 * 8);
  }

  void LoadQueries(const T* rows) {
    queries_ = Describe(rows - threadIdx.x / 32 % 4 * 16 * kPitch);
  }

  template <bool Whole>
  void Score(const T* keys, int /*count*/, float (&scores)[Keys / 8][4]) const {
    PinAll(scores);
    BeginProducts();
#pragma unroll
    for (int column = 0; column < HeadSize; column += 16) {
      const int chunk = Place(0, column) / 8;
      StartProduct<T, Keys>(scores, queries_ + chunk, Describe(keys) + chunk);
    }
    Finish(scores);
  }

  template <bool Whole>
  void Mix(const T* values, int /*count*/, const float (&weights)[Keys / 8][4],
           float (&result)[kHead / 8][4]) const {
    uint32_t pairs[Keys / 16][4];
#pragma unroll
    for (int i = 0; i < Keys / 4; ++i) {
      pairs[i / 4][i % 4] = NarrowPair<T>(weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]);
    }
    PinAll(pairs);
    PinAll(result);
    BeginProducts();
#pragma unroll
    for (int key = 0; key < Keys; key += 16) {
#pragma unroll
      for (int column = 0; column < kHead; column += 64) {
        StartProductDownRows<T>(result + column / 8, pairs[key / 16],
                                Describe(values) + Place(key, column) / 8);
      }
    }
    Finish(result);
  }

 private:
  static uint64_t Describe(const T* rows) { return DescribeRows(rows, 8 * kHead * sizeof(T)); }

  template <typename Number, int Count>
  static void PinAll(Number (&numbers)[Count][4]) {
#pragma unroll
    for (int i = 0; i < 4 * Count; ++i) Pin(numbers[i / 4][i % 4]);
  }

  template <int Count>
  static void Finish(float (&sums)[Count][4]) {
    CommitProducts();
    WaitForProducts<0>();
    PinAll(sums);
  }

  uint64_t queries_ = 0;
};

}  // namespace kiln
