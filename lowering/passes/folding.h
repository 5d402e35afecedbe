#pragma once

#include <functional>

#include "absl/container/flat_hash_map.h"
#include "core/graph_files.h"
#include "core/host_tensor.h"
#include "lowering/ir/graph.h"

namespace kiln::passes {

using FoldedValues = absl::flat_hash_map<ir::NodeId, HostTensor>;

// The values of those nodes that `wanted` picks and that are constant and cheap to work out here.
FoldedValues FoldConstants(const ir::Graph& graph, const BlobReader* weights,
                           const std::function<bool(ir::NodeId)>& wanted);

}  // namespace kiln::passes
