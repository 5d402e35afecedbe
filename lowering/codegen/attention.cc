#include <bit>

#include "absl/strings/str_join.h"
#include "lowering/codegen/printer.h"
#include "lowering/codegen/templates.h"

namespace kiln::codegen {
namespace {

using absl::StrCat;

struct Tiling {
  int warps = 4;
  int keys = 64;  // That a warp takes at once.
  bool split_keys = false;
  bool warpgroups = false;

  int query_rows() const { return split_keys ? 16 : 16 * warps; }
};

int64_t SharedBytes(const ir::Node& node, Tiling tiling) {
  if (tiling.warpgroups)
    return 1024 + (tiling.query_rows() + 4 * tiling.keys) * RoundUp(node.dims[3].bound, 64) * 2;
  const int64_t row_bytes = RoundUp(node.dims[3].bound, 16) * ByteSize(node.dtype) + 16;
  return (tiling.query_rows() + 4 * tiling.keys * (tiling.split_keys ? tiling.warps : 1)) *
         row_bytes;
}

// How the kernel sees the queries. With one for each head, as in decoding, the heads that share
// keys stand in for the queries of a single head, so that those keys are read once.
struct QueryLayout {
  QueryLayout(const ir::Node& node, int64_t key_heads)
      : queries(node.dims[1].bound), heads(node.dims[2].bound) {
    folded = queries == 1 && !node.As<ir::AttentionOp>()->causal ? heads / key_heads : 1;
    queries *= folded;
    heads /= folded;
  }

  Shape Strides(int64_t batch, int64_t query, int64_t head) const {
    return {batch, folded > 1 ? head : query, head * folded};
  }

  int64_t queries, heads, folded;
};

bool SplitsKeys(const ir::Node& node, const QueryLayout& layout, int64_t keys) {
  return layout.queries <= 16 && keys > 64 && !node.As<ir::AttentionOp>()->causal;
}

// How many blocks share a head's keys. One multiprocessor reads a hundredth as fast as the GPU
// does, but merging fewer than four parts costs as much as they save.
int64_t KeyParts(const Context& context, const ir::Node& node, const QueryLayout& layout,
                 int64_t keys) {
  if (!SplitsKeys(node, layout, keys)) return 1;
  const int64_t heads = node.dims[0].bound * layout.heads;
  const int64_t parts =
      std::min({2 * context.target.multiprocessors / heads, keys / 64, int64_t{32}});
  return parts < 4 ? 1 : static_cast<int64_t>(std::bit_floor<uint64_t>(parts));
}

// "{pointer, stride, ...}". Operands come by position, since the same buffer may hold several.
std::string StridedText(SourceWriter& writer, const std::string& pointer, const Shape& strides) {
  std::vector<std::string> fields = {pointer};
  for (const int64_t stride : strides) fields.push_back(writer.Number(stride));
  return StrCat("{", absl::StrJoin(fields, ", "), "}");
}

std::string ResultText(SourceWriter& writer, const ir::Node& node, const QueryLayout& layout) {
  const Shape out = RowMajorStrides(node.bounds());
  return StrCat("HeadRows<", StorageType(node.dtype), ">",
                StridedText(writer, "args.out0", layout.Strides(out[0], out[1], out[2])));
}

std::string SizesText(SourceWriter& writer, const QueryLayout& layout, const Shape& keys) {
  std::vector<std::string> sizes;
  for (const int64_t size : {layout.queries, keys[1], layout.heads, layout.heads / keys[2]})
    sizes.push_back(writer.Number(size));
  return StrCat("{", absl::StrJoin(sizes, ", "), "}");
}

const char* ZerosText(const ir::Node& node) {
  constexpr std::array kZeros = {"Zeros::kBlocked", "Zeros::kNone", "Zeros::kUndefined"};
  return kZeros.at(static_cast<size_t>(node.As<ir::AttentionOp>()->zeros));
}

// Declares `score`: the program's own function of the product of one query and one key.
void WriteScoreFunction(Printer& printer, const ir::Graph& graph, ir::NodeId scores,
                        const QueryLayout& layout) {
  const Shape shape = graph[scores].bounds();
  std::vector<Slot> slots;
  fusion::Coordinates at;
  for (const int64_t size : shape) at.push_back(slots.emplace_back(printer.NewSlot(size)).index);
  fusion::Expander& expander = printer.expander();
  const fusion::ExprId product =
      expander.exprs().Provided(DType::kF32, fusion::Readiness::kAfterBlock);
  expander.HoldScore(product);
  const fusion::ExprId value = expander.Read(scores, printer.indices().Flatten(at, shape)).value;

  SourceWriter& writer = printer.writer();
  writer.Open("const auto score = [&](float product, int batch, int head, int query, int key)");
  const bool folded = layout.folded > 1;
  const std::array<std::string, 4> places = {
      "batch", folded ? StrCat("head * ", writer.Number(layout.folded), " + query") : "head",
      folded ? "0" : "query", "key"};
  for (size_t axis = 0; axis < places.size(); ++axis)
    printer.SetSlot(slots[axis], places[axis], false);
  printer.Provide(product, "product");
  writer.Line("return float(", printer.Value(value), ");");
  writer.Close(";");
}

Kernel AttentionKernel(const Context& context, ir::NodeId id, const Operands& operands,
                       const QueryLayout& layout, Tiling tiling, int64_t parts) {
  const ir::Node& node = context.graph[id];
  const ir::AttentionOp& op = *node.As<ir::AttentionOp>();
  const std::vector<fusion::StridedView>& views = context.placement.operands.at(id);
  const Shape& k = views[1].shape;
  Printer printer(context, operands);
  SourceWriter& writer = printer.writer();
  writer.Include("kernels/device/attention.h");
  if (op.scored) WriteScoreFunction(printer, context.graph, node.inputs.back(), layout);
  const auto input = [&](int position, const Shape& strides) {
    return StridedText(writer, writer.InputAt(position), strides);
  };
  // For the mask and the ranges, whose heads come before their queries.
  const auto by_query = [&](int position) {
    const Shape& strides = views[position].strides;
    return layout.Strides(strides[0], strides[2], strides[1]);
  };

  const Shape& q = views[0].strides;
  std::vector<std::string> arguments = {input(0, layout.Strides(q[0], q[1], q[2]))};
  for (const int position : {1, 2}) {
    const Shape& strides = views[position].strides;
    const BufferRef& read = operands.reads[position];
    const std::string type = read.shares > 1
                                 ? StrCat("HeadRowsApart<const ", StorageType(node.dtype), ", ",
                                          ElementCount(read.type.shape) / read.shares, ">")
                                 : StrCat("HeadRows<const ", StorageType(node.dtype), ">");
    arguments.push_back(type + input(position, {strides[0], strides[1], strides[2]}));
  }
  if (views.size() > 3) {
    const Shape mask = by_query(3);
    arguments.push_back(StrCat("Mask<", StorageType(operands.reads[3].type.dtype),
                               mask[1] != 0 ? ", true>" : ", false>",
                               input(3, {mask[0], mask[2], mask[1], views[3].strides[3]})));
  } else {
    arguments.emplace_back("NoMask{}");
  }
  if (views.size() > 4) {
    const std::string first = input(4, by_query(4));
    arguments.push_back(StrCat("KeyRanges{", first, ", ", input(5, by_query(5)), "}"));
  } else {
    arguments.emplace_back("AllKeys{}");
  }
  arguments.push_back(
      parts == 1 ? ResultText(writer, node, layout)
                 : StrCat("PartResults<float, ", k[3], ">{args.out0, ", writer.Number(parts), "}"));
  arguments.push_back(SizesText(writer, layout, k));
  const auto scale = std::bit_cast<uint32_t>(static_cast<float>(op.scale));
  arguments.push_back(op.scored ? "score" : StrCat("FromBits<float>(", writer.Word(scale), ")"));
  arguments.emplace_back(ZerosText(node));
  const auto flag = [](bool value) { return value ? ", true" : ", false"; };
  writer.Line("FusedAttention<", StorageType(node.dtype), ", ", k[3], ", ", tiling.warps, ", ",
              tiling.keys, flag(tiling.split_keys), flag(op.causal),
              flag(context.tier == Tier::kTuned), flag(tiling.warpgroups), ">::Run(",
              absl::StrJoin(arguments, ", "), ");");
  const int64_t blocks = k[0] * layout.heads * parts * CeilDiv(layout.queries, tiling.query_rows());
  // A block's warps keep in step, so it takes a second block to multiply during their softmax.
  const bool two_fit = tiling.warpgroups && k[3] <= 128 && tiling.keys <= 64;
  return std::move(writer).Finish("attention", blocks, 32 * tiling.warps,
                                  static_cast<int>(SharedBytes(node, tiling)),
                                  two_fit && tiling.warps == 8 ? 2 : 1);
}

KernelStep MergeStep(const Context& context, ir::NodeId id, const BufferRef& results,
                     const QueryLayout& layout, int64_t parts) {
  constexpr int kThreads = 64;
  const ir::Node& node = context.graph[id];
  const Shape keys = context.graph[node.inputs[1]].bounds();
  KernelStep step{StrCat("merge of attention's ", parts, " parts"),
                  {{results}, {context.ValueOf(id)}}};
  SourceWriter writer(step.operands, context.generic());
  writer.Include("kernels/device/attention_merge.h");
  const std::string result = ResultText(writer, node, layout);
  const std::string sizes = SizesText(writer, layout, keys);
  writer.Line("MergeAttention<", StorageType(node.dtype), ", ", keys[3], ", ", parts,
              ">(args.in0, ", result, ", ", sizes, ", ", writer.Number(node.element_count()), ", ",
              ZerosText(node), ");");
  step.candidates.push_back(
      std::move(writer).Finish("merge", CeilDiv(node.element_count(), kThreads), kThreads));
  return step;
}

// Best first, as far as one can tell without timing them.
std::vector<Tiling> Tilings(const ir::Node& node, const QueryLayout& layout, int64_t keys,
                            int64_t parts) {
  const int tile = node.dtype == DType::kF32 ? 16 : node.dims[3].bound > 128 ? 32 : 64;
  if (parts > 1) {
    return {{4, 16, true}, {2, 16, true}, {2, 32, true}, {8, 16, true}, {1, 16, true}};
  }
  if (SplitsKeys(node, layout, keys)) {
    return {{8, 16, true}, {4, 16, true}, {4, 32, true}, {2, 16, true}, {2, tile}, {2, 16}};
  }
  return {{4, tile}, {8, tile}, {2, tile}, {4, tile == 32 ? 16 : 32}};
}

// For the tuner to time beside those. A large head's result leaves no registers for many keys.
std::vector<Tiling> WarpgroupTilings(const Context& context, const ir::Node& node,
                                     const QueryLayout& layout) {
  const int64_t head = node.dims[3].bound;
  if (!HasWarpgroups(context.target, context.tier) || ByteSize(node.dtype) != 2 || head <= 32 ||
      layout.queries <= 32) {
    return {};
  }
  const int other = head > 64 ? 32 : 128;
  return {
      {4, 64, false, true}, {8, 64, false, true}, {4, other, false, true}, {8, other, false, true}};
}

}  // namespace

AttentionSteps GenerateAttention(const Context& context, const fusion::Group& group) {
  const ir::NodeId id = group.members[0];
  const ir::Node& node = context.graph[id];
  const Shape keys = context.graph[node.inputs[1]].bounds();
  const QueryLayout layout(node, keys[2]);
  AttentionSteps steps{{"attention", context.OperandsOf(group)}};
  KernelStep& step = steps.attend;
  const int64_t parts = KeyParts(context, node, layout, keys[1]);
  if (parts > 1) {
    const Shape shape = {keys[0], layout.heads, parts, layout.queries, keys[3] + 2};
    step.operands.writes = {{id, 1, {DType::kF32, shape}}};
    steps.merge = MergeStep(context, id, step.operands.writes[0], layout, parts);
  }
  // These are views, so the function of the scores must not take one for the whole of its buffer.
  for (size_t i = 0; i < context.placement.operands.at(id).size(); ++i)
    step.operands.reads[i].part = -1;
  const auto add = [&](const std::vector<Tiling>& tilings, size_t wanted) {
    for (const Tiling tiling : tilings) {
      if (wanted == 0 || SharedBytes(node, tiling) > context.target.shared_bytes_per_block)
        continue;
      step.candidates.push_back(AttentionKernel(context, id, step.operands, layout, tiling, parts));
      --wanted;
    }
  };
  const std::vector<Tiling> together = WarpgroupTilings(context, node, layout);
  // One of them fits the 99 KiB of the smallest GPUs, at every head size.
  add(Tilings(node, layout, keys[1], parts), context.tier != Tier::kTuned ? 1
                                             : together.empty()           ? 4
                                                                          : 2);
  add(together, together.size());
  return steps;
}

}  // namespace kiln::codegen
