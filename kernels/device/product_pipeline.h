#pragma once

#include "kernels/device/product_sums.h"
#include "kernels/device/tensor_map.h"

// A product on sm_90a whose warps have different jobs, and meet only at arrival counters:
//
// - one thread has the TMA copy steps into a ring of stages;
// - a warpgroup for each 64 rows multiplies them, and leaves the tile's totals in shared memory;
// - seven warps apply the tail to those, while the next tile is being multiplied.
//
// A block takes every gridDim.x-th tile. Unless it takes Several, its totals lie where the ring
// was.

namespace kiln {

template <typename T, typename S, bool Split, int Rows, int Columns, int Stages, bool Several>
class ProductPipeline {
  using Sums = ProductSums<T, S, Split, Rows, Columns, Rows / 16, 1, true>;

 public:
  static constexpr int kMultipliers = 2 * Rows;
  static constexpr int kFinishers = 224;

  ProductPipeline(int tiles, int steps) : tiles_(tiles), steps_(steps) {
    if (threadIdx.x < Stages) {
      InitArrivals(Filled(threadIdx.x));
      InitArrivals(Emptied(threadIdx.x), kMultipliers / 32);
    } else if (threadIdx.x == 32) {
      InitArrivals(Filled(Stages), kMultipliers);
      InitArrivals(Emptied(Stages), kFinishers);
    }
    __syncthreads();
  }

  // `copy(tile, step, stage, counter, early)` starts the copies of a step's factors: if `early`
  // those of weights, and else the others. `finish(tile, thread)` is the tail.
  template <typename Copy, typename Finish>
  void Run(const Copy& copy, const Finish& finish) {
    const int warp = __shfl_sync(kWholeWarp, threadIdx.x / 32, 0);
    if (warp < kMultipliers / 32) {
      if constexpr (kTradesRegisters) RaiseRegistersTo<kMultipliersRegisters>();
      WaitForEarlierKernels();
      MultiplyTiles();
      return;
    }
    if constexpr (kTradesRegisters) LowerRegistersTo<256 - kMultipliersRegisters>();
    if (warp == (kMultipliers + kFinishers) / 32) {
      if (ElectOne()) SupplyTiles(copy);
      return;
    }
    WaitForEarlierKernels();
#pragma unroll 1
    for (int tile = blockIdx.x; tile < tiles_; tile += gridDim.x, totals_parity_ ^= 1) {
      finish(tile, threadIdx.x - kMultipliers);
      if constexpr (!Several) return;
      AwaitTotals();  // Even a thread that had no use for them must not run a tile ahead.
      Arrive(Emptied(Stages));
    }
  }

  // For the tail, which calls the first once its own loads are under way.
  void AwaitTotals() const { AwaitPhase(Filled(Stages), totals_parity_); }
  template <int Count>
  Pack<S, Count> Totals(int row, int column) const {
    return Load<Count>(Sums::TotalAt(TotalsMemory(), row, column));
  }

 private:
  // With Split, the first factor's rows come last.
  static constexpr int kStageBytes = 128 * (Rows + (Split ? 2 : 1) * Columns);
  static constexpr int kRingBytes = Stages * kStageBytes;
  static constexpr int kUsedBytes = Several ? kRingBytes + Sums::kTotalsBytes
                                    : kRingBytes > Sums::kTotalsBytes ? kRingBytes
                                                                      : Sums::kTotalsBytes;
  // Two sets of sums do not fit in an equal share of 128 registers.
  static constexpr bool kTradesRegisters = Sums::kStepsApart && Rows == 128 && Columns > 64;
  static constexpr int kMultipliersRegisters = Columns > 128 ? 200 : 184;

  struct Place {
    void Advance() {
      if (++stage == Stages) stage = 0, parity ^= 1;
    }
    int stage = 0;
    int parity = 0;
  };

  static unsigned char* Stage(int stage) { return AlignedShared() + stage * kStageBytes; }
  static unsigned char* TotalsMemory() { return Stage(Several ? Stages : 0); }
  // The counters of each stage, and after them those of the totals.
  static uint64_t* Filled(int stage) {
    return reinterpret_cast<uint64_t*>(AlignedShared() + kUsedBytes) + stage;
  }
  static uint64_t* Emptied(int stage) { return Filled(Stages + 1 + stage); }

  template <typename Copy>
  void SupplyTiles(const Copy& copy) const {
    // Weights are fetched while the kernel before this one still runs.
    const int ahead = Min(steps_, Stages);
#pragma unroll 1
    for (int step = 0; step < ahead; ++step) {
      ArriveAndAnnounce(Filled(step), kStageBytes);
      copy(blockIdx.x, step, Stage(step), Filled(step), true);
    }
    WaitForEarlierKernels();
    Place next;
#pragma unroll 1
    for (int tile = blockIdx.x; tile < tiles_; tile += gridDim.x) {
#pragma unroll 1
      for (int step = 0; step < steps_; ++step, next.Advance()) {
        if (tile != blockIdx.x || step >= ahead) {
          AwaitPhase(Emptied(next.stage), next.parity ^ 1);
          ArriveAndAnnounce(Filled(next.stage), kStageBytes);
          copy(tile, step, Stage(next.stage), Filled(next.stage), true);
        }
        copy(tile, step, Stage(next.stage), Filled(next.stage), false);
      }
    }
  }

  static void Release(int stage) {
    __syncwarp();
    if (threadIdx.x % 32 == 0) Arrive(Emptied(stage));
  }

  void MultiplyTiles() {
    // With Split, rows that are read together lie four apart, where they use different banks.
    const int lane = threadIdx.x % 32;
    const int own_row = Split ? lane / 8 + lane / 4 % 2 * 4 : lane / 4;
    Place next, last;
#pragma unroll 1
    for (int tile = blockIdx.x; tile < tiles_; tile += gridDim.x, totals_parity_ ^= 1) {
      Sums sums;
#pragma unroll 1
      for (int step = 0; step < steps_; ++step, last = next, next.Advance()) {
        AwaitPhase(Filled(next.stage), next.parity);
#pragma unroll
        for (int part = 0; part < 4 && Split; ++part) {
          const int row = 2 * Columns + threadIdx.x / 32 * 16 + part % 2 * 8 + own_row;
          sums.Hold(part, Load<4>(ChunkAt<float>(Stage(next.stage), row, lane % 4 + part / 2 * 4)));
        }
        sums.Multiply(Stage(next.stage));
        sums.EndStep();
        if (Sums::kLag == 0 || step > 0) Release(Sums::kLag == 0 ? next.stage : last.stage);
      }
      if constexpr (Sums::kLag > 0) {
        WaitForProducts<0>();
        Release(last.stage);
      }
      if constexpr (Several) {
        AwaitPhase(Emptied(Stages), totals_parity_ ^ 1);
      } else {
        AwaitPhase(Emptied(last.stage), last.parity);
      }
      sums.StoreTotals(TotalsMemory(), own_row);
      Arrive(Filled(Stages));
    }
  }

  const int tiles_, steps_;
  int totals_parity_ = 0;
};

}  // namespace kiln
