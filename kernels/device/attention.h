#pragma once

#include "kernels/device/attention_operands.h"
#include "kernels/device/attention_tiles.h"

// Fused attention, as ir::AttentionOp defines it. A block takes 16 queries of one head for each of
// its warps, and streams tiles of keys and values through shared memory with a running softmax, so
// no score reaches memory. Only the head size is compiled in.

namespace kiln {

// With SplitKeys, as suits a few queries, all the warps take the same 16, and each takes its own
// keys. With FastPath, tiles that need no bounds tests have code of their own, which doubles
// compile time. Warpgroups needs sm_90a.
template <typename T, int HeadSize, int Warps, int KeyTile, bool SplitKeys, bool Causal,
          bool FastPath, bool Warpgroups>
class FusedAttention {
 public:
  // `scoring` is a scale, or a function of a product and its batch, head, query and key.
  template <typename Keys, typename Values, typename MaskType, typename Ranges, typename Out,
            typename Scoring>
  static void Run(HeadRows<const T> q, Keys k, Values v, MaskType mask, Ranges ranges, Out out,
                  AttentionSizes sizes, Scoring scoring, Zeros zeros) {
    const int query_tiles = (sizes.queries + kQueryTile - 1) / kQueryTile;
    const int parts = PartsOf(out);
    const int block = blockIdx.x / parts;
    // Under a causal mask the last tiles have the most keys, so those of every head start first.
    const int all_heads = gridDim.x / parts / query_tiles;
    const int tile = Causal ? query_tiles - 1 - block / all_heads : block % query_tiles;
    const int which_head = Causal ? block % all_heads : block / query_tiles;
    const int first_query = tile * kQueryTile;
    const int head = which_head % sizes.heads;
    const int batch = which_head / sizes.heads;
    const int key_head = head / sizes.heads_per_key_head;
    const int warp_query = first_query + (SplitKeys ? 0 : threadIdx.x / 32 * 16);
    const int warp_key = SplitKeys ? threadIdx.x / 32 * KeyTile : 0;  // Within a step.
    const T* const key_rows = k.At(batch, 0, key_head);
    const T* const value_rows = v.At(batch, 0, key_head);

    WaitForEarlierKernels();
    T* const query_rows = Tiles::Memory();
    Fetch<kQueryTile>(query_rows, q.At(batch, 0, head), q.row_stride, first_query, sizes.queries);
    Span keys = KeysOf<kQueryTile>(ranges, batch, head, first_query, sizes);
    if (parts > 1 && keys.first < keys.end) {
      const int length = (keys.end - keys.first + 16 * parts - 1) / (16 * parts) * 16;
      keys.first += blockIdx.x % parts * length;
      keys.end = Min(keys.end, keys.first + length);
    }
    const int group_query = warp_query / Tiles::kQueries * Tiles::kQueries;
    const Span warp_keys = SplitKeys || Tiles::kQueries == kQueryTile
                               ? keys
                               : KeysOf<Tiles::kQueries>(ranges, batch, head, group_query, sizes);
    T* const warp_rows = query_rows + (warp_query - first_query) * kPitch;
    const auto stage = [&](int key) {
      return query_rows + (kQueryTile + (key - keys.first) / kStep % 2 * 2 * kStep) * kPitch;
    };
    const auto fetch = [&](int key) {
      if (key < keys.end) {
        Fetch<kStep>(stage(key), key_rows, k.row_stride, key, keys.end);
        Fetch<kStep>(stage(key) + kStep * kPitch, value_rows, v.row_stride, key, keys.end);
      }
      CommitCopies();
    };

    fetch(keys.first);
    FusedAttention state;
    for (int start = keys.first; start < keys.end; start += kStep) {
      fetch(start + kStep);
      const int key = start + warp_key;
      const bool wanted = key < warp_keys.end && key + KeyTile > warp_keys.first;
      float biases[KeyTile / 8][4];
      if (wanted) LoadBiases(biases, mask, batch, head, warp_query, key, sizes);
      WaitForCopies<1>();
      if constexpr (Warpgroups) ShowToProducts();
      __syncthreads();
      if (start == keys.first) state.tiles_.LoadQueries(warp_rows);
      const T* const rows = stage(start) + warp_key * kPitch;
      const int whole_end = Causal ? Min(warp_keys.end, group_query + 1) : warp_keys.end;
      const auto score = [&](float product, int i) {
        const float bias = biases[i / 4][i % 4];
        if constexpr (kSameType<Scoring, float>) {
          return fmaf(product, scoring, bias);
        } else {
          const float value =
              scoring(product, batch, head, Min(warp_query + QueryOf(i), sizes.queries - 1),
                      Min(key + KeyOf(i), sizes.keys - 1));
          return bias == 0 ? value : bias;
        }
      };
      if (FastPath && wanted && key + KeyTile <= whole_end) {
        state.template Attend<FastPath>(rows, score, warp_query - key, KeyTile);
      } else if (wanted) {
        state.template Attend<false>(rows, score, warp_query - key, warp_keys.end - key);
      }
      __syncthreads();
    }
    if (keys.first >= keys.end) {  // The queries are still on their way.
      WaitForCopies<0>();
      __syncthreads();
    }
    if constexpr (SplitKeys) {
      state.MergeIntoFirstWarp(reinterpret_cast<float*>(query_rows + kQueryTile * kPitch));
      if (threadIdx.x >= 32) return;
    }
    if constexpr (kSameType<Out, HeadRows<T>>) {
      state.Write(warp_rows, out.At(batch, warp_query, head), out.row_stride,
                  sizes.queries - warp_query, zeros);
    } else {
      state.WritePart(out.At(sizes, batch, 0, head, blockIdx.x % parts), sizes.queries);
    }
  }

 private:
  using Tiles = AttentionTiles<T, HeadSize, KeyTile, Warpgroups>;
  static constexpr int kHead = Tiles::kHead;
  static constexpr int kPitch = Tiles::kPitch;
  static constexpr int kQueryTile = SplitKeys ? 16 : 16 * Warps;
  static constexpr int kStep = SplitKeys ? Warps * KeyTile : KeyTile;  // The keys of a stage.
  static constexpr int kVector = 16 / sizeof(T);
  static constexpr float kLog2E = 1.44269504F;

  struct Span {
    int first, end;
  };

  static int PartsOf(HeadRows<T>) { return 1; }
  static int PartsOf(PartResults<float, HeadSize> results) { return results.parts; }

  static float MinusInfinity() { return BitCast<float>(0xff800000U); }

  // Where in a tile this lane's score number i is.
  static int QueryOf(int i) { return threadIdx.x % 32 / 4 + i / 2 % 2 * 8; }
  static int KeyOf(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

  // The keys that any of Count queries may attend to.
  template <int Count>
  static Span KeysOf(AllKeys, int, int, int first_query, AttentionSizes sizes) {
    if (Count < kQueryTile && first_query >= sizes.queries) return {0, 0};
    return {0, Causal ? Min(sizes.keys, first_query + Count) : sizes.keys};
  }

  template <int Count>
  static Span KeysOf(KeyRanges ranges, int batch, int head, int first_query, AttentionSizes sizes) {
    Span span = {sizes.keys, 0};
    const auto widen = [&](Span other) {
      span = {Min(span.first, other.first), -Min(-span.end, -other.end)};
    };
    const int end_query = Min(first_query + Count, sizes.queries);
    for (int query = first_query + threadIdx.x % 32; query < end_query; query += 32) {
      widen({*ranges.first.At(batch, query, head), *ranges.end.At(batch, query, head)});
    }
#pragma unroll
    for (int lanes = 1; lanes < 32; lanes *= 2) widen(ShuffleXor(span, lanes));
    return {span.first, Min(span.end, KeysOf<Count>(AllKeys{}, 0, 0, first_query, sizes).end)};
  }

  // Rows past `end`, and the columns that pad the head, become zeros.
  template <int Rows>
  static void Fetch(T* to, const T* rows, int64_t row_stride, int first, int end) {
    constexpr int kPerRow = kHead / kVector;
    const T* start = rows + first * row_stride;
#pragma unroll
    for (int round = 0; round < Rows * kPerRow; round += 32 * Warps) {
      const int row = (round + threadIdx.x) / kPerRow;
      const int column = (round + threadIdx.x) % kPerRow * kVector;
      if (Rows * kPerRow % (32 * Warps) != 0 && row >= Rows) break;
      const bool valid = first + row < end && column < HeadSize;
      CopyAsync(to + Tiles::Place(row, column), valid ? start + row * row_stride + column : start,
                valid);
    }
  }

  static void LoadBiases(float (&biases)[KeyTile / 8][4], NoMask, int, int, int, int,
                         AttentionSizes) {
#pragma unroll
    for (int i = 0; i < KeyTile / 2; ++i) biases[i / 4][i % 4] = 0;
  }

  template <typename M, bool PerQuery>
  static void LoadBiases(float (&biases)[KeyTile / 8][4], Mask<M, PerQuery> mask, int batch,
                         int head, int warp_query, int first_key, AttentionSizes sizes) {
    const M* start = mask.data + batch * mask.batch_stride + head * mask.head_stride;
#pragma unroll
    for (int i = 0; i < KeyTile / 2; ++i) {
      const int query = PerQuery ? Min(warp_query + QueryOf(i), sizes.queries - 1) : 0;
      const int key = Min(first_key + KeyOf(i), sizes.keys - 1);
      const M entry = start[query * mask.query_stride + key * mask.key_stride];
      if constexpr (kSameType<M, bool>) {
        biases[i / 4][i % 4] = entry ? 0 : MinusInfinity();
      } else {
        biases[i / 4][i % 4] = static_cast<float>(Widen(entry));
      }
    }
  }

  static float QuadMax(float x) {
    x = fmaxf(x, ShuffleXor(x, 1));
    return fmaxf(x, ShuffleXor(x, 2));
  }

  // Takes in a tile's first `count` keys. The warp's first query is at `diagonal` among them. In a
  // Whole tile, every key is there and comes no later than any query.
  template <bool Whole, typename Score>
  void Attend(const T* keys, Score score_of, int diagonal, int count) {
    float scores[KeyTile / 8][4] = {};
    tiles_.template Score<Whole>(keys, count, scores);
    float peaks[2] = {peaks_[0], peaks_[1]};
#pragma unroll
    for (int i = 0; i < KeyTile / 2; ++i) {
      const int key = KeyOf(i);
      const bool allowed = Whole || (key < count && (!Causal || key <= diagonal + QueryOf(i)));
      float& score = scores[i / 4][i % 4];
      score = allowed ? score_of(score, i) : MinusInfinity();
      peaks[i / 2 % 2] = fmaxf(peaks[i / 2 % 2], score);
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float peak = QuadMax(peaks[row]);
      peaks[row] = peak == MinusInfinity() ? 0 : peak;
      const float shrink = FlushedExp2((peaks_[row] - peaks[row]) * kLog2E);
      peaks_[row] = peak;
      totals_[row] *= shrink;
#pragma unroll
      for (int i = 0; i < kHead / 4; ++i) result_[i / 2][2 * row + i % 2] *= shrink;
    }
#pragma unroll
    for (int i = 0; i < KeyTile / 2; ++i) {
      float& score = scores[i / 4][i % 4];
      score = FlushedExp2((score - peaks[i / 2 % 2]) * kLog2E);
      totals_[i / 2 % 2] += score;
    }
    tiles_.template Mix<Whole>(keys + kStep * kPitch, count, scores, result_);
  }

  // Each warp has attended to a share of the keys, with peaks of its own.
  void MergeIntoFirstWarp(float* scratch) {
    constexpr int kNumbers = kHead / 2 + 4;
    const auto number = [&](int warp, int i) -> float& {
      return scratch[(warp * kNumbers + i) * 32 + threadIdx.x % 32];
    };
#pragma unroll
    for (int i = 0; i < kNumbers; ++i) {
      const int rest = i - kHead / 2;
      number(threadIdx.x / 32, i) = rest < 0   ? result_[i / 4][i % 4]
                                    : rest < 2 ? peaks_[rest]
                                               : totals_[rest - 2];
    }
    __syncthreads();
    if (threadIdx.x >= 32) return;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float peak = MinusInfinity();
      for (int warp = 0; warp < Warps; ++warp) peak = fmaxf(peak, number(warp, kHead / 2 + row));
      peaks_[row] = peak;
      if (peak == MinusInfinity()) peak = 0;
#pragma unroll 2
      for (int warp = 0; warp < Warps; ++warp) {
        const float share = FlushedExp2((number(warp, kHead / 2 + row) - peak) * kLog2E);
        const auto add = [&](float& sum, int i) {
          sum = fmaf(number(warp, i), share, warp == 0 ? 0 : sum);
        };
        add(totals_[row], kHead / 2 + 2 + row);
#pragma unroll
        for (int i = 0; i < kHead / 4; ++i) {
          add(result_[i / 2][2 * row + i % 2], i / 2 * 4 + 2 * row + i % 2);
        }
      }
    }
  }

  float Total(int row) const {
    const float total = totals_[row] + ShuffleXor(totals_[row], 1);
    return total + ShuffleXor(total, 2);
  }

  void WritePart(float* rows, int row_count) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float total = Total(row);
      const float factor = total == 0 ? 0 : 1 / total;
      if (lane / 4 + 8 * row >= row_count) continue;
      float* const own = rows + (lane / 4 + 8 * row) * (HeadSize + 2);
#pragma unroll
      for (int d = 0; d < HeadSize / 8; ++d) {
        Store<2>(own + 8 * d + lane % 4 * 2,
                 {{result_[d][2 * row] * factor, result_[d][2 * row + 1] * factor}});
      }
      if (lane % 4 == 0) Store<2>(own + HeadSize, {{peaks_[row], total}});
    }
  }

  // Goes through the warp's own query rows, so that whole vectors reach memory.
  void Write(T* rows, T* out, int64_t row_stride, int row_count, Zeros zeros) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float total = Total(row);
      const float factor = 1 / total;
      const bool is_zero = GivesZeros(zeros, total);
      const auto result = [&](int d, int i) {
        return Narrow<T>(is_zero ? 0 : result_[d][2 * row + i] * factor);
      };
#pragma unroll
      for (int d = 0; d < kHead / 8; ++d) {
        Store<2>(rows + Tiles::Place(lane / 4 + 8 * row, 8 * d + lane % 4 * 2),
                 {{result(d, 0), result(d, 1)}});
      }
    }
    __syncwarp();
    constexpr int kPerRow = HeadSize / kVector;
#pragma unroll
    for (int round = 0; round < 16 * kPerRow; round += 32) {
      const int row = (round + lane) / kPerRow;
      const int column = (round + lane) % kPerRow * kVector;
      if (row < Min(16, row_count))
        Store<kVector>(out + row * row_stride + column,
                       Load<kVector>(rows + Tiles::Place(row, column)));
    }
  }

  Tiles tiles_;
  float result_[kHead / 8][4] = {};
  float peaks_[2] = {MinusInfinity(), MinusInfinity()};
  float totals_[2] = {};  // Of this lane's keys.
};

}  // namespace kiln
