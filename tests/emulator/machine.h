#pragma once

// What a kernel compiled for the host sees of the emulator. Includes nothing, to compile quickly.

namespace kiln::emulator {

inline constexpr int kWarpSize = 32;

struct Index {
  unsigned x = 0;
};

// What the lanes of a warp handed to one exchange.
struct Exchange {
  unsigned lanes;                    // Those that took part.
  const unsigned long long* values;  // By lane.
};

struct Machine {
  Index thread, block, block_size, grid_size;
  unsigned char* dynamic_shared = nullptr;
  unsigned char* const* cluster_shared = nullptr;  // That of each block of the cluster.
  // Waits for the cluster's other live threads, which must come to the same `line`.
  void (*barrier)(int line) = nullptr;
  // Waits for the live lanes in `mask`, which must come with the same mask.
  Exchange (*exchange)(unsigned mask, unsigned long long value) = nullptr;
  // Lets other threads run for as long as `byte` has that value.
  void (*await_change)(const unsigned char* byte, int value) = nullptr;
  // Ends the launch with an error. Does not return.
  void (*fail)(const char* reason, int line) = nullptr;
};

// Runs a kernel for `machine->thread`, with `size` bytes of parameter.
using Entry = void (*)(const Machine* machine, const void* parameter, unsigned long size);

}  // namespace kiln::emulator
