#include "lowering/fusion/placement.h"

#include <algorithm>

#include "lowering/fusion/routines.h"
#include "lowering/ir/blocks.h"
#include "lowering/ir/narrow_weights.h"

namespace kiln::fusion {
namespace {

using ir::Node;
using ir::NodeId;

// Work is counted in cheap instructions for one element.
constexpr int kCostlyWork = 12;
// More than this is not done again for a second reader.
constexpr int kRepeatableWork = 8;
// Bounds the size of one expression, and with it compile time and recursion.
constexpr int kMaxInlineWork = 160;
constexpr int kMaxInlineReads = 16;
// About as long as one more kernel launch takes.
constexpr double kNegligibleWork = 1 << 23;
constexpr int64_t kMaxShapedConstantBytes = 16 << 20;

bool IsLiteral(const Node& node) {
  return node.Is<ir::ConstantOp>() && node.element_count() == 1 && !IsComplex(node.dtype);
}

bool IsIndexMap(const Node& node) { return node.Is<ir::ViewOp, ir::ReshapeOp>(); }

class Placer {
 public:
  Placer(const ir::Graph& graph, const PlacementOptions& options)
      : graph_(graph), options_(options), facts_(graph.size()) {
    result_.places.assign(graph.size(), Place::kUnused);
  }

  Placement Run(const std::vector<NodeId>& results) && {
    for (NodeId id = 0; id < graph_.size(); ++id) FindConstness(id);
    // A quantized weight stays as it is stored, and is unpacked where it is read.
    const std::vector<bool> unpacks = ir::FindUnpacking(graph_);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      facts_[id].unpacks = unpacks[id];
      facts_[id].preparable &= !unpacks[id];
    }
    CountRuns();
    for (const std::vector<NodeId>* roots : {&results, &graph_.checks}) {
      for (const NodeId id : *roots) {
        facts_[id].needed = facts_[id].in_memory = true;
        facts_[id].preparable = false;
      }
    }
    for (NodeId id = graph_.size() - 1; id >= 0; --id) PlaceFromReaders(id);
    for (NodeId id = 0; id < graph_.size(); ++id) StoreIfWasteful(id);
    return std::move(result_);
  }

 private:
  struct Facts {
    bool constant = false;
    bool preparable = false;
    bool unpacks = false;
    int64_t source_elements = 0;  // Of the weights that a constant is computed from.
    double runs = 1;              // The most times that the loops around it repeat.
    bool needed = false;
    bool in_memory = false;
    double readers = 0;      // How many places read each element; slices count as fractions.
    double evaluations = 0;  // The same, times the broadcasting between here and those places.
    int work = 0;            // Of its inline expression.
    int reads = 0;
    // The width of the sums with a tail that it is, or is computed inline from, element for
    // element.
    int sum_bytes = 0;
    bool from_scores = false;  // It is part of an Attention's function of its Scores.
    int large_reads = 0;       // Those that are about as large as the node itself.
  };

  void FindConstness(NodeId id) {
    const Node& node = graph_[id];
    Facts& facts = facts_[id];
    facts.constant =
        !node.Is<ir::InputOp, ir::CheckOp, ir::CountOp, ir::BlockOp>() && !node.counted();
    facts.from_scores = node.Is<ir::ScoresOp>();
    for (const NodeId input : node.inputs) {
      facts.constant &= facts_[input].constant;
      facts.from_scores |= facts_[input].from_scores && !node.Is<ir::AttentionOp>();
      facts.source_elements += std::min(facts_[input].source_elements, int64_t{1} << 40);
    }
    if (node.Is<ir::WeightOp, ir::ConstantOp>()) facts.source_elements = node.element_count();
    const bool from_weights = node.element_count() <= 4 * facts.source_elements &&
                              (options_.one_shape || !node.Is<ir::GatherOp>());
    const bool shaped = options_.one_shape && node.byte_size() <= kMaxShapedConstantBytes;
    facts.preparable = options_.prepare_weights && facts.constant && (from_weights || shaped);
  }

  void CountRuns() {
    const std::vector<NodeId> owners = ir::FindOwners(graph_);
    std::vector<double> runs = {1};
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].Is<ir::WhileOp>()) runs.pop_back();
      if (ir::OpensLoop(graph_[id])) {
        const int64_t turns = graph_[owners[id]].As<ir::WhileOp>()->max_turns;
        runs.push_back(std::min(runs.back() * static_cast<double>(turns), 1e18));
      }
      facts_[id].runs = runs.back();
    }
  }

  Place Choose(NodeId id) const {
    const Node& node = graph_[id];
    const Facts& facts = facts_[id];
    if (node.Is<ir::InputOp>() || ir::IsControl(node)) return Place::kInput;
    if (facts.from_scores || (IsLiteral(node) && !facts.in_memory)) return Place::kInline;
    if (node.Is<ir::WeightOp, ir::ConstantOp>()) return Place::kWeight;
    if (!facts.in_memory && (IsIndexMap(node) || node.Is<ir::IotaOp>())) return Place::kInline;
    // Widening a weight ahead of time would only add to the bytes that each request reads.
    const bool widens =
        node.Is<ir::CastOp>() && ByteSize(node.dtype) > ByteSize(graph_[node.inputs[0]].dtype);
    if (widens && !facts.in_memory && options_.fuse) return Place::kInline;
    // A constant computed from positions alone, such as a mask, is cheaper to compute than to load.
    const bool worth_loading =
        facts.in_memory || facts.source_elements * 64 >= node.element_count();
    const bool fusible =
        IsIndexMap(node) || node.Is<ir::PadOp, ir::ConcatOp, ir::MapOp, ir::CastOp, ir::BitcastOp,
                                    ir::SelectOp, ir::GatherOp, ir::SearchSortedOp>();
    if (facts.preparable && (worth_loading || !fusible)) return Place::kWeight;
    return fusible && options_.fuse && !facts.in_memory ? Place::kInline : Place::kStored;
  }

  // Costs nothing to repeat, so its readers count as its input's.
  bool IsTransparent(const Node& node) const {
    return IsIndexMap(node) || (node.Is<ir::CastOp>() &&
                                ByteSize(node.dtype) >= ByteSize(graph_[node.inputs[0]].dtype));
  }

  void NeedInMemory(NodeId id) { facts_[id].needed = facts_[id].in_memory = true; }

  void PlaceFromReaders(NodeId id) {
    const Node& node = graph_[id];
    if (!facts_[id].needed && !node.Is<ir::InputOp>()) return;
    const Place place = result_.places[id] = Choose(id);
    if (place == Place::kWeight) return;
    for (const ir::Dim& dim : node.dims) {
      if (dim.counted()) NeedInMemory(dim.count);
    }
    if (place == Place::kInput) return;
    if (IsRoutine(graph_, node)) {
      const auto& operands = result_.operands[id] = RoutineOperands(graph_, node);
      for (const StridedView& operand : operands) NeedInMemory(operand.base);
      facts_[node.inputs.back()].needed |= facts_[node.inputs.back()].from_scores;
      return;
    }
    if (node.Is<ir::ScoresOp>()) return;
    if (facts_[id].from_scores) {
      for (const NodeId input : node.inputs) PlaceScoreOperand(input);
    }
    // A Compact is written by its Count's kernels, which are the only ones to read the mask.
    if (node.Is<ir::CompactOp>()) return;
    if (node.Is<ir::SearchSortedOp>()) NeedInMemory(node.inputs[0]);
    if (node.Is<ir::ConvOp>()) {
      NeedInMemory(DepthwiseImage(graph_, node));
      return AddReader(id, node.inputs[1], 1);
    }
    if (node.Is<ir::ProductOp>()) {
      for (const NodeId factor : node.inputs) PlaceFactor(factor);
    }
    for (size_t position = 0; position < node.inputs.size(); ++position) {
      const NodeId input = node.inputs[position];
      const auto earlier = std::span(node.inputs).first(position);
      if (std::ranges::find(earlier, input) == earlier.end()) AddReader(id, input, position);
    }
  }

  // Many tiles read each element of a factor, so they only gather, pad, widen and unpack it.
  void PlaceFactor(NodeId factor) {
    const Node& node = graph_[factor];
    if (facts_[factor].constant) {
      const std::optional<StridedView> view = AsStrided(graph_, factor, node.bounds());
      const bool along_depth = view && view->strides.back() == 1;
      if (facts_[factor].preparable && !along_depth) NeedInMemory(factor);
      return;
    }
    NodeId source = ImageToCopy(factor);
    if (source != ir::kNoNode) return NeedInMemory(source);
    source = factor;
    while (IsTransparent(graph_[source]) || graph_[source].Is<ir::PadOp>())
      source = graph_[source].inputs[0];
    const bool mostly_unread = graph_[source].element_count() > 4 * node.element_count();
    NeedInMemory(mostly_unread && !graph_[source].Is<ir::InputOp>() ? factor : source);
  }

  // The image that a factor is made of overlapping windows of, if the depth runs along its last
  // axis and memory does not. One copy is cheaper than gathering each element many times.
  NodeId ImageToCopy(NodeId id) const {
    IndexPool indices;
    Coordinates second(graph_[id].rank());
    second.back().constant = 1;
    for (bool repeats = false; !repeats; id = graph_[id].inputs[0]) {
      const Node& node = graph_[id];
      if (node.Is<ir::PadOp>()) continue;
      if (!IsIndexMap(node)) return ir::kNoNode;
      second = SourceCoordinates(indices, graph_, node, second);
      repeats = node.element_count() > 2 * graph_[node.inputs[0]].element_count();
    }
    if (second.empty() || second.back().constant != 1) return ir::kNoNode;
    if (graph_[id].Is<ir::PadOp>()) id = graph_[id].inputs[0];
    const std::optional<StridedView> view = AsStrided(graph_, id, graph_[id].bounds());
    const bool has_runs = view && view->strides.back() <= 1 && !graph_[view->base].Is<ir::PadOp>();
    return has_runs ? ir::kNoNode : id;
  }

  // Attention's inner loop has no room for more than the function itself and plain loads.
  void PlaceScoreOperand(NodeId id) {
    if (facts_[id].from_scores) return;
    while (IsTransparent(graph_[id])) id = graph_[id].inputs[0];
    if (!IsLiteral(graph_[id]) && !graph_[id].Is<ir::IotaOp>()) NeedInMemory(id);
  }

  void AddReader(NodeId reader, NodeId id, size_t position) {
    const Node& node = graph_[reader];
    const bool passes_on = result_.places[reader] == Place::kInline && IsTransparent(node);
    const bool resamples = node.Is<ir::ViewOp>() || (node.Is<ir::GatherOp>() && position == 0);
    const double share = resamples ? static_cast<double>(node.element_count()) /
                                         static_cast<double>(graph_[id].element_count())
                                   : 1;
    Facts& facts = facts_[id];
    facts.needed = true;
    const double turns = facts_[reader].runs / facts.runs;
    facts.readers += turns * std::min(share, 1.0) * (passes_on ? facts_[reader].readers : 1);
    facts.evaluations += turns * share * (passes_on ? facts_[reader].evaluations : 1);
  }

  static int OwnWork(const Node& node) {
    if (const auto* map = node.As<ir::MapOp>()) {
      return Info(map->function).cost == ir::Cost::kCostly ? kCostlyWork : 1;
    }
    if (node.Is<ir::SearchSortedOp>()) return 4 * kCostlyWork;
    if (node.Is<ir::ConcatOp>()) return 2 * static_cast<int>(node.inputs.size());
    return node.Is<ir::GatherOp, ir::PadOp>() ? 2 : 1;
  }

  void StoreIfWasteful(NodeId id) {
    const Node& node = graph_[id];
    Facts& facts = facts_[id];
    facts.sum_bytes = HasTail(node) ? ByteSize(node.dtype) : 0;
    if (result_.places[id] != Place::kInline || facts.from_scores) return;
    if (node.inputs.empty()) return;
    // Index maps are free, but a reshape counts so that a chain of them cannot recurse without end.
    facts.work = node.Is<ir::ViewOp>() ? 0 : OwnWork(node);
    for (size_t position = 0; position < node.inputs.size(); ++position) {
      const NodeId input = node.inputs[position];
      if (position > 0 && input == node.inputs[position - 1]) continue;
      const bool loaded = result_.places[input] != Place::kInline;
      const bool large = 2 * graph_[input].element_count() > node.element_count();
      if (graph_[input].element_count() == node.element_count())
        facts.sum_bytes = std::max(facts.sum_bytes, facts_[input].sum_bytes);
      facts.work += loaded ? 0 : facts_[input].work;
      facts.reads += loaded ? 1 : facts_[input].reads;
      if (large) facts.large_reads += loaded ? 1 : facts_[input].large_reads;
    }
    // The kernel that makes wide sums then rounds them too, and they never reach memory.
    const bool narrows_sums = ByteSize(node.dtype) < facts.sum_bytes;
    if (narrows_sums) facts.sum_bytes = 0;
    if (narrows_sums || IsWasteful(node, facts)) result_.places[id] = Place::kStored;
  }

  bool IsWasteful(const Node& node, const Facts& facts) const {
    if (node.Is<ir::ViewOp>()) return false;
    if (facts.work > kMaxInlineWork || facts.reads > kMaxInlineReads) return true;
    if (facts.unpacks) return false;
    if (IsTransparent(node) || (facts.work <= kRepeatableWork && facts.large_reads <= 1)) {
      return false;
    }
    constexpr double kOnce = 1.01;
    if (facts.readers > kOnce) return true;
    // A choice that turned on a size would mean more kernels to compile.
    if (!options_.one_shape) return facts.evaluations > kOnce && facts.work >= kCostlyWork;
    const double repeated = (facts.evaluations - 1) * static_cast<double>(node.element_count());
    return repeated * facts.work > kNegligibleWork;
  }

  const ir::Graph& graph_;
  const PlacementOptions& options_;
  std::vector<Facts> facts_;
  Placement result_;
};

}  // namespace

Placement PlaceValues(const ir::Graph& graph, const std::vector<NodeId>& results,
                      const PlacementOptions& options) {
  return Placer(graph, options).Run(results);
}

}  // namespace kiln::fusion
