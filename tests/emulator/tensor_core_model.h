#pragma once

// A host model of kernels/device/tensor_core.h, with the fragment layouts of the PTX manual.

namespace kiln {

// Dynamic shared memory is promised no better alignment than this.
inline constexpr unsigned kFirstSharedAddress = 128;

inline unsigned SharedAddress(const void* pointer) {
  return static_cast<const unsigned char*>(pointer) - EmulatedDynamicShared() + kFirstSharedAddress;
}
inline void* FromSharedAddress(unsigned address) {
  return EmulatedDynamicShared() + (address - kFirstSharedAddress);
}

// The running thread's asynchronous work of one kind. Each item completes as late as it may: when
// its group is waited for.
template <typename Item>
class InFlight {
 public:
  static void Start(const Item& item) {
    Counts& own = OwnCounts();
    if (own.started - own.completed == kMost) emulator::machine->fail("too much is in flight", 0);
    EntryAt(own.started++) = {item, own.groups};
  }
  static void Commit() { ++OwnCounts().groups; }
  static void Wait(int pending) {
    Counts& own = OwnCounts();
    while (own.completed < own.started && EntryAt(own.completed).group < own.groups - pending) {
      EntryAt(own.completed++).item.Complete();
    }
  }

 private:
  static constexpr int kThreads = 256;
  static constexpr int kMost = 256;
  struct Entry {
    Item item;
    int group;
  };
  struct Counts {
    int started, completed, groups;
  };

  static Counts& OwnCounts() {
    __shared__ Counts counts[kThreads];  // Each block finds it poisoned, and so starts afresh.
    if (counts[threadIdx.x].groups < 0) counts[threadIdx.x] = {};
    return counts[threadIdx.x];
  }
  static Entry& EntryAt(int number) {
    static Entry entries[kThreads][kMost];
    return entries[threadIdx.x][number % kMost];
  }
};

struct RunningCopy {
  Pack<uint32_t, 4> words;
  uint32_t* to;

  void Complete() const { Store<4>(to, words); }
};

inline void CopyAsync(void* to, const void* from, bool valid) {
  auto* const words = static_cast<uint32_t*>(to);
  InFlight<RunningCopy>::Start({Load<4>(static_cast<const uint32_t*>(from), valid), words});
  Store<4>(words, {{~0U, ~0U, ~0U, ~0U}});
}
inline void CommitCopies() { InFlight<RunningCopy>::Commit(); }
template <int Pending>
inline void WaitForCopies() {
  InFlight<RunningCopy>::Wait(Pending);
}

// Every lane's `own`, until the next call.
template <typename T>
inline const Pack<T, 32>& FromAllLanes(const T& own) {
  static Pack<T, 32> by_warp[32];
  __syncwarp();
  by_warp[threadIdx.x / 32].at[threadIdx.x % 32] = own;
  __syncwarp();
  return by_warp[threadIdx.x / 32];
}

template <bool Transposed>
inline void LoadMatrices(uint32_t (&to)[4], const void* row) {
  const auto& rows = FromAllLanes(Load<8>(static_cast<const uint16_t*>(row)));
  const unsigned group = threadIdx.x % 32 / 4;
  const unsigned pair = 2 * (threadIdx.x % 4);
  for (unsigned matrix = 0; matrix < 4; ++matrix) {
    const auto at = [&](unsigned i, unsigned j) -> uint32_t {
      return Transposed ? rows.at[8 * matrix + j].at[i] : rows.at[8 * matrix + i].at[j];
    };
    to[matrix] = at(group, pair) | at(group, pair + 1) << 16;
  }
}

template <typename T>
inline double DotOfWords(uint32_t x, uint32_t y) {
  if constexpr (sizeof(T) == 4) {
    constexpr uint32_t kTf32Bits = 0xffffe000;
    return double{BitCast<float>(x & kTf32Bits)} * BitCast<float>(y & kTf32Bits);
  } else {
    using Elements = Pack<T, 4 / sizeof(T)>;
    double dot = 0;
    for (unsigned i = 0; i < 4 / sizeof(T); ++i)
      dot += 1.0 * Widen(BitCast<Elements>(x).at[i]) * Widen(BitCast<Elements>(y).at[i]);
    return dot;
  }
}

template <typename T, typename Sum>
inline void MultiplyAdd(Sum (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  const auto& lanes = FromAllLanes(Pack<uint32_t, 8>{{a[0], a[1], a[2], a[3], b0, b1}});
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned column = 2 * (threadIdx.x % 4) + i % 2;
    double total = sum[i];
    for (unsigned k = 0; k < 4; ++k) {
      const auto& row_part = lanes.at[threadIdx.x % 32 / 4 * 4 + k].at;
      const auto& column_part = lanes.at[4 * column + k].at;
      total += DotOfWords<T>(row_part[i / 2], column_part[4]) +
               DotOfWords<T>(row_part[i / 2 + 2], column_part[5]);
    }
    sum[i] = static_cast<Sum>(total);
  }
}

template <typename T>
inline uint32_t NarrowPair(float low, float high) {
  return BitCast<uint32_t>(Pack<T, 2>{{Narrow<T>(low), Narrow<T>(high)}});
}

template <typename T>
inline uint32_t MultiplyAddPair(uint32_t a, uint32_t b, uint32_t c) {
  const auto of_half = [&](int half) {
    const auto part = [&](uint32_t pair) { return Widen(BitCast<Pack<T, 2>>(pair).at[half]); };
    return static_cast<float>(double{part(a)} * part(b) + part(c));
  };
  return NarrowPair<T>(of_half(0), of_half(1));
}

inline uint32_t MaskAndSet(uint32_t x, uint32_t mask, uint32_t bits) { return (x & mask) | bits; }

inline float RoundToTf32(float x) {
  return BitCast<float>(x != x ? 0x7fffe000 : (BitCast<uint32_t>(x) + 0x1000) & 0xffffe000);
}

}  // namespace kiln
