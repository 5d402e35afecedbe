#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "lowering/fusion/group.h"

// A persistent loop is one kernel for all the turns of a small counted loop, such as a recurrent
// layer. Its weights stay in registers and its values in shared memory. Parts of it that never
// meet, such as the sequences of a batch, each get a block, or a cluster of blocks, of their own.

namespace kiln::fusion {

// At under a microsecond a turn, it lasts no longer than other large kernels. It cannot pause.
inline constexpr int64_t kMostPersistentTurns = 1 << 16;
// The terms of a turn's sums that one block takes. Their weights fill three quarters of its
// registers.
inline constexpr int64_t kMostTermsInBlock = 48 << 10;
constexpr int MostClusterBlocks(int architecture) { return architecture >= 90 ? 8 : 1; }
// A cluster lies within one group of multiprocessors, so larger ones leave some of those idle.
constexpr int64_t ClustersAtOnce(int multiprocessors, int blocks) {
  return (blocks > 2 ? multiprocessors * 7 / 8 : multiprocessors) / blocks;
}

struct Loop {
  struct Carried {
    ir::NodeId state, initial, next;
  };
  // Stored nodes with equally many elements, of which only the first may be a Reduce. A barrier
  // follows each phase.
  using Phase = std::vector<ir::NodeId>;

  ir::NodeId turn = ir::kNoNode;
  int64_t turns = 0;
  std::vector<Carried> carried;
  std::vector<Phase> phases;
  // All the members, and what they read from outside. It writes the Rows and the last States.
  Group group;
};

// The While node `owner` with its `body`, unless they hold something that such a kernel cannot do.
std::optional<Loop> JoinLoop(const ir::Graph& graph, ir::NodeId owner, std::span<const Group> body);

}  // namespace kiln::fusion
