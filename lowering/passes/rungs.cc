#include "lowering/passes/rungs.h"

#include "absl/strings/str_cat.h"
#include "lowering/ir/encoding.h"
#include "lowering/ir/narrow_weights.h"
#include "lowering/ir/primitives.h"
#include "lowering/ir/scalar_types.h"
#include "lowering/passes/analysis.h"
#include "lowering/plan/rungs.h"

namespace kiln::passes {

using ir::Node;
using ir::Value;

std::string ProblemKey(const std::string& rung, const Node& node,
                       const std::vector<Shape>& factors) {
  Hasher hasher;
  hasher.Add(ir::StructuralKey({.op = node.op, .dtype = node.dtype, .dims = node.dims}));
  for (const Shape& shape : factors) hasher.Add(ToString(shape));
  // A rung below another is named after both, and only the last decides.
  return absl::StrCat(rung.substr(rung.rfind('/') + 1), ":", hasher.Finish().Hex().substr(0, 32));
}

std::string Ladder::KeyOf(const char* rung, const Node& node) const {
  std::vector<Shape> factors;
  for (size_t i = 0; i < 2 && i < node.inputs.size(); ++i) {
    factors.push_back(builder_.node(node.inputs[i]).bounds());
  }
  return ProblemKey(rung, node, factors);
}

void Ladder::OfferRival(const Node& node) {
  const bool skipped = settings_.options.skipped_rungs.contains(rung::kFusedProduct);
  if (settings_.tier == Tier::kTuned && !skipped) origin_.rival = KeyOf(rung::kFusedProduct, node);
}

bool Ladder::Try(const char* rung, const std::string& obstacle, const Node* node) {
  std::string reason = obstacle;
  if (reason.empty() && settings_.options.skipped_rungs.contains(rung))
    reason = "the request skips it";
  if (reason.empty() && node != nullptr && settings_.generated.contains(origin_.rival))
    reason = "slower when timed";
  if (reason.empty() && !settings_.declined.empty()) {
    auto declined = settings_.declined.find(rung);
    if (declined == settings_.declined.end() && node != nullptr)
      declined = settings_.declined.find(KeyOf(rung, *node));
    if (declined != settings_.declined.end()) reason = declined->second;
  }
  if (!reason.empty()) {
    origin_.passed_over.push_back(absl::StrCat(rung, ": ", reason));
    return false;
  }
  Take(rung);
  return true;
}

void Ladder::Take(const char* rung) {
  taken_ = origin_;
  absl::StrAppend(&taken_.rung, taken_.rung.empty() ? "" : "/", rung);
  builder_.SetOrigin(taken_);
}

Node WithEpilogue(Node product, ir::Epilogue kept) {
  *EpilogueOf(product) = kept;
  product.inputs.resize(2 + (kept.bias ? 1 : 0) + (kept.addend ? 1 : 0));
  return product;
}

Value FinishEpilogue(Value x, const Node& product, ir::Epilogue done) {
  const ir::Epilogue epilogue = *EpilogueOf(product);
  if (epilogue == done) return Cast(x, product.dtype);
  const DType compute = ComputeType(product.dtype);
  const auto operand = [&](int position) {
    return Cast(Value(&x.builder(), product.inputs[position]), compute);
  };
  x = Cast(x, compute);
  if (epilogue.bias && !done.bias) x = x + operand(2);
  if (epilogue.addend && !done.addend) x = x + operand(epilogue.bias ? 3 : 2);
  if (epilogue.activation != done.activation) x = ir::Map(Function(epilogue.activation), {x});
  return Cast(x, product.dtype);
}

Value WithSplitEpilogue(ir::Builder& builder, const Node& product, ir::Epilogue kept) {
  return FinishEpilogue(builder.Add(WithEpilogue(product, kept)), product, kept);
}

std::string DTypeObstacle(DType dtype) {
  return IsFloat(dtype) && ByteSize(dtype) > 1 ? ""
                                               : absl::StrCat("it does not take ", Name(dtype));
}

ir::Graph ChooseRungs(const ir::Graph& graph, const Settings& settings) {
  const std::vector<bool> unpacks = ir::FindUnpacking(graph);
  const std::vector<bool> narrowed = FindNarrowed(graph);
  const std::vector<bool> persistent = FindPersistent(graph, settings);
  const std::vector<bool> channels_first = FindChannelsFirst(graph);
  return ir::Rewriter::Run(graph, [&](ir::Rewriter& rewriter, ir::NodeId id) -> Value {
    if (!graph[id].Is<ir::MatMulOp, ir::ConvOp, ir::AttentionOp, ir::FftOp>()) return {};
    const Node node = rewriter.Translated(id);
    Ladder ladder(rewriter.builder(), OriginOf(graph, id), settings);
    if (node.Is<ir::MatMulOp>()) {
      if (persistent[id] && ladder.Try(rung::kPersistentLoop, ""))
        return MatMulAsLoops(rewriter.builder(), node);
      const std::vector<ir::NodeId>& inputs = graph[id].inputs;
      if (node.dtype == DType::kF32 && narrowed[id] && IsWidenedFloat8(graph, inputs[0]) &&
          IsWidenedFloat8(graph, inputs[1])) {
        if (const Value y = LowerFloat8MatMul(node, ladder)) return y;
      }
      return LowerMatMul(node, ladder, unpacks[inputs[0]] || unpacks[inputs[1]]);
    }
    if (node.Is<ir::FftOp>()) return LowerFft(node, ladder);
    return node.Is<ir::ConvOp>() ? LowerConv(node, ladder, channels_first[id])
                                 : LowerAttention(node, ladder);
  });
}

}  // namespace kiln::passes
