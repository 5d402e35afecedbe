#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "tests/emulator/machine.h"

namespace kiln::emulator {

// The order in which blocks, warps and lanes take turns. Each warp runs as far as it can before the
// next starts, so a missing barrier gives a wrong result in at least one of the two.
enum class Schedule : uint8_t { kForward, kReverse };

struct Grid {
  Entry entry = nullptr;
  int64_t blocks = 1;
  int threads = 1;
  int dynamic_shared_bytes = 0;
  int cluster_blocks = 1;  // The blocks of a cluster can have no static shared memory.
  std::span<std::byte> static_shared;
  std::span<const uint64_t> parameter;
};

// Runs a launch on the calling thread, one cluster of blocks at a time. A fault, a barrier that
// cannot complete or a kernel that never ends is an INTERNAL error. Thread-safe: launches take
// turns.
absl::Status RunGrid(const Grid& grid, Schedule schedule);

}  // namespace kiln::emulator
