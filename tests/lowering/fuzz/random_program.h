#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/graph_files.h"
#include "core/host_tensor.h"
#include "lowering/ir/graph.h"
#include "lowering/plan/options.h"

namespace kiln::fuzz {

struct RandomProgram {
  ir::Graph graph;
  std::vector<HostTensor> inputs;
  std::shared_ptr<const BlobReader> weights;
  CompileOptions options;
  // Sums take small whole numbers, so their order does not matter, and most programs must give the
  // evaluator's values exactly. The exception is one with attention.
  double tolerance = 0;
};

// The same program for a seed every time.
RandomProgram MakeRandomProgram(uint64_t seed);
// The same for a counted loop with a random body.
RandomProgram MakeRandomLoop(uint64_t seed);

}  // namespace kiln::fuzz
