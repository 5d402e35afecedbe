#pragma once

#include "tests/emulator/tensor_map_fields.h"

// A host model of kernels/device/tensor_map.h. A copy is done as soon as it is asked for, so a
// stage that is still in use gets spoilt.

namespace kiln {

inline bool ElectOne() { return threadIdx.x % 32 == 0; }
template <int Count>
inline void LowerRegistersTo() {}
template <int Count>
inline void RaiseRegistersTo() {}
inline void PrefetchMap(const TensorMap& /*map*/) {}

inline void CopyModelRow(void* tile, int row, const emulator::TensorMapFields& map, const int* at) {
  for (int byte = 0; byte < 128; byte += map.element_bytes) {
    const unsigned char* from = map.start;
    bool inside = true;
    for (int axis = 0; axis < map.rank; ++axis) {
      const int place = at[axis] + (axis == 0 ? byte / map.element_bytes : 0);
      inside &= place >= 0 && place < map.sizes[axis];
      from += place * map.byte_strides[axis];
    }
    float element = 0;
    if (inside) __builtin_memcpy(&element, from, map.element_bytes);
    if (map.rounds_to_tf32 != 0) element = RoundToTf32(element);
    __builtin_memcpy(static_cast<unsigned char*>(tile) + 128 * row + (byte ^ row % 8 * 16),
                     &element, map.element_bytes);
  }
}

inline const emulator::TensorMapFields& BeginModelCopy(void* to, uint64_t* counter,
                                                       const TensorMap& opaque, int rank,
                                                       const int* at, bool windows) {
  const auto& map = *reinterpret_cast<const emulator::TensorMapFields*>(&opaque);
  if (SharedAddress(to) % 1024 != 0 || at[0] * map.element_bytes % 16 != 0)
    emulator::machine->fail("a tile's copy is misaligned", 0);
  if (map.rank != rank || windows != (map.row_axis == 0))
    emulator::machine->fail("a tile's copy does not match its map", 0);
  ArrivalsModel::At(counter).Count(0, -128 * map.rows);
  return map;
}

template <int Rank>
inline void CopyBox(void* to, uint64_t* counter, const TensorMap& opaque, const int (&at)[Rank]) {
  const auto& map = BeginModelCopy(to, counter, opaque, Rank, at, false);
  int place[Rank];
  __builtin_memcpy(place, at, sizeof place);
  for (int row = 0; row < map.rows; ++row, ++place[map.row_axis]) CopyModelRow(to, row, map, place);
}

template <int Rank>
inline void CopyWindows(void* to, uint64_t* counter, const TensorMap& opaque, const int (&at)[Rank],
                        const int (&offsets)[Rank - 2]) {
  const auto& map = BeginModelCopy(to, counter, opaque, Rank, at, true);
  int window[Rank];
  __builtin_memcpy(window, at, sizeof window);
  for (int row = 0; row < map.rows; ++row) {
    int place[Rank];
    __builtin_memcpy(place, window, sizeof place);
    for (int i = 0; i < Rank - 2; ++i) {
      if (window[i + 1] < map.first[i] || window[i + 1] > map.sizes[i + 1] - 1 + map.last[i] ||
          offsets[i] < 0 || offsets[i] >> 16 / (Rank - 2) != 0) {
        emulator::machine->fail("a window is outside what its map allows", 0);
      }
      place[i + 1] += offsets[i];
    }
    CopyModelRow(to, row, map, place);
    int i = 0;
    for (; i < Rank - 2 && (window[i + 1] += map.steps[i]) >= map.sizes[i + 1] + map.last[i]; ++i)
      window[i + 1] = map.first[i];
    if (i == Rank - 2) ++window[Rank - 1];
  }
}

}  // namespace kiln
