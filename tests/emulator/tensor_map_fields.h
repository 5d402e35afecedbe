#pragma once

// What the emulator keeps in the 128 bytes of a tensor map. Includes nothing, to compile quickly.

namespace kiln::emulator {

// As TensorMap in plan.proto.
struct TensorMapFields {
  const unsigned char* start;
  long long byte_strides[5];
  int sizes[5];
  short rank, element_bytes, rounds_to_tf32, rows;
  short row_axis;  // 0 for windows.
  short first[3], last[3], steps[3];
};

}  // namespace kiln::emulator
