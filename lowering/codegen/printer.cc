#include "lowering/codegen/printer.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <map>
#include <tuple>

#include "absl/strings/str_join.h"
#include "lowering/codegen/literal.h"
#include "lowering/ir/error.h"

namespace kiln::codegen {
namespace {

using absl::StrCat;
using fusion::Element;
using fusion::Expr;
using fusion::ExprId;
using fusion::ExprKind;
using fusion::ExprPool;
using fusion::Index;
using fusion::Readiness;

int64_t AlignDown(int64_t value, int64_t power_of_two) { return value & -power_of_two; }

int64_t Extent(fusion::Range range) { return std::max(std::abs(range.min), std::abs(range.max)); }

// The word that the device's Divide() takes.
uint64_t PackedDivisor(uint64_t divisor) {
  const uint64_t shift = std::bit_width(divisor - 1);
  const uint64_t multiplier = (((uint64_t{1} << shift) - divisor) << 32) / divisor + 1;
  return shift << 32 | multiplier;
}

// Whether kernels/device/kernel.h has one for a Map.
bool HasQuickForm(const Expr& map) {
  return (map.function == ir::ScalarOp::kGelu || map.function == ir::ScalarOp::kGeluTanh) &&
         ComputeType(map.dtype) == DType::kF32;
}

}  // namespace

std::string Both(const std::string& a, const std::string& b) {
  return a.empty() || b.empty() ? a + b : StrCat(a, " && ", b);
}

const char* CombinerName(ir::Combiner combiner) {
  switch (combiner) {
    case ir::Combiner::kSum:
      return "SumOf";
    case ir::Combiner::kProduct:
      return "ProductOf";
    case ir::Combiner::kMax:
      return "MaxOf";
    case ir::Combiner::kMin:
      return "MinOf";
    default:
      return "BestOf";
  }
}

Slot Printer::NewSlot(int64_t size, Readiness readiness) {
  const ExprId variable = expander_.exprs().Provided(DType::kI64, readiness);
  return {variable, expander_.exprs().ToIndex(variable, {0, size - 1}), size};
}

std::string Printer::SetSlot(const Slot& slot, const std::string& code, bool may_overrun) {
  const std::string type = IndexType(slot.size);
  std::string name = writer_.Declare(type, code);
  std::string inside;
  if (may_overrun || writer_.generic()) {
    const std::string last = writer_.Number(slot.size - 1);
    inside = writer_.Declare("bool", StrCat(name, " <= ", last));
    name = writer_.Declare(type, StrCat("Min<", type, ">(", name, ", ", last, ")"));
  }
  writer_.Remember({kValueKey, slot.variable}, name);
  return inside;
}

void Printer::Provide(ExprId id, const std::string& code) {
  writer_.Remember({kValueKey, id},
                   writer_.Declare(RegisterType(exprs()[id].dtype), Rounded(id, code)));
}

std::string Printer::Value(ExprId id) {
  if (const std::string* name = writer_.Recall({kValueKey, id})) return *name;
  const Expr& expr = exprs()[id];
  const std::string code = Code(id);
  const bool is_name = expr.kind == ExprKind::kLiteral || expr.kind == ExprKind::kAfter;
  return writer_.Remember({kValueKey, id},
                          is_name ? code : writer_.Declare(RegisterType(expr.dtype), code));
}

// A store narrows the unrounded value itself, which saves converting there and back.
std::string Printer::Rounded(ExprId id, const std::string& code) {
  const DType dtype = exprs()[id].dtype;
  if (ComputeType(dtype) == dtype) return code;
  const std::string exact = writer_.Remember({kUnroundedKey, id}, writer_.Declare("float", code));
  return StrCat("Round<", StorageType(dtype), ">(", exact, ")");
}

std::string Printer::Code(ExprId id) {
  const Expr& expr = exprs()[id];
  if (expr.kind == ExprKind::kLoad) return LoadCode(expr);
  if (expr.kind == ExprKind::kSearch) return SearchCode(expr);
  absl::InlinedVector<std::string, 3> args;
  for (const ExprId arg : expr.args) {
    if (arg != fusion::kNoExpr) args.push_back(Value(arg));
  }
  switch (expr.kind) {
    case ExprKind::kLiteral:
      return ElementText(writer_, expr.dtype, expr.bits);
    case ExprKind::kIndex:
      return IndexText(expr.index);
    case ExprKind::kNegative:
      return StrCat(IndexText(expr.index), " < 0");
    case ExprKind::kMap:
      // A complex number's parts stay in storage form, even in a register.
      if (expr.function == ir::ScalarOp::kMakeComplex) {
        return StrCat("{", Stored(expr.args[0]), ", ", Stored(expr.args[1]), "}");
      }
      if (expr.function == ir::ScalarOp::kDiv && !writer_.generic() &&
          IsModestDivisor(exprs()[expr.args[1]])) {
        return Rounded(id, StrCat("DivideByLiteral(", absl::StrJoin(args, ", "), ")"));
      }
      return Rounded(id, StrCat(HasQuickForm(expr) ? "Quick" : "scalar::", Info(expr.function).name,
                                "(", absl::StrJoin(args, ", "), ")"));
    case ExprKind::kCast:
      if (IsFloat(expr.dtype) &&
          ComputeType(exprs()[expr.args[0]].dtype) == ComputeType(expr.dtype)) {
        return Rounded(id, args[0]);
      }
      if (IsByte(exprs()[expr.args[0]].dtype) && ComputeType(expr.dtype) == DType::kF32 &&
          ByteSize(expr.dtype) > 1) {
        return StrCat("ByteToFloat(", args[0], ")");  // Even a bfloat16 holds it exactly.
      }
      return StrCat("Convert<", StorageType(expr.dtype), ">(", args[0], ")");
    case ExprKind::kBitcast:
      return StrCat("Widen(BitCast<", StorageType(expr.dtype), ">(", Stored(expr.args[0]), "))");
    case ExprKind::kSelect:
      return StrCat(args[0], " ? ", args[1], " : ", args[2]);
    case ExprKind::kAfter:
      return args[0];
    case ExprKind::kCheckedIndex: {
      const bool wraps = std::visit(
          [](const auto& op) {
            if constexpr (requires { op.policy; }) return op.policy == ir::IndexPolicy::kWrap;
            return false;
          },
          context_.graph[expr.node].op);
      return StrCat("CheckIndex<", wraps ? "true" : "false", ">(", absl::StrJoin(args, ", "),
                    ", args.status, ", writer_.Word(context_.check_site(expr.node)), ")");
    }
    default:
      throw ir::Error(absl::StatusCode::kInternal, "a kernel uses a register before it is set");
  }
}

int64_t Printer::PackWidth(ir::NodeId node, Index address) {
  const DType dtype = context_.graph[node].dtype;
  const bool is_widened = shared_arrays_.contains(node);
  return indices().Alignment(address, 16 / ByteSize(is_widened ? ComputeType(dtype) : dtype));
}

SourceWriter::Key Printer::PackKey(const Expr& load, int64_t first) const {
  return {kPackKey + (int64_t{load.node} << 8), load.index.form, load.args[0], first};
}

std::string Printer::LoadCode(const Expr& load) {
  for (; surveyed_ < exprs().size(); ++surveyed_) {
    const Expr& other = exprs()[surveyed_];
    if (other.kind != ExprKind::kLoad) continue;
    const int64_t first = AlignDown(other.index.constant, PackWidth(other.node, other.index));
    loaded_lanes_[PackKey(other, first)] |= 1U << (other.index.constant - first);
  }
  // The narrowest aligned pack that holds all the lanes in use.
  const int64_t widest = AlignDown(load.index.constant, PackWidth(load.node, load.index));
  const uint32_t lanes = loaded_lanes_.at(PackKey(load, widest));
  const uint32_t differing = std::countr_zero(lanes) ^ (std::bit_width(lanes) - 1);
  const int64_t width = int64_t{1} << std::bit_width(differing);
  const int64_t first = AlignDown(load.index.constant, width);

  SourceWriter::Key key = PackKey(load, first);
  key[0] += width << 48;
  if (writer_.Recall(key) == nullptr) {
    const std::string guard = Guarded("", load.args[0]);
    const std::string address = IndexText({load.index.form, first});
    const std::string array = shared_arrays_.contains(load.node) ? shared_arrays_.at(load.node)
                                                                 : writer_.Input(load.node);
    writer_.Remember(key,
                     writer_.Declare("auto", StrCat("Load<", width, ">(", array, " + ", address,
                                                    guard.empty() ? "" : ", ", guard, ")")));
  }
  return StrCat("Widen(", *writer_.Recall(key), ".at[", load.index.constant - first, "])");
}

std::string Printer::SearchCode(const Expr& search) {
  writer_.Include("kernels/device/search.h");
  const ir::Node& node = context_.graph[search.node];
  const char* right = node.As<ir::SearchSortedOp>()->right ? "<true>(" : "<false>(";
  const std::string value = Value(search.args[1]);
  if (const auto tree = search_trees_.find(search.node); tree != search_trees_.end()) {
    return StrCat(tree->second, ".Find", right, value, ")");
  }
  const std::string guard = Guarded("", search.args[0]);
  const std::string row = IndexText(search.index);
  const std::string length = writer_.Number(context_.graph[node.inputs[0]].dims.back().bound);
  const std::string call = StrCat("Search", right, writer_.Input(node.inputs[0]), " + ", row, ", ",
                                  length, ", ", value, ")");
  return guard.empty() ? call : StrCat(guard, " ? ", call, " : 0");
}

std::string Printer::IndexText(Index index) {
  if (index.IsConstant()) return index.constant == 0 ? "0" : writer_.Number(index.constant);
  const std::string terms = FormName(index);
  return index.constant == 0 ? terms : StrCat(terms, " + ", writer_.Number(index.constant));
}

std::string Printer::FormName(Index index) {
  const fusion::Terms terms = indices().terms(index);
  if (terms.size() == 1 && terms[0].factor == 1) return AtomName(terms[0].atom);
  if (const std::string* name = writer_.Recall({kFormKey, index.form})) return *name;
  const int64_t magnitude = indices().Magnitude({index.form, 0});
  std::string code;
  for (const fusion::Term& term : terms) {
    const std::string atom = AtomName(term.atom);
    absl::StrAppend(&code, term.factor < 0 ? " - " : " + ",
                    IsSmall(magnitude) ? atom : StrCat("int64_t{", atom, "}"));
    if (std::abs(term.factor) != 1)
      absl::StrAppend(&code, " * ", writer_.Number(std::abs(term.factor)));
  }
  code.erase(0, terms[0].factor < 0 ? 1 : 3);
  return writer_.Remember({kFormKey, index.form}, writer_.Declare(IndexType(magnitude), code));
}

std::string Printer::AtomName(int32_t id) {
  if (const std::string* name = writer_.Recall({kAtomKey, id})) return *name;
  const fusion::Atom atom = indices().atom(id);
  const bool is_variable = atom.variable >= 0;
  std::string code = is_variable ? Value(atom.variable) : QuotientCode(atom);
  if (!is_variable || exprs()[atom.variable].kind != ExprKind::kProvided) {
    code = writer_.Declare(IndexType(Extent(atom.range)), code);
  }
  return writer_.Remember({kAtomKey, id}, code);
}

std::string Printer::QuotientCode(const fusion::Atom& atom) {
  if (atom.divisor == 1) return IndexText(atom.dividend);
  // Shifted to be non-negative, where unsigned division rounds down.
  const int64_t shift = std::max<int64_t>(0, -atom.range.min);
  const Index shifted = atom.dividend + shift * atom.divisor;
  const std::string dividend = IndexText(shifted);
  std::string code;
  if (!IsSmall(indices().range(shifted).max)) {
    code = StrCat("int64_t(uint64_t(", dividend, ") / ", writer_.Number(atom.divisor), ")");
  } else if (writer_.generic()) {
    code = StrCat("Divide(", dividend, ", ", writer_.Word(PackedDivisor(atom.divisor)), ")");
  } else {
    code = StrCat("int(unsigned(", dividend, ") / ", atom.divisor, ")");
  }
  return shift == 0 ? code : StrCat(code, " - ", writer_.Number(shift));
}

std::string Printer::Guarded(const std::string& condition, ExprId guard) {
  return guard == ExprPool::kTrue ? condition : Both(condition, Value(guard));
}

void Printer::Prefetch(std::span<const ExprId> roots, Readiness readiness) {
  for (const ExprId load : exprs().LoadsOf(roots)) {
    if (exprs().readiness(load) <= readiness) LoadCode(exprs()[load]);
  }
}

void Printer::PrefetchAroundWait(std::span<const ExprId> roots) {
  Prefetch(roots, Readiness::kAtOnce);
  writer_.Line("WaitForEarlierKernels();");
  Prefetch(roots, Readiness::kAfterWait);
}

void Printer::If(const std::string& condition, const std::string& statement) {
  if (condition.empty()) {
    writer_.Line(statement);
  } else {
    writer_.Line("if (", condition, ") ", statement);
  }
}

std::string Printer::Stored(ExprId id) {
  const Expr& expr = exprs()[id];
  if (ComputeType(expr.dtype) == expr.dtype) return Value(id);
  // A plain copy keeps its bits, and costs no conversions.
  if (expr.kind == ExprKind::kLoad && !shared_arrays_.contains(expr.node))
    return LoadCode(expr).substr(std::string_view("Widen").size());
  const std::string value = Value(id);
  const std::string* exact = writer_.Recall({kUnroundedKey, id});
  return StrCat("Narrow<", StorageType(expr.dtype), ">(", exact != nullptr ? *exact : value, ")");
}

void Printer::Commit(std::span<const Element> elements, const std::string& condition) {
  std::map<std::tuple<ir::NodeId, int32_t, ExprId, int64_t>, ExprId> stores;
  for (const Element& element : elements) {
    if (context_.graph[element.node].Is<ir::CheckOp>()) {
      const std::string failed = StrCat("!", Value(element.value));
      If(Both(Guarded(condition, element.guard), failed),
         StrCat("Fail(args.status, ", writer_.Word(context_.check_site(element.node)), ");"));
    } else if (!writer_.Output(element.node).empty()) {
      stores[{element.node, element.flat.form, element.guard, element.flat.constant}] =
          element.value;
    }
  }
  for (auto next = stores.begin(); next != stores.end();) {
    const auto [node, form, guard, first] = next->first;
    int64_t run = 1;
    while (stores.contains({node, form, guard, first + run})) ++run;
    int64_t width = PackWidth(node, {form, first});
    while (width > run || first % width != 0) width /= 2;
    std::vector<std::string> values;
    for (int64_t lane = 0; lane < width; ++lane) values.push_back(Stored((next++)->second));
    const std::string address = IndexText({form, first});
    If(Guarded(condition, guard), StrCat("Store<", width, ">(", writer_.Output(node), " + ",
                                         address, ", {{", absl::StrJoin(values, ", "), "}});"));
  }
}

}  // namespace kiln::codegen
