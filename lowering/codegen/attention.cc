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

  int query_rows() const { return split_keys ? 16 : 16 * warps; }
};

int64_t SharedBytes(const ir::Node& node, Tiling tiling) {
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

// "{pointer, stride, ...}". Operands come by position, since the same buffer may hold several.
std::string StridedText(SourceWriter& writer, const std::string& pointer, const Shape& strides) {
  std::vector<std::string> fields = {pointer};
  for (const int64_t stride : strides) fields.push_back(writer.Number(stride));
  return StrCat("{", absl::StrJoin(fields, ", "), "}");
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
                       const QueryLayout& layout, Tiling tiling) {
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
    const std::string type =
        read.shares > 1 ? StrCat("HeadRowsApart<const ", StorageType(node.dtype), ", ",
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
  const Shape out = RowMajorStrides(node.bounds());
  arguments.push_back(StridedText(writer, "args.out0", layout.Strides(out[0], out[1], out[2])));
  std::vector<std::string> sizes;
  for (const int64_t size : {layout.queries, k[1], layout.heads, layout.heads / k[2]})
    sizes.push_back(writer.Number(size));
  arguments.push_back(StrCat("{", absl::StrJoin(sizes, ", "), "}"));
  const auto scale = std::bit_cast<uint32_t>(static_cast<float>(op.scale));
  arguments.push_back(op.scored ? "score" : StrCat("FromBits<float>(", writer.Word(scale), ")"));
  constexpr std::array kZeros = {"Zeros::kBlocked", "Zeros::kNone", "Zeros::kUndefined"};
  arguments.emplace_back(kZeros.at(static_cast<size_t>(op.zeros)));
  const auto flag = [](bool value) { return value ? ", true" : ", false"; };
  writer.Line("FusedAttention<", StorageType(node.dtype), ", ", k[3], ", ", tiling.warps, ", ",
              tiling.keys, flag(tiling.split_keys), flag(op.causal),
              flag(context.tier == Tier::kTuned), ">::Run(", absl::StrJoin(arguments, ", "), ");");
  const int64_t blocks = k[0] * layout.heads * CeilDiv(layout.queries, tiling.query_rows());
  return std::move(writer).Finish("attention", blocks, 32 * tiling.warps,
                                  static_cast<int>(SharedBytes(node, tiling)));
}

// Best first, as far as one can tell without timing them.
std::vector<Tiling> Tilings(const ir::Node& node, const QueryLayout& layout, int64_t keys) {
  const int tile = node.dtype == DType::kF32 ? 16 : node.dims[3].bound > 128 ? 32 : 64;
  if (layout.queries <= 16 && keys > 64 && !node.As<ir::AttentionOp>()->causal) {
    return {{8, 16, true}, {8, 32, true}, {4, 32, true}, {4, 16, true},
            {2, 16, true}, {2, tile},     {2, 16}};
  }
  return {{4, tile}, {8, tile}, {2, tile}, {4, tile == 32 ? 16 : 32}};
}

}  // namespace

KernelStep GenerateAttention(const Context& context, const fusion::Group& group) {
  const ir::NodeId id = group.members[0];
  const ir::Node& node = context.graph[id];
  const Shape keys = context.graph[node.inputs[1]].bounds();
  const QueryLayout layout(node, keys[2]);
  KernelStep step{"attention", context.OperandsOf(group)};
  // These are views, so the function of the scores must not take one for the whole of its buffer.
  for (size_t i = 0; i < context.placement.operands.at(id).size(); ++i)
    step.operands.reads[i].part = -1;
  const size_t wanted = context.tier == Tier::kTuned ? 4 : 1;
  // One of them fits the 99 KiB of the smallest GPUs, at every head size.
  for (const Tiling tiling : Tilings(node, layout, keys[1])) {
    if (SharedBytes(node, tiling) > context.target.shared_bytes_per_block) continue;
    step.candidates.push_back(AttentionKernel(context, id, step.operands, layout, tiling));
    if (step.candidates.size() == wanted) break;
  }
  return step;
}

}  // namespace kiln::codegen
