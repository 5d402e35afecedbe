#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "kiln/plan/plan.pb.h"
#include "lowering/fusion/group.h"
#include "lowering/plan/options.h"
#include "lowering/plan/target.h"

namespace kiln::codegen {

// A buffer that a step reads or writes: a node's value, or scratch memory that belongs to the node.
struct BufferRef {
  ir::NodeId node = ir::kNoNode;
  int part = 0;  // 0 is the value.
  TensorType type;
  int64_t shares = 0;  // If it is reached through a table, as Buffer::table in plan.proto says.
};

// The BufferRef::shares of the nodes that have any.
using Shares = std::map<ir::NodeId, int64_t>;

struct Operands {
  std::vector<BufferRef> reads;
  std::vector<BufferRef> writes;
};

// CUDA source and the way to launch it; see Kernel and Launch in plan.proto.
struct Kernel {
  std::string name;
  std::string source;
  std::string fields, body;  // The parts of `source` within the parameter and the function.
  std::set<std::string> headers;
  int64_t blocks = 1;
  int threads = 1;
  int shared_bytes = 0;
  int cluster_blocks = 1;
  std::vector<uint64_t> words;
  std::vector<plan::TensorMap> maps;
};

// Interchangeable kernels for one step. The first is the heuristic's choice; only the tuned tier
// has others.
struct KernelStep {
  std::string form;  // "pointwise[1024]", "rows[128, 768]"
  Operands operands;
  std::vector<Kernel> candidates;
};

struct Context {
  const ir::Graph& graph;
  const fusion::Placement& placement;
  Target target;
  Tier tier = Tier::kLiteral;
  // The Status::site under which a node's failures are reported.
  std::function<int(ir::NodeId)> check_site;
  // Has the names of the kernels that failed to compile; see PlanRequest::declined. May be null.
  const std::map<std::string, std::string>* declined = nullptr;
  const Shares* shares = nullptr;  // May be null.

  bool Failed(const Kernel& kernel) const { return declined && declined->contains(kernel.name); }
  bool generic() const { return tier == Tier::kGeneric; }
  int64_t SharesOf(ir::NodeId id) const {
    return shares && shares->contains(id) ? shares->at(id) : 0;
  }
  BufferRef ValueOf(ir::NodeId id) const {
    return {id, 0, {graph[id].dtype, graph[id].bounds()}, SharesOf(id)};
  }
  Operands OperandsOf(const fusion::Group& group) const {
    Operands operands;
    for (const ir::NodeId id : group.reads) operands.reads.push_back(ValueOf(id));
    for (const ir::NodeId id : group.writes) operands.writes.push_back(ValueOf(id));
    return operands;
  }
};

}  // namespace kiln::codegen
