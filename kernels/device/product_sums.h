#pragma once

#include "kernels/device/warpgroup.h"

// The sums of one block's tile of a product on the tensor cores. They grow by a step of 128 bytes
// of each factor's rows at a time.
//
// A step lies in a stage of shared memory, which holds the tile's Rows of the first factor and then
// its Columns of the second, each as eight chunks of 16 bytes. Chunk c of row r lies at place
// c ^ r % 8, which spreads a column of chunks over the banks.

namespace kiln {

template <typename T>
inline T* ChunkAt(unsigned char* stage, int row, int chunk) {
  return reinterpret_cast<T*>(stage + row * 128 + (chunk ^ (row & 7)) * 16);
}

// Rounds `number` to TF32, and gives what that took away.
inline float TakeRest(float& number) {
  const float whole = number;
  const auto bits = BitCast<uint32_t>(whole);
  number = BitCast<float>((bits + 0x1000) & 0xffffe000);
  const bool tiny = 2 * bits - 1 < 2 * BitCast<uint32_t>(0x1p-100F) - 1;  // But not zero.
  return tiny ? BitCast<float>(0x7fc00000U) : whole - number;
}

// The factors are of type T, and the sums of type S.
//
// With Split, a float32 is the sum of two TF32 numbers, and three of their four products give
// float32's accuracy. A stage starts with the two parts of the second factor, which may come split
// as ir::ProductOp says. The first is split in the registers of the warp that multiplies it. What
// two such numbers cannot hold becomes NaN, so the kernel must work out again each sum that is not
// finite.
template <typename T, typename S, bool Split, int Rows, int Columns, int WarpsDown, int WarpsAcross,
          bool Warpgroups>
class ProductSums {
 public:
  // Tensor cores truncate as they add, those for float8 to some 14 bits. Where that would show, a
  // step starts from zero and joins the total by an ordinary addition.
  static constexpr bool kStepsApart = Split || kSameType<T, Float8E4M3>;
  // A step's products may still run during the next one, which keeps a stage for longer.
  static constexpr int kLag = Warpgroups && !kStepsApart ? 1 : 0;
  static constexpr int kTotalsBytes = Rows * (Columns + 8) * sizeof(S);
  static_assert(!(Warpgroups || Split) || (WarpsAcross == 1 && Rows == 16 * WarpsDown));

  // With Split, lane l supplies the next step of its warp's rows l / 4 + part % 2 * 8. Value i
  // meets the second factor's place 8 * i + part / 2 * 4 + l % 4.
  void Hold(int part, Pack<float, 4> values) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      rests_[i][part] = BitCast<uint32_t>(TakeRest(values.at[i]));
      rounded_[i][part] = BitCast<uint32_t>(values.at[i]);
      if constexpr (Warpgroups) Pin(rounded_[i][part]), Pin(rests_[i][part]);
    }
  }

  // With Warpgroups this returns at once.
  void Multiply(unsigned char* stage) {
#pragma unroll
    for (int i = 0; i < kSums && kStepsApart && !(Split && Warpgroups); ++i) {
      Sum(step_sums_, i) = 0;
      Settled(Sum(step_sums_, i));
    }
    if constexpr (Warpgroups) BeginProducts();
    if constexpr (Split) {
      // The small terms come first.
      AccumulateHeld(rests_, stage, 0, false);
      AccumulateHeld(rounded_, stage, Columns, true);
      AccumulateHeld(rounded_, stage, 0, true);
    } else {
      Accumulate(kStepsApart ? step_sums_ : sums_, stage);
    }
    if constexpr (Warpgroups) CommitProducts();
  }

  void EndStep() {
    if constexpr (Warpgroups) WaitForProducts<kLag>();
    if constexpr (kStepsApart) {
#pragma unroll
      for (int i = 0; i < kSums; ++i) Sum(sums_, i) += Settled(Sum(step_sums_, i));
    }
  }

  // Once the products have ended, puts the sums where any thread can read whole vectors of them.
  // `own_row` is the row in each 8 that this lane has supplied.
  void StoreTotals(unsigned char* totals, int own_row) {
#pragma unroll
    for (int i = 0; i < kSums; i += 2) {
      const int row = FirstRow() + i / (kWarpColumns / 2) * 16 + i / 2 % 2 * 8 + own_row;
      const int column = FirstColumn() + i % (kWarpColumns / 2) / 4 * 8 + threadIdx.x % 4 * 2;
      Store<2>(TotalAt(totals, row, column),
               {{Settled(Sum(sums_, i)), Settled(Sum(sums_, i + 1))}});
    }
  }

  static S* TotalAt(unsigned char* totals, int row, int column) {
    return reinterpret_cast<S*>(totals) + row * (Columns + 8) + column;
  }

 private:
  static constexpr int kWarpRows = Rows / WarpsDown;
  static constexpr int kWarpColumns = Columns / WarpsAcross;
  static constexpr int kSums = kWarpRows * kWarpColumns / 32;
  using Sums = S[kWarpRows / 16][kWarpColumns / 8][4];

  static int FirstRow() { return threadIdx.x / 32 / WarpsAcross * kWarpRows; }
  static int FirstColumn() { return threadIdx.x / 32 % WarpsAcross * kWarpColumns; }
  static S& Sum(Sums& sums, int i) {
    return sums[i / (kWarpColumns / 2)][i % (kWarpColumns / 2) / 4][i % 4];
  }
  static S Settled(S& sum) {
    if constexpr (Warpgroups) Pin(sum);
    return sum;
  }

  // Multiplies two chunks. The warp's rows begin at `first` in `a`, and the second factor at row
  // `start` of the stage.
  template <int Count>
  static void AddColumns(Sums& sums, const uint32_t (&a)[Count][4], int first, unsigned char* stage,
                         int start, int chunk) {
    const int lane = threadIdx.x % 32;
    const int row = start + FirstColumn() + lane % 8 + lane / 16 * 8;
#pragma unroll
    for (int j = 0; j < kWarpColumns / 16; ++j) {
      uint32_t b[4];
      LoadMatrices<false>(b, ChunkAt<T>(stage, row + 16 * j, chunk + lane / 8 % 2));
#pragma unroll
      for (int i = 0; i < kWarpRows / 16; ++i) {
        MultiplyAdd<T>(sums[i][2 * j], a[first + i], b[0], b[1]);
        MultiplyAdd<T>(sums[i][2 * j + 1], a[first + i], b[2], b[3]);
      }
    }
  }

  static void Accumulate(Sums& sums, unsigned char* stage) {
#pragma unroll
    for (int chunk = 0; chunk < 8; chunk += 2) {
      if constexpr (Warpgroups) {
        StartProduct<T, Columns>(sums[0],
                                 DescribeRows(stage + threadIdx.x / 128 * 64 * 128) + chunk,
                                 DescribeRows(stage + Rows * 128) + chunk);
      } else {
        const int lane = threadIdx.x % 32;
        uint32_t a[kWarpRows / 16][4];
#pragma unroll
        for (int i = 0; i < kWarpRows / 16; ++i) {
          LoadMatrices<false>(
              a[i], ChunkAt<T>(stage, FirstRow() + lane % 16 + 16 * i, chunk + lane / 16));
        }
        AddColumns(sums, a, 0, stage, Rows, chunk);
      }
    }
  }

  void AccumulateHeld(const uint32_t (&a)[4][4], unsigned char* stage, int start, bool adds) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (Warpgroups) {
        StartHeldProduct<Columns>(step_sums_[0], a[i], DescribeRows(stage + start * 128) + 2 * i,
                                  adds || i > 0);
      } else {
        AddColumns(step_sums_, a, i, stage, start, 2 * i);
      }
    }
  }

  Sums sums_ = {};
  Sums step_sums_ = {};
  uint32_t rounded_[4][4] = {};
  uint32_t rests_[4][4] = {};
};

}  // namespace kiln
