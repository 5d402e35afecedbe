#pragma once

#include "kernels/device/product_sums.h"

// One block's tile of a product, whose threads all supply the factors, multiply them and then deal
// with the sums. Steps pass through a ring of stages. The generated kernel around it says what the
// factors are, and what becomes of the sums.

namespace kiln {

template <typename T, typename S, bool Split, int Rows, int Columns, int WarpsDown, int WarpsAcross,
          int Stages, bool Warpgroups>
class ProductTile {
  using Sums = ProductSums<T, S, Split, Rows, Columns, WarpsDown, WarpsAcross, Warpgroups>;

 public:
  static constexpr int kChunk = 16 / sizeof(T);
  // While step s is multiplied, step s + kAhead is supplied. Each ends with CommitCopies().
  static constexpr int kAhead = Stages - 1 - Sums::kLag;
  static_assert(kAhead > 0);

  // These two supply a chunk, or zeros if it is not `valid`.
  void Copy(int step, int row, int chunk, const T* from, bool valid) const {
    CopyAsync(ChunkAt<T>(Stage(step), Unzipped(row), chunk), from, valid);
  }
  void Put(int step, int row, int chunk, Pack<T, kChunk> values, bool valid) const {
    if (!valid) values = {};
    if constexpr (sizeof(T) == 4 && !Split) {
#pragma unroll
      for (float& value : values.at) value = RoundToTf32(value);
    }
    Store<kChunk>(ChunkAt<T>(Stage(step), Unzipped(row), chunk), values);
  }
  // With Split, for a second factor that comes whole.
  void PutParts(int step, int row, int chunk, Pack<float, 4> values, bool valid) const {
    Pack<float, 4> rests;
#pragma unroll
    for (int i = 0; i < 4; ++i) rests.at[i] = TakeRest(values.at[i]);
    Put(step, 2 * row, chunk, values, valid);
    Put(step, 2 * row + 1, chunk, rests, valid);
  }
  // With Split, the first factor skips the ring.
  void Hold(int part, Pack<float, 4> values) { sums_.Hold(part, values); }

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

  void Multiply(int step) { sums_.Multiply(Stage(step)); }
  void EndStep() { sums_.EndStep(); }

  // Puts the sums where the ring was.
  void Finish() {
    if constexpr (Warpgroups) WaitForProducts<0>();
    WaitForCopies<0>();
    __syncthreads();
    sums_.StoreTotals(AlignedShared(), threadIdx.x % 32 / 4);
    __syncthreads();
  }

  template <int Count>
  Pack<S, Count> Totals(int row, int column) const {
    return Load<Count>(Sums::TotalAt(AlignedShared(), row, column));
  }

 private:
  // A split factor has its two parts in alternate rows, and a stage has them one after the other.
  static int Unzipped(unsigned row) { return Split ? row % 2 * Columns + row / 2 : row; }
  static unsigned char* Stage(unsigned step) {
    return AlignedShared() + step % Stages * (Split ? 2 * Columns : Rows + Columns) * 128;
  }

  Sums sums_;
};

}  // namespace kiln
