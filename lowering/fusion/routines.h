#pragma once

#include <vector>

#include "lowering/fusion/strided.h"
#include "lowering/ir/graph.h"

// A routine is a node that a library or a hand-written kernel computes from operands in memory.

namespace kiln::fusion {

bool IsRoutine(const ir::Graph& graph, const ir::Node& node);
// Whether the node is sums whose kernel takes on the elementwise work that follows them.
bool HasTail(const ir::Node& node);

// The most places that a block selects from a row that it cannot hold.
inline constexpr int64_t kMostSelected = 1024;
// The longest row that a block holds.
constexpr int64_t LongestWholeSort(int key_bytes) { return key_bytes <= 4 ? 8192 : 2048; }
// True for a Sort that a generated kernel does with at most a block for each row. The rest go to
// CUB.
bool SortsInOneBlock(const ir::Node& keys, int64_t kept);
// How many bytes of a Sort's keys may be other than zero.
int KeyBytes(const ir::Graph& graph, const ir::Node& sort);

// How many neighbouring updates of a Scatter share each of its indices that come from data.
int64_t ScatteredRowLength(const ir::Graph& graph, const ir::Node& scatter);
inline constexpr int64_t kMaxPrivateBytes = 32 << 10;
// Updates that a block takes for each element of its own copy, so that merging the copy is cheap.
inline constexpr int64_t kUpdatesPerPrivateElement = 8;
// Whether a Scatter that combines is so contended that each block keeps a copy of its result.
bool HasPrivateTotals(const ir::Graph& graph, const ir::Node& scatter);

// The most rows of a 16-bit Product that is done with no tiles in shared memory.
inline constexpr int64_t kMostThinRows = 32;

// Whether neighbouring threads take neighbouring rows of a Scan. Otherwise a warp shares a row.
constexpr bool ScansWithThreadPerRow(int64_t inner_elements) { return inner_elements >= 8; }

// The node whose memory a generated Conv reads as its dense input, and widens.
ir::NodeId DepthwiseImage(const ir::Graph& graph, const ir::Node& conv);

// How a routine reads each of its inputs: through its views if the routine takes those strides, and
// otherwise as a dense copy, whose base is then the input itself. A MatMul's factors have rank 3.
std::vector<StridedView> RoutineOperands(const ir::Graph& graph, const ir::Node& node);

}  // namespace kiln::fusion
