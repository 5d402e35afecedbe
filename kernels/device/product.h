#pragma once

#include "kernels/device/warpgroup.h"

// One block's tile of a product on the tensor cores. The generated kernel around it supplies the
// factors, a step of 128 bytes of each row at a time, and decides what becomes of the sums.
//
// Steps pass through a ring of stages in shared memory. A stage holds the tile's Rows of the first
// factor and then its Columns of the second, each as eight chunks of 16 bytes. Chunk c of row r
// lies at place c ^ r % 8, which spreads a column of chunks over the banks.

namespace kiln {

// The factors are of type T, and the sums of type S.
//
// With Split, a float32 is the sum of two TF32 numbers, and three of their four products give
// float32's accuracy. A stage holds only the two parts of the second factor, which may come split
// as ir::ProductOp says. The first is split in the registers of the warp that multiplies it. What
// two such numbers cannot hold becomes NaN, so the kernel must work out again each sum that is not
// finite.
template <typename T, typename S, bool Split, int Rows, int Columns, int WarpsDown, int WarpsAcross,
          int Stages, bool Warpgroups>
class ProductTile {
 public:
  static constexpr int kChunk = 16 / sizeof(T);
  // Tensor cores truncate as they add, those for float8 to some 14 bits. Where that would show, a
  // step starts from zero and joins the total by an ordinary addition.
  static constexpr bool kStepsApart = Split || kSameType<T, Float8E4M3>;
  // A step's products may still run during the next one, which keeps a stage for longer.
  static constexpr int kLag = Warpgroups && !kStepsApart ? 1 : 0;
  // While step s is multiplied, step s + kAhead is supplied. Each ends with CommitCopies().
  static constexpr int kAhead = Stages - 1 - kLag;
  static_assert(kAhead > 0 &&
                (!(Warpgroups || Split) || (WarpsAcross == 1 && Rows == 16 * WarpsDown)));

  // These two supply a chunk, or zeros if it is not `valid`.
  void Copy(int step, int row, int chunk, const T* from, bool valid) const {
    CopyAsync(At(step, Unzipped(row), chunk), from, valid);
  }
  void Put(int step, int row, int chunk, Pack<T, kChunk> values, bool valid) const {
    if (!valid) values = {};
    if constexpr (sizeof(T) == 4 && !Split) {
#pragma unroll
      for (float& value : values.at) value = RoundToTf32(value);
    }
    Store<kChunk>(At(step, Unzipped(row), chunk), values);
  }
  // With Split, for a second factor that comes whole.
  void PutParts(int step, int row, int chunk, Pack<float, 4> values, bool valid) const {
    Pack<float, 4> rests;
#pragma unroll
    for (int i = 0; i < 4; ++i) rests.at[i] = TakeRest(values.at[i]);
    Put(step, 2 * row, chunk, values, valid);
    Put(step, 2 * row + 1, chunk, rests, valid);
  }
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

  // Waits until the next step is there, and the stage of the one to be supplied is free.
  void Await() const {
    AwaitOwnCopies<0>();
    __syncthreads();
  }
  // The part of that before the barrier, for so many steps `Further`. It waits for any load that
  // this thread has begun, too.
  template <int Further>
  void AwaitOwnCopies() const {
    WaitForCopies<kAhead - 1 - Further>();
    if constexpr (Warpgroups) ShowToProducts();
  }

  // With Warpgroups this returns at once.
  void Multiply(int step) {
#pragma unroll
    for (int i = 0; i < kSums && kStepsApart && !(Split && Warpgroups); ++i) {
      Sum(step_sums_, i) = 0;
      Settled(Sum(step_sums_, i));
    }
    if constexpr (Warpgroups) BeginProducts();
    if constexpr (Split) {
      // The small terms come first.
      AccumulateHeld(rests_, step, 0, false);
      AccumulateHeld(rounded_, step, Columns, true);
      AccumulateHeld(rounded_, step, 0, true);
    } else {
      Accumulate(kStepsApart ? step_sums_ : sums_, step);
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

  // Puts the sums where the ring was, from which any thread can read whole vectors of them.
  void Finish() {
    if constexpr (Warpgroups) WaitForProducts<0>();
    WaitForCopies<0>();
    __syncthreads();
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < kSums; i += 2) {
      const int row = FirstRow() + i / (kWarpColumns / 2) * 16 + i / 2 % 2 * 8 + lane / 4;
      const int column = FirstColumn() + i % (kWarpColumns / 2) / 4 * 8 + lane % 4 * 2;
      Store<2>(Total(row, column), {{Settled(Sum(sums_, i)), Settled(Sum(sums_, i + 1))}});
    }
    __syncthreads();
  }

  template <int Count>
  Pack<S, Count> Totals(int row, int column) const {
    return Load<Count>(Total(row, column));
  }

 private:
  static constexpr int kWarpRows = Rows / WarpsDown;
  static constexpr int kWarpColumns = Columns / WarpsAcross;
  static constexpr int kSums = kWarpRows * kWarpColumns / 32;
  using Sums = S[kWarpRows / 16][kWarpColumns / 8][4];

  // Rounds `number` to TF32.
  static float TakeRest(float& number) {
    const float whole = number;
    const auto bits = BitCast<uint32_t>(whole);
    number = BitCast<float>((bits + 0x1000) & 0xffffe000);
    const bool tiny = 2 * bits - 1 < 2 * BitCast<uint32_t>(0x1p-100F) - 1;  // But not zero.
    return tiny ? BitCast<float>(0x7fc00000U) : whole - number;
  }

  static int FirstRow() { return threadIdx.x / 32 / WarpsAcross * kWarpRows; }
  static int FirstColumn() { return threadIdx.x / 32 % WarpsAcross * kWarpColumns; }
  static S& Sum(Sums& sums, int i) {
    return sums[i / (kWarpColumns / 2)][i % (kWarpColumns / 2) / 4][i % 4];
  }
  static S Settled(S& sum) {
    if constexpr (Warpgroups) Pin(sum);
    return sum;
  }

  // A split factor has its two parts in alternate rows, and a stage has them one after the other.
  static int Unzipped(unsigned row) { return Split ? row % 2 * Columns + row / 2 : row; }
  static T* At(int step, int row, int chunk) {
    constexpr int kStageRows = Split ? 2 * Columns : Rows + Columns;
    const int first = static_cast<unsigned>(step) % Stages * kStageRows;
    return reinterpret_cast<T*>(AlignedShared() + (first + row) * 128 + (chunk ^ (row & 7)) * 16);
  }
  static S* Total(int row, int column) {
    return reinterpret_cast<S*>(AlignedShared()) + row * (Columns + 8) + column;
  }

  // Multiplies two chunks. The warp's rows begin at `first` in `a`, and the second factor at row
  // `start` of the stage.
  template <int Count>
  static void AddColumns(Sums& sums, const uint32_t (&a)[Count][4], int first, int step, int start,
                         int chunk) {
    const int lane = threadIdx.x % 32;
    const int row = start + FirstColumn() + lane % 8 + lane / 16 * 8;
#pragma unroll
    for (int j = 0; j < kWarpColumns / 16; ++j) {
      uint32_t b[4];
      LoadMatrices<false>(b, At(step, row + 16 * j, chunk + lane / 8 % 2));
#pragma unroll
      for (int i = 0; i < kWarpRows / 16; ++i) {
        MultiplyAdd<T>(sums[i][2 * j], a[first + i], b[0], b[1]);
        MultiplyAdd<T>(sums[i][2 * j + 1], a[first + i], b[2], b[3]);
      }
    }
  }

  static void Accumulate(Sums& sums, int step) {
#pragma unroll
    for (int chunk = 0; chunk < 8; chunk += 2) {
      if constexpr (Warpgroups) {
        StartProduct<T, Columns>(sums[0], DescribeRows(At(step, threadIdx.x / 128 * 64, 0)) + chunk,
                                 DescribeRows(At(step, Rows, 0)) + chunk);
      } else {
        const int lane = threadIdx.x % 32;
        uint32_t a[kWarpRows / 16][4];
#pragma unroll
        for (int i = 0; i < kWarpRows / 16; ++i) {
          LoadMatrices<false>(a[i], At(step, FirstRow() + lane % 16 + 16 * i, chunk + lane / 16));
        }
        AddColumns(sums, a, 0, step, Rows, chunk);
      }
    }
  }

  void AccumulateHeld(const uint32_t (&a)[4][4], int step, int start, bool adds) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (Warpgroups) {
        StartHeldProduct<Columns>(step_sums_[0], a[i], DescribeRows(At(step, start, 0)) + 2 * i,
                                  adds || i > 0);
      } else {
        AddColumns(step_sums_, a, i, step, start, 2 * i);
      }
    }
  }

  Sums sums_ = {};
  Sums step_sums_ = {};
  uint32_t rounded_[4][4] = {};
  uint32_t rests_[4][4] = {};
};

}  // namespace kiln
