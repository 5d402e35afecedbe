#include "lowering/fusion/routines.h"
#include "lowering/ir/primitives.h"
#include "lowering/passes/analysis.h"
#include "lowering/passes/passes.h"

namespace kiln::passes {
namespace {

using ir::Value;

// How many parts a row is best cut into. One thread or one warp goes through each from end to end.
int64_t ScanParts(Value x, const ir::ScanOp& op, const Target& target) {
  const Shape shape = x.node().bounds();
  const int64_t length = shape[x.rank() - 1 - op.inner_axes];
  const bool by_thread = fusion::ScansWithThreadPerRow(ir::InnerElements(shape, op));
  const int64_t threads = ElementCount(shape) / length * (by_thread ? 1 : 32);
  if (length <= (by_thread ? 128 : 2048) || threads >= int64_t{512} * target.multiprocessors)
    return 1;
  return CeilDiv(length, by_thread ? 64 : 512);
}

// The result is in `dtype`, which it is rounded to in the kernel that scans.
Value ScanInParts(Value x, const ir::ScanOp& op, DType dtype, const Target& target) {
  const auto scan = [&](Value v) { return v.builder().Add({op, {v.id()}, v.dtype(), v.dims()}); };
  const int axis = x.rank() - 1 - op.inner_axes;
  const int64_t length = x.size(axis);
  const int64_t part = PartLength(length, ScanParts(x, op, target));
  if (part == length) return Cast(scan(x), dtype);

  const auto shifted = [&](Value v, int64_t in_front, int64_t behind) {
    Shape before(v.rank());
    Shape after(v.rank());
    before[axis] = in_front;
    after[axis] = behind;
    return Pad(v, before, after, Identity(op.combiner, v.dtype()));
  };
  x = shifted(x, 0, RoundUp(length, part) - length);
  ir::Dims cut = x.dims();
  cut[axis] = part;
  cut.insert(cut.begin() + axis, CeilDiv(length, part));
  const Value parts = Reshape(x, cut);
  const Value totals = shifted(Reduce(parts, op.combiner, {axis + 1}), 1, -1);
  const Value earlier = Unsqueeze(ScanInParts(totals, op, x.dtype(), target), axis + 1);
  const Value whole = Cast(Combine(op.combiner, earlier, scan(parts)), dtype);
  return Slice(Reshape(whole, x.dims()), axis, 0, length);
}

}  // namespace

ir::Graph ArrangeScans(ir::Graph graph, const Target& target) {
  const auto wanted = [&](ir::NodeId id) {
    return graph[id].Is<ir::ScanOp>() && graph[id].element_count() > 0;
  };
  return RewriteWhere(graph, wanted, [&](ir::Rewriter& rewriter, ir::NodeId id) {
    const ir::Node& node = graph[id];
    ir::ScanOp op = *node.As<ir::ScanOp>();
    const std::vector<int> inward = AxesInMemory(graph, node.inputs[0]);
    ir::Axes order;
    for (int axis = 0; axis < node.rank(); ++axis) {
      if (node.dims[axis].bound == 1) order.push_back(axis);
    }
    order.insert(order.end(), inward.rbegin(), inward.rend());
    const ir::Axes back = Inverse(order);
    op.inner_axes = node.rank() - 1 - static_cast<int>(back[node.rank() - 1 - op.inner_axes]);

    Value x = Permute(rewriter[node.inputs[0]], order);
    if (Rounds(op.combiner, node.dtype)) x = Cast(x, DType::kF64);
    return Permute(ScanInParts(x, op, node.dtype, target), back);
  });
}

}  // namespace kiln::passes
