#include "lowering/ir/evaluator.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/stopwatch.h"
#include "lowering/ir/blocks.h"
#include "lowering/ir/budget.h"
#include "lowering/ir/error.h"
#include "lowering/ir/eval/elementwise.h"
#include "lowering/ir/eval/fft.h"
#include "lowering/ir/eval/index_maps.h"
#include "lowering/ir/eval/indexing.h"
#include "lowering/ir/eval/ordering.h"
#include "lowering/ir/eval/products.h"
#include "lowering/ir/eval/reductions.h"

namespace kiln::ir {
namespace {

using eval::Array;

[[noreturn]] void Throw(const absl::Status& status) {
  throw Error(status.code(), std::string(status.message()));
}

Array ToArray(const HostTensor& tensor) {
  return Array::Borrowed(tensor.dtype(), tensor.shape(), tensor.bytes().data(),
                         tensor.storage().owner);
}

HostTensor ToTensor(Array x) {
  // Bools that were only moved may still hold whatever bytes the client sent.
  if (x.dtype == DType::kBool) x = eval::Map(ScalarOp::kOr, std::array{x, x}, x.dtype);
  const TensorType type{x.dtype, x.shape};
  if (x.owner != nullptr && x.IsRowMajor()) {
    return {type, {{x.data, static_cast<size_t>(ByteSize(type))}, x.owner}};
  }
  HostTensor tensor = HostTensor::Uninitialized(type);
  eval::Copy(x, ToArray(tensor));
  return tensor;
}

class Evaluator {
 public:
  Evaluator(const Graph& graph, std::span<const HostTensor> inputs, const BlobReader* weights,
            const std::function<absl::Status()>& checkpoint, const Observer& observe)
      : graph_(graph),
        inputs_(inputs),
        weights_(weights),
        checkpoint_(checkpoint),
        observe_(observe),
        owners_(FindOwners(graph)),
        narrow_(graph),
        values_(graph.nodes.size()),
        first_dying_(graph.nodes.size() + 1, kNoNode),
        next_dying_(LastUses(graph)) {
    for (const NodeId part : narrow_.parts()) next_dying_[part] = graph.size();
    for (NodeId id = 0; id < graph.size(); ++id) {
      next_dying_[id] = std::exchange(first_dying_[next_dying_[id]], id);
    }
  }

  Evaluation Run() {
    CheckInputs();
    RunNodes(0, graph_.size());
    operands_.clear();
    Evaluation evaluation;
    for (const NodeId id : graph_.outputs) evaluation.outputs.push_back(ToTensor(values_[id]));
    for (const NodeId id : graph_.carried) {
      const Shape corner(graph_[id].rank(), 0);
      evaluation.carried.push_back(
          ToTensor(eval::PadWithZeros(values_[id], corner, graph_[id].bounds())));
    }
    return evaluation;
  }

  Array operator()(const InputOp& op) const {
    Array x = ToArray(inputs_[op.position]);
    x.shape = shape_;
    return x;
  }

  Array operator()(const ConstantOp& op) const {
    return Array::Borrowed(node_->dtype, shape_, op.bytes.data());
  }

  Array operator()(const WeightOp& op) {
    const SharedBytes& blob = Blob(op.blob);
    if (node_->byte_size() > std::ssize(blob.bytes) - op.byte_offset) {
      Invalid("a weight reaches past the end of its data, ", op.blob.ToString());
    }
    const auto bytes = blob.bytes.subspan(op.byte_offset, node_->byte_size());
    return ToArray(HostTensor({node_->dtype, shape_}, {bytes, blob.owner}));
  }

  Array operator()(const IotaOp& /*op*/) const { return eval::Iota(shape_[0]); }
  Array operator()(const ReshapeOp& /*op*/) const { return eval::Reshape(In(0), shape_); }
  Array operator()(const ViewOp& op) const { return eval::View(op, In(0), shape_); }
  Array operator()(const PadOp& op) const { return eval::Pad(In(0), op.before, In(1), shape_); }
  Array operator()(const ConcatOp& op) const { return eval::Concat(op, operands_, shape_); }
  Array operator()(const MapOp& op) const {
    return eval::Map(op.function, operands_, node_->dtype);
  }
  Array operator()(const CastOp& /*op*/) const { return eval::Cast(In(0), node_->dtype); }

  Array operator()(const BitcastOp& /*op*/) const {
    Array x = In(0);
    x.dtype = node_->dtype;
    return x;
  }

  Array operator()(const SelectOp& /*op*/) const { return eval::Select(operands_); }
  Array operator()(const ReduceOp& op) const { return eval::Reduce(op, In(0)); }
  Array operator()(const ScanOp& op) const { return eval::Scan(op, In(0)); }
  Array operator()(const GatherOp& op) const { return eval::Gather(op, In(0), From(1)); }
  Array operator()(const ScatterOp& op) const { return eval::Scatter(op, In(0), In(1), From(2)); }
  Array operator()(const SearchSortedOp& op) const { return eval::SearchSorted(op, In(0), In(1)); }
  Array operator()(const SortOp& op) const { return eval::Sort(op, In(0), shape_); }
  Array operator()(const MatMulOp& op) const {
    const NarrowFactor* factor = narrow_.Find(id_);
    if (factor == nullptr) return eval::MatMul(op, operands_, shape_);
    return eval::MatMul(op, operands_, shape_, eval::NarrowMatrix(graph_, *factor, values_));
  }
  Array operator()(const ProductOp& op) const {
    return eval::Product(In(0), op.is_split ? eval::JoinSplitFactor(In(1)) : In(1), shape_);
  }
  Array operator()(const ScoresOp& /*op*/) const { return eval::Product(In(0), In(1), shape_); }
  Array operator()(const ConvOp& op) const { return eval::Conv(op, operands_, shape_); }
  Array operator()(const AttentionOp& op) const { return eval::Attention(op, operands_, shape_); }
  Array operator()(const FftOp& op) const { return eval::Fft(op, In(0)); }
  Array operator()(const SuppressOp& op) const { return eval::Suppress(op, In(0)); }
  Array operator()(const CountOp& /*op*/) const { return eval::Count(In(0)); }
  Array operator()(const CompactOp& /*op*/) const { return eval::Compact(In(0), shape_[0]); }

  Array operator()(const CheckOp& op) const {
    const Array condition = eval::RowMajor(In(0).Distinct());
    if (std::count(condition.data, condition.At(condition.size()), std::byte{0}) != 0) {
      Throw(CheckError(op.message, DescribeOrigin(graph_, *node_)));
    }
    return {};
  }

  // RunIf() and RunWhile() do the work of these four.
  Array operator()(const BlockOp& /*op*/) const { return {}; }
  Array operator()(const IfOp& /*op*/) const { return In(0); }
  Array operator()(const StateOp& /*op*/) const { return values_[id_]; }
  Array operator()(const WhileOp& /*op*/) const { return {}; }

  Array operator()(const MergeOp& /*op*/) const { return In(IsTrue(In(0)) ? 1 : 2); }
  Array operator()(const FinalOp& /*op*/) const { return In(1); }

  // A Row's value is the whole stack, which RunWhile() has allocated.
  Array operator()(const RowOp& /*op*/) const {
    eval::Copy(In(0), values_[id_].Picked(0, *In(1).values<int64_t>()));
    return values_[id_];
  }
  Array operator()(const StackOp& /*op*/) const { return In(1).Sliced(0, 0, shape_[0]); }

 private:
  static bool IsTrue(const Array& x) { return *x.data != std::byte{0}; }

  void RunNodes(NodeId first, NodeId end) {
    for (NodeId id = first; id < end; ++id) {
      CheckCompileTime();  // When this folds constants.
      if (const NodeId owner = owners_[id]; owner != kNoNode) {
        graph_[owner].Is<IfOp>() ? RunIf(owner) : RunWhile(owner);
        id = owner;
      }
      if (!narrow_.Skips(id)) {
        values_[id] = Compute(id);
        if (observe_) observe_(id, values_[id]);
      }
      for (NodeId dead = first_dying_[id]; dead != kNoNode; dead = next_dying_[dead]) {
        values_[dead] = {};
      }
    }
  }

  void RunIf(NodeId owner) {
    const std::vector<NodeId>& inputs = graph_[owner].inputs;
    IsTrue(values_[inputs[0]]) ? RunNodes(inputs[1] + 1, inputs[2])
                               : RunNodes(inputs[2] + 1, owner);
  }

  void RunWhile(NodeId owner) {
    const WhileOp& loop = *graph_[owner].As<WhileOp>();
    const std::vector<NodeId>& inputs = graph_[owner].inputs;
    const NodeId block = inputs[0];
    for (NodeId id = block + 1; id < owner; ++id) {
      const Node& node = graph_[id];
      if (node.Is<StateOp>() && node.inputs[0] == block) values_[id] = values_[node.inputs[1]];
      if (!node.Is<RowOp>() || node.inputs[1] != block) continue;
      Shape shape = node.bounds();
      shape.insert(shape.begin(), loop.max_turns);
      values_[id] = Array::Allocate(node.dtype, shape);
    }
    std::vector<Array> next(inputs.size() / 2);
    for (int64_t turn = 0; turn < loop.max_turns; ++turn) {
      if (loop.conditional && !IsTrue(values_[inputs[1]])) return;
      PassCheckpoint();
      values_[block] = Array::Allocate(DType::kI64, {});
      *values_[block].values<int64_t>() = turn;
      RunNodes(block + 1, owner);
      for (size_t i = 0; i < next.size(); ++i) next[i] = values_[inputs[2 * i + 2]];
      for (size_t i = 0; i < next.size(); ++i) values_[inputs[2 * i + 1]] = std::move(next[i]);
    }
  }

  void PassCheckpoint() {
    constexpr double kPeriodUs = 2000;
    if (!checkpoint_ || since_checkpoint_.elapsed_us() < kPeriodUs) return;
    if (const absl::Status status = checkpoint_(); !status.ok()) Throw(status);
    since_checkpoint_ = {};
  }

  const Array& In(int position) const { return operands_[position]; }
  std::span<const Array> From(int position) const { return std::span(operands_).subspan(position); }

  void CheckInputs() const {
    if (inputs_.size() != graph_.inputs.size()) {
      Invalid("expected ", graph_.inputs.size(), " inputs, but got ", inputs_.size());
    }
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i].type() != graph_.inputs[i]) {
        Invalid("input ", i, " must be ", ToString(graph_.inputs[i]), ", but is ",
                ToString(inputs_[i].type()));
      }
    }
  }

  int64_t ActualSize(const Dim& dim) const {
    if (!dim.counted()) return dim.bound;
    const int64_t count = *values_[dim.count].values<int64_t>();
    if (count < 0 || count > dim.bound) {
      Invalid("a size of ", count, " is outside [0, ", dim.bound, "] in ",
              DescribeOrigin(graph_, *node_));
    }
    return count;
  }

  Array Compute(NodeId computed) {
    const Node& node = graph_[computed];
    id_ = computed;
    node_ = &node;
    shape_.clear();
    for (const Dim& dim : node.dims) shape_.push_back(ActualSize(dim));
    operands_.clear();
    for (const NodeId id : node.inputs) operands_.push_back(values_[id]);
    try {
      return std::visit(*this, node.op);
    } catch (const eval::IndexOutOfRange& fault) {
      Throw(IndexError(fault.index, fault.size, DescribeOrigin(graph_, node)));
    }
  }

  const SharedBytes& Blob(const Digest& digest) {
    if (const auto known = blobs_.find(digest); known != blobs_.end()) return known->second;
    if (weights_ == nullptr) Throw(absl::InternalError("the graph has weights, but no store"));
    absl::StatusOr<SharedBytes> bytes = weights_->Read(digest);
    if (!bytes.ok()) Throw(bytes.status());
    return blobs_[digest] = *std::move(bytes);
  }

  const Graph& graph_;
  std::span<const HostTensor> inputs_;
  const BlobReader* weights_;
  const std::function<absl::Status()>& checkpoint_;
  const Observer& observe_;
  Stopwatch since_checkpoint_;
  const std::vector<NodeId> owners_;
  const NarrowProducts narrow_;
  std::map<Digest, SharedBytes> blobs_;
  std::vector<Array> values_;
  // For each node, a linked list of the values that nothing reads after it.
  std::vector<NodeId> first_dying_;
  std::vector<NodeId> next_dying_;

  // The node being computed, its actual shape and its inputs.
  NodeId id_ = kNoNode;
  const Node* node_ = nullptr;
  Shape shape_;
  std::vector<Array> operands_;
};

}  // namespace

absl::StatusOr<Evaluation> Evaluate(const Graph& graph, std::span<const HostTensor> inputs,
                                    const BlobReader* weights,
                                    const std::function<absl::Status()>& checkpoint,
                                    const Observer& observe) {
  return Catching([&] { return Evaluator(graph, inputs, weights, checkpoint, observe).Run(); });
}

absl::Status IndexError(int64_t index, int64_t size, const std::string& where) {
  return absl::InvalidArgumentError(
      absl::StrCat("index ", index, " is out of range for an axis of size ", size, " in ", where));
}

absl::Status CheckError(const std::string& message, const std::string& where) {
  return absl::InvalidArgumentError(absl::StrCat(message, " in ", where));
}

}  // namespace kiln::ir
