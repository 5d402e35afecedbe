#pragma once

#include <cstdint>
#include <vector>

#include "lowering/codegen/kernel.h"
#include "lowering/fusion/loop.h"

namespace kiln::codegen {

// How a persistent loop is spread over the GPU. Each of the `parts` is an equal run of the elements
// of every value. The blocks of its cluster share its sums, and each repeats all its other work.
struct LoopSchedule {
  int64_t parts = 1;
  int cluster = 1;
  int threads = 256;
};

// How a cluster does a phase's sums, of which each block takes a `run`. `lanes` neighbouring
// threads share `rows` of them, and each takes `items` runs of `width` columns.
struct SumSchedule {
  int64_t run = 1;
  int lanes = 1;
  int rows = 1;
  int items = 1;
  int width = 1;
};
// Its `rows` are more than its `lanes` if there are too many for the cluster.
SumSchedule ChooseSumSchedule(const fusion::RowSpace& space, const LoopSchedule& schedule);

// Those for so many parts whose values fit on the chip, and that run all at once. Best first.
std::vector<LoopSchedule> ChooseLoopSchedules(const Context& context, const fusion::Loop& loop,
                                              int64_t parts);

}  // namespace kiln::codegen
