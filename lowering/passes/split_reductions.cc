#include "lowering/ir/primitives.h"
#include "lowering/passes/analysis.h"
#include "lowering/passes/passes.h"

namespace kiln::passes {
namespace {

using ir::Combiner;
using ir::Node;
using ir::NodeId;
using ir::Value;

// One block gets through this many elements in about the time of a second launch.
constexpr int64_t kBlockElements = 32 << 10;
// Fewer neighbouring elements than this waste most of each memory access.
constexpr int64_t kShortRun = 32;

bool GivesPosition(Combiner combiner) {
  return combiner == Combiner::kArgMax || combiner == Combiner::kArgMin;
}

// The first step reduces each part of `axes`; the second, the parts and the `later` axes.
struct TwoSteps {
  std::vector<int> axes, later;
  int64_t parts = 1;

  bool wanted() const { return parts > 1 || !later.empty(); }
};

TwoSteps ChooseSteps(const ir::Graph& graph, const Node& node, const Target& target) {
  const ir::ReduceOp& reduce = *node.As<ir::ReduceOp>();
  const Node& x = graph[node.inputs[0]];
  TwoSteps steps{reduce.axes};
  if (x.element_count() <= kBlockElements) return steps;
  const auto in = [](const std::vector<int>& axes, int axis) {
    return std::ranges::count(axes, axis) != 0;
  };
  const auto size_of = [&](const std::vector<int>& axes) {
    int64_t size = 1;
    for (const int axis : axes) size *= x.dims[axis].bound;
    return size;
  };
  const std::vector<int> order = AxesInMemory(graph, node.inputs[0]);
  const auto innermost = [&](bool reduced) {
    const auto differs = [&](int axis) { return in(steps.axes, axis) != reduced; };
    return std::vector<int>(order.begin(), std::ranges::find_if(order, differs));
  };

  // Positions are row-major, but the other combiners may take the elements as they lie.
  if (!GivesPosition(reduce.combiner)) {
    std::ranges::stable_sort(steps.axes, std::greater(),
                             [&](int axis) { return std::ranges::find(order, axis); });
  }
  // A few channels of many pixels, as in a group norm: the first step keeps them apart.
  const std::vector<int> run = innermost(true);
  if (!GivesPosition(reduce.combiner) && size_of(run) < kShortRun &&
      size_of(reduce.axes) >= kShortRun * size_of(run) && node.element_count() > 1) {
    steps.later = run;
    std::erase_if(steps.axes, [&](int axis) { return in(run, axis); });
  }
  // Where an inner axis is kept, a block takes neighbouring rows together.
  const int64_t columns = size_of(steps.axes);
  const int64_t rows_per_block = std::min<int64_t>(size_of(innermost(false)), 32);
  const int64_t blocks = CeilDiv(x.element_count() / columns, rows_per_block);
  const int64_t per_block = columns * rows_per_block;
  if (per_block > kBlockElements && blocks < int64_t{2} * target.multiprocessors) {
    steps.parts = std::min(CeilDiv(per_block, kBlockElements / 4),
                           CeilDiv(int64_t{64} * target.multiprocessors, blocks));
  }
  return steps;
}

// [part, kept axes..., later axes..., column within the part].
Value CutRows(Value x, const TwoSteps& steps, Combiner combiner) {
  ir::Axes order;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(steps.axes, axis) + std::ranges::count(steps.later, axis) == 0)
      order.push_back(axis);
  }
  order.insert(order.end(), steps.later.rbegin(), steps.later.rend());
  ir::Dims dims;
  for (const int64_t axis : order) dims.push_back(x.dim(axis));
  int64_t columns = 1;
  for (const int axis : steps.axes) {
    order.push_back(axis);
    columns *= x.size(axis);
  }
  dims.emplace_back(columns);
  x = Reshape(Permute(x, order), dims);

  const int64_t length = PartLength(columns, steps.parts);
  x = FilledUp(x, length, Identity(combiner, x.dtype()));
  dims.back() = CeilDiv(columns, length);
  dims.emplace_back(length);
  return MoveAxis(Reshape(x, dims), -2, 0);
}

Value SecondStep(Value partial, const TwoSteps& steps, Combiner combiner) {
  ir::Axes axes = {0};
  for (auto from_end = std::ssize(steps.later); from_end > 0; --from_end) axes.push_back(-from_end);
  return Reduce(partial, combiner, axes);
}

Value ReduceInParts(Value x, Combiner combiner, const TwoSteps& steps) {
  x = CutRows(Cast(x, ComputeType(x.dtype())), steps, combiner);
  const Value partial = Reduce(x, combiner, {-1});
  if (!GivesPosition(combiner)) return SecondStep(partial, steps, combiner);
  const Value extremes =
      Reduce(x, combiner == Combiner::kArgMax ? Combiner::kMax : Combiner::kMin, {-1});
  const Value part = Reduce(extremes, combiner, {0}, true);
  return Squeeze(part * x.size(-1) + TakeAlong(partial, 0, part, ir::IndexPolicy::kClamp), 0);
}

bool IsMeanOf(const ir::Graph& graph, NodeId mean, NodeId x, const ir::ReduceOp& reduce) {
  const auto* spread = graph[mean].As<ir::ViewOp>();
  const auto is_even = [&](int axis) { return spread->terms[axis].empty(); };
  if (spread == nullptr || !std::ranges::all_of(reduce.axes, is_even)) return false;
  while (graph[mean].Is<ir::ViewOp, ir::ReshapeOp>() || IsMap(graph[mean], ir::ScalarOp::kDiv))
    mean = graph[mean].inputs[0];
  return graph[mean].op == ir::Op(reduce) && graph[mean].inputs[0] == x;
}

// If `node` is the sum of (x - mean)^2, with x's own mean over the same axes, that difference.
NodeId SquaredDeviations(const ir::Graph& graph, const Node& node) {
  const ir::ReduceOp& reduce = *node.As<ir::ReduceOp>();
  const Node& terms = graph[node.inputs[0]];
  if (reduce.combiner != Combiner::kSum || !IsFloat(node.dtype) || ByteSize(node.dtype) < 4 ||
      !IsMap(terms, ir::ScalarOp::kMul) || terms.inputs[0] != terms.inputs[1]) {
    return ir::kNoNode;
  }
  const Node& difference = graph[terms.inputs[0]];
  const bool centres = IsMap(difference, ir::ScalarOp::kSub) &&
                       IsMeanOf(graph, difference.inputs[1], difference.inputs[0], reduce);
  return centres ? terms.inputs[0] : ir::kNoNode;
}

// The sum of (x - mean)^2 from each part's deviations about a mean of its own. The kernel that sums
// the parts finds those too, so `x` is read from memory once. Nothing if the parts are padded.
Value SquaresInParts(Value x, Value mean, const TwoSteps& steps) {
  const Value parts = CutRows(x, steps, Combiner::kSum);
  if (parts.node().element_count() != x.node().element_count()) return {};
  const int64_t length = parts.size(-1);
  const Value own_mean = Reduce(parts, Combiner::kSum, {-1}) / length;
  const Value deviations = parts - Unsqueeze(own_mean, -1);
  const Value squares = Reduce(deviations * deviations, Combiner::kSum, {-1});
  // Zero but for the rounding of `own_mean`, which matters when the mean dwarfs the spread.
  const Value rest = Reduce(deviations, Combiner::kSum, {-1});
  const Value shift = own_mean - Pick(CutRows(mean, steps, Combiner::kSum), -1, 0);
  return SecondStep(squares + shift * (shift * length + rest * 2), steps, Combiner::kSum);
}

}  // namespace

ir::Graph SplitReductions(ir::Graph graph, const Target& target) {
  const auto wanted = [&](NodeId id) {
    return graph[id].Is<ir::ReduceOp>() && ChooseSteps(graph, graph[id], target).wanted();
  };
  return RewriteWhere(graph, wanted, [&](ir::Rewriter& rewriter, NodeId id) {
    const Node& node = graph[id];
    const ir::ReduceOp& reduce = *node.As<ir::ReduceOp>();
    const TwoSteps steps = ChooseSteps(graph, node, target);
    const NodeId deviations = SquaredDeviations(graph, node);
    if (deviations != ir::kNoNode) {
      const std::vector<Value> operands = Operands(rewriter, deviations);
      if (const Value sum = SquaresInParts(operands[0], operands[1], steps)) return sum;
    }
    return Cast(ReduceInParts(rewriter[node.inputs[0]], reduce.combiner, steps), node.dtype);
  });
}

}  // namespace kiln::passes
