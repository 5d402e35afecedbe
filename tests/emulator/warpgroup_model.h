#pragma once

// A host model of kernels/device/warpgroup.h. A product is worked out when it is started, and its
// factors must be the same when it is waited for.

namespace kiln {

inline uint32_t DescribedWord(uint64_t descriptor, unsigned row, unsigned word) {
  if (descriptor >> 62 != 1) emulator::machine->fail("only the 128-byte swizzle is modelled", 0);
  const unsigned start = (descriptor & 0x3fff) * 16;
  const unsigned group_bytes = (descriptor >> 32 & 0x3fff) * 16;
  const unsigned plain = start + row / 8 * group_bytes + row % 8 * 128 + 4 * word;
  return *static_cast<const uint32_t*>(FromSharedAddress(plain ^ (plain >> 7 & 7) << 4));
}

// The first 32 bytes of one row.
inline Pack<uint32_t, 8> DescribedRow(uint64_t descriptor, unsigned row) {
  Pack<uint32_t, 8> words;
  for (unsigned i = 0; i < 8; ++i) words.at[i] = DescribedWord(descriptor, row, i);
  return words;
}

struct RunningProduct {
  uint64_t a, b;  // The first is 0 if it is in registers.
  unsigned columns;
  uint64_t checksum;

  // Of one row of each factor; the four warps cover them all.
  uint64_t Checksum() const {
    uint64_t hash = 0;
    if (a != 0) {
      for (const uint32_t word : DescribedRow(a, threadIdx.x % 64).at) hash = 31 * hash + word;
    }
    for (const uint32_t word : DescribedRow(b, threadIdx.x % columns).at) hash = 31 * hash + word;
    return hash;
  }
  void Complete() const {
    if (Checksum() != checksum) emulator::machine->fail("a running product's factor changed", 0);
  }
};

inline void ShowToProducts() {}
inline void BeginProducts() {}
inline void CommitProducts() { InFlight<RunningProduct>::Commit(); }
template <int Pending>
inline void WaitForProducts() {
  InFlight<RunningProduct>::Wait(Pending);
}
template <typename T>
inline void Pin(T& /*value*/) {}

// `row_of_a` gives the 32 bytes of each of the warp's 16 rows.
template <typename T, int Columns, typename Sum, typename Rows>
inline void StartModelProduct(Sum (&sum)[Columns / 8][4], Rows row_of_a, RunningProduct product,
                              bool adds) {
  const unsigned lane = threadIdx.x % 32;
  for (unsigned i = 0; i < Columns / 2; ++i) {
    const auto row = row_of_a(i / 2 % 2 * 8 + lane / 4);
    const auto column = DescribedRow(product.b, i / 4 * 8 + lane % 4 * 2 + i % 2);
    double total = adds ? sum[i / 4][i % 4] : 0;
    for (unsigned k = 0; k < 8; ++k) total += DotOfWords<T>(row.at[k], column.at[k]);
    sum[i / 4][i % 4] = static_cast<Sum>(total);
  }
  product.checksum = product.Checksum();
  InFlight<RunningProduct>::Start(product);
}

template <typename T, int Columns, typename Sum>
inline void StartProduct(Sum (&sum)[Columns / 8][4], uint64_t a, uint64_t b) {
  const auto row_of_a = [&](unsigned row) {
    return DescribedRow(a, threadIdx.x % 128 / 32 * 16 + row);
  };
  StartModelProduct<T, Columns>(sum, row_of_a, {a, b, Columns, 0}, true);
}

template <int Columns>
inline void StartHeldProduct(float (&sum)[Columns / 8][4], const uint32_t (&a)[4], uint64_t b,
                             int adds) {
  const auto& lanes = FromAllLanes(Pack<uint32_t, 4>{{a[0], a[1], a[2], a[3]}});
  const auto row_of_a = [&](unsigned row) {
    Pack<uint32_t, 8> words;
    for (unsigned k = 0; k < 8; ++k)
      words.at[k] = lanes.at[row % 8 * 4 + k % 4].at[row / 8 + k / 4 * 2];
    return words;
  };
  StartModelProduct<float, Columns>(sum, row_of_a, {0, b, Columns, 0}, adds != 0);
}

template <typename T>
inline void StartProductDownRows(float (*sum)[4], const uint32_t (&a)[4], uint64_t b) {
  const auto& lanes = FromAllLanes(Pack<uint32_t, 4>{{a[0], a[1], a[2], a[3]}});
  const unsigned lane = threadIdx.x % 32;
  for (unsigned i = 0; i < 32; ++i) {
    const unsigned column = i / 4 * 8 + lane % 4 * 2 + i % 2;
    const auto of_b = [&](unsigned k) {
      return DescribedWord(b, k, column / 2) >> (column % 2 * 16) & 0xffff;
    };
    double total = sum[i / 4][i % 4];
    for (unsigned pair = 0; pair < 8; ++pair) {
      total += DotOfWords<T>(lanes.at[lane / 4 * 4 + pair % 4].at[i / 2 % 2 + pair / 4 * 2],
                             of_b(2 * pair) | of_b(2 * pair + 1) << 16);
    }
    sum[i / 4][i % 4] = static_cast<float>(total);
  }
  RunningProduct product{0, b, 16, 0};
  product.checksum = product.Checksum();
  InFlight<RunningProduct>::Start(product);
}

}  // namespace kiln
