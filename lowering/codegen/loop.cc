#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "absl/strings/str_join.h"
#include "lowering/codegen/literal.h"
#include "lowering/codegen/loop_schedule.h"
#include "lowering/codegen/printer.h"
#include "lowering/codegen/templates.h"
#include "lowering/ir/primitives.h"

namespace kiln::codegen {
namespace {

using absl::StrCat;
using fusion::Element;
using fusion::ExprId;
using fusion::Index;
using fusion::Readiness;
using ir::NodeId;

// Bounds the time of a turn, and of compiling it.
constexpr ExprId kMostLoopExpressions = 2500;
constexpr int kCopies = 3;  // As LoopCopies in kernels/device/persistent.h.

class LoopKernel {
 public:
  LoopKernel(const Context& context, const fusion::Loop& loop, const Operands& operands,
             const LoopSchedule& schedule)
      : context_(context),
        graph_(context.graph),
        loop_(loop),
        schedule_(schedule),
        printer_(context, operands),
        writer_(printer_.writer()),
        exprs_(printer_.expander().exprs()),
        part_(printer_.NewSlot(schedule.parts)),
        turn_(printer_.NewSlot(loop.turns, Readiness::kInTurn)) {}

  // Nothing if a part would read another's values, or the kernel would be too large.
  std::optional<Kernel> Generate() && {
    for (const NodeId id : loop_.group.members) KeepInShared(id);
    for (const auto& carried : loop_.carried) KeepInShared(carried.state);
    for (const fusion::Loop::Phase& members : loop_.phases) {
      if (!Expand(phases_.emplace_back(Phase{members}))) return std::nullopt;
    }
    LayOutSharedMemory();
    if (shared_bytes_ > context_.target.shared_bytes_per_block) return std::nullopt;

    WriteStart();
    writer_.Line("#pragma unroll 1");
    writer_.Open("for (int turn = 0; turn < ", loop_.turns, "; ++turn, copies.Advance())");
    printer_.SetSlot(turn_, "turn", false);
    for (const auto& [id, offset] : offsets_)
      writer_.Line("auto* const ", NameOf(id), " = ", CopyOf(id, "now"), ";");
    for (const auto& [state, initial, next] : loop_.carried)
      writer_.Line("const auto* const ", NameOf(state), " = ", CopyOf(next, "before"), ";");
    printer_.Prefetch(roots_, Readiness::kInTurn);
    for (const Phase& phase : phases_) phase.sums ? WriteSums(phase) : WriteElements(phase);
    writer_.Close();
    WriteEnd();
    Kernel kernel = std::move(writer_).Finish("loop", schedule_.parts * schedule_.cluster,
                                              schedule_.threads, static_cast<int>(shared_bytes_));
    kernel.cluster_blocks = schedule_.cluster;
    return kernel;
  }

 private:
  // A place within the part, and the members' elements there.
  struct Item {
    Slot place;
    std::string inside;
    std::vector<Element> elements;
  };

  struct Phase {
    const fusion::Loop::Phase& members;
    std::vector<Item> items;
    std::optional<SumSchedule> sums;
    std::vector<Slot> rows, columns;
    std::vector<std::string> column_inside;
    std::vector<std::vector<ExprId>> terms;  // For each of `rows`.
    int64_t counters = 0;                    // Where its arrival counters lie.
  };

  bool IsCluster() const { return schedule_.cluster > 1; }
  int64_t SizeOf(NodeId id) const { return graph_[id].element_count() / schedule_.parts; }
  Index StartOf(NodeId id) { return printer_.indices().Scale(part_.index, SizeOf(id)); }
  Index FlatOf(NodeId id, const Slot& place) {
    return printer_.indices().Add(StartOf(id), place.index);
  }
  std::string NameOf(NodeId id) const { return StrCat("shared", id - loop_.turn); }
  int64_t CopyBytes(NodeId id) const {
    // With room for the whole runs of all the blocks; see SumSchedule.
    return RoundUp(SizeOf(id), int64_t{16} * schedule_.cluster) *
           ByteSize(ComputeType(graph_[id].dtype));
  }
  std::string CopyOf(NodeId id, const char* which) const {
    return StrCat("reinterpret_cast<", RegisterType(graph_[id].dtype), "*>(memory + ",
                  offsets_.at(id), " + copies.", which, " * ", CopyBytes(id), ")");
  }

  void KeepInShared(NodeId id) { printer_.KeepInShared(id, StartOf(id), NameOf(id)); }

  // Gives the Reduce's total, which the kernel works out from the terms.
  ExprId ExpandSums(Phase& phase) {
    const NodeId id = phase.members[0];
    const fusion::RowSpace space(graph_, graph_[id]);
    const SumSchedule& s = phase.sums.emplace(ChooseSumSchedule(space, schedule_));
    fusion::IndexPool& indices = printer_.indices();
    for (int i = 0; i < s.items; ++i)
      phase.columns.push_back(printer_.NewSlot(space.columns() / s.width));
    for (int i = 0; i < s.rows; ++i) {
      const Index row = FlatOf(id, phase.rows.emplace_back(printer_.NewSlot(SizeOf(id))));
      std::vector<ExprId>& terms = phase.terms.emplace_back();
      for (int column = 0; column < s.items * s.width; ++column) {
        const Index first = indices.Scale(phase.columns[column / s.width].index, s.width);
        const Index flat = space.Flat(indices, row, first + column % s.width);
        terms.push_back(printer_.expander().Read(graph_[id].inputs[0], flat).value);
      }
      roots_.insert(roots_.end(), terms.begin(), terms.end());
    }
    return exprs_.Provided(graph_[id].dtype, Readiness::kAfterBlock);
  }

  bool Expand(Phase& phase) {
    fusion::Expander& expander = printer_.expander();
    const ExprId first_new = exprs_.size();
    expander.DropHeld();
    expander.Hold(loop_.turn, {}, exprs_.FromIndex(turn_.index));
    const NodeId first = phase.members[0];
    const fusion::Group group{.members = phase.members};
    const bool reduces = graph_[first].Is<ir::ReduceOp>();
    for (int64_t i = 0; i < (reduces ? 1 : CeilDiv(SizeOf(first), schedule_.threads)); ++i) {
      Item& item = phase.items.emplace_back(Item{printer_.NewSlot(SizeOf(first))});
      const Index flat = FlatOf(first, item.place);
      item.elements = reduces ? ExpandTail(expander, group, flat, ExpandSums(phase))
                              : ExpandPointwise(expander, group, flat);
      AppendRoots(item.elements, roots_);
    }
    for (ExprId id = first_new; id < exprs_.size(); ++id) {
      const fusion::Expr& expr = exprs_[id];
      if (expr.kind == fusion::ExprKind::kSearch) return false;
      if (expr.kind != fusion::ExprKind::kLoad || expr.node < loop_.turn) continue;
      if (std::ranges::count(phase.members, expr.node) != 0) return false;
      if (schedule_.parts > 1 && !printer_.indices().range(expr.index).Within(SizeOf(expr.node)))
        return false;
    }
    return exprs_.size() <= kMostLoopExpressions;
  }

  void LayOutSharedMemory() {
    for (const auto& carried : loop_.carried) offsets_[carried.next] = 0;
    for (const ExprId load : exprs_.LoadsOf(roots_)) {
      const NodeId id = exprs_[load].node;
      if (id > loop_.turn && !graph_[id].Is<ir::StateOp>()) offsets_[id] = 0;
    }
    for (auto& [id, offset] : offsets_) {
      offset = std::exchange(shared_bytes_, shared_bytes_ + kCopies * CopyBytes(id));
    }
    for (Phase& phase : phases_) {
      if (phase.sums && IsCluster())
        phase.counters = std::exchange(shared_bytes_, shared_bytes_ + int64_t{8} * kCopies);
    }
  }

  std::string CountersOf(const Phase& phase) const {
    return StrCat("reinterpret_cast<uint64_t*>(memory + ", phase.counters, ")");
  }

  void SetPlaces(Phase& phase) {
    if (!phase.sums) {
      for (int64_t first = 0; Item & item : phase.items) {
        item.inside = printer_.SetSlot(item.place, StrCat(first, " + threadIdx.x"),
                                       first + schedule_.threads > item.place.size);
        first += schedule_.threads;
      }
      return;
    }
    const SumSchedule& s = *phase.sums;
    const int teams = schedule_.threads / s.lanes;
    const std::string team = StrCat("threadIdx.x / ", s.lanes);
    const std::string start = StrCat("rank * ", s.run, " + ");
    for (int i = 0; i < s.rows; ++i)
      printer_.SetSlot(phase.rows[i], StrCat(start, i * teams, " + ", team), true);
    for (int i = 0; i < s.items; ++i) {
      phase.column_inside.push_back(
          printer_.SetSlot(phase.columns[i], StrCat(i * s.lanes, " + threadIdx.x % ", s.lanes),
                           int64_t{i + 1} * s.lanes > phase.columns[i].size));
    }
    // Several lanes may end with the same row.
    const unsigned rows = std::bit_ceil<unsigned>(s.rows);
    const std::string own =
        writer_.Declare("int", StrCat("threadIdx.x % ", rows, " * ", teams, " + ", team));
    Item& item = phase.items[0];
    item.inside = Both(printer_.SetSlot(item.place, start + own, true),
                       StrCat(own, " < ", s.run, " && threadIdx.x % ", s.lanes, " < ", rows));
  }

  std::string EachElement(NodeId id) const {
    return StrCat("for (int i = threadIdx.x; i < ", SizeOf(id), "; i += ", schedule_.threads, ") ");
  }

  // Whatever is the same in every turn is loaded here, and stays in registers.
  void WriteStart() {
    writer_.RunAlone();
    writer_.Include("kernels/device/persistent.h");
    writer_.Line("unsigned char* const memory = DynamicShared<unsigned char>();");
    writer_.Line("const int rank = blockIdx.x % ", schedule_.cluster, ";");
    writer_.Line("LoopCopies copies;");
    printer_.SetSlot(part_, StrCat("blockIdx.x / ", schedule_.cluster), false);
    for (Phase& phase : phases_) {
      SetPlaces(phase);
      if (!phase.sums || !IsCluster()) continue;
      writer_.Line("if (threadIdx.x < ", kCopies, ") InitArrivals(", CountersOf(phase),
                   " + threadIdx.x);");
    }
    printer_.PrefetchAroundWait(roots_);
    for (const auto& [state, initial, next] : loop_.carried) {
      const std::string start = printer_.IndexText(StartOf(state));
      writer_.Line(EachElement(state), CopyOf(next, "before"), "[i] = Widen(",
                   writer_.Input(initial), "[", start, " + i]);");
    }
    writer_.Line(IsCluster() ? "SyncCluster();" : "__syncthreads();");
  }

  void WriteEnd() {
    for (const auto& [state, initial, next] : loop_.carried) {
      const std::string start = printer_.IndexText(StartOf(state));
      printer_.If("rank == 0",
                  StrCat(EachElement(state), writer_.Output(state), "[", start, " + i] = Narrow<",
                         StorageType(graph_[state].dtype), ">(", CopyOf(next, "before"), "[i]);"));
    }
    if (IsCluster()) writer_.Line("SyncCluster();");
  }

  void Keep(const Item& item, const std::string& condition) {
    const std::string place = printer_.IndexText(item.place.index);
    for (const Element& element : item.elements) {
      if (!offsets_.contains(element.node)) continue;
      printer_.If(condition, StrCat(NameOf(element.node), "[", place,
                                    "] = ", printer_.Value(element.value), ";"));
    }
  }

  void WriteElements(const Phase& phase) {
    const std::string& has_any = phase.items[0].inside;
    writer_.Open(has_any.empty() ? "" : StrCat("if (", has_any, ")"));
    printer_.Prefetch(RootsOf(phase), Readiness::kAfterBlock);
    for (const Item& item : phase.items) Keep(item, item.inside);
    for (const Item& item : phase.items)
      printer_.Commit(item.elements, Both(item.inside, IsCluster() ? "rank == 0" : ""));
    writer_.Close();
    writer_.Line("__syncthreads();");
  }

  static std::vector<ExprId> RootsOf(const Phase& phase) {
    std::vector<ExprId> roots;
    for (const Item& item : phase.items) AppendRoots(item.elements, roots);
    return roots;
  }

  std::string WithTerm(const ir::Node& reduce, const std::string& total, ExprId id) {
    const ir::Combiner combiner = reduce.As<ir::ReduceOp>()->combiner;
    const fusion::Expr term = exprs_[id];
    if (combiner == ir::Combiner::kSum && term.kind == fusion::ExprKind::kMap &&
        term.function == ir::ScalarOp::kMul && term.dtype == DType::kF32) {
      const std::string factor = printer_.Value(term.args[0]);
      return StrCat("fmaf(", factor, ", ", printer_.Value(term.args[1]), ", ", total, ")");
    }
    return StrCat(CombinerName(combiner), "::Combine(", total, ", ", printer_.Value(id), ")");
  }

  void WriteSums(const Phase& phase) {
    const ir::Node& reduce = graph_[phase.members[0]];
    const ir::Combiner combiner = reduce.As<ir::ReduceOp>()->combiner;
    const SumSchedule& s = *phase.sums;
    const unsigned rows = std::bit_ceil<unsigned>(s.rows);
    const std::vector identities(
        rows, LiteralText(reduce.dtype, ir::Identity(combiner, ComputeType(reduce.dtype))));
    writer_.Open("");
    writer_.Line("Pack<", RegisterType(reduce.dtype), ", ", rows, "> totals = {{",
                 absl::StrJoin(identities, ", "), "}};");
    for (int column = 0; column < s.items * s.width; ++column) {
      for (int row = 0; row < s.rows; ++row) {
        const std::string total = StrCat("totals.at[", row, "]");
        printer_.If(phase.column_inside[column / s.width],
                    StrCat(total, " = ", WithTerm(reduce, total, phase.terms[row][column]), ";"));
      }
    }
    const Item& item = phase.items[0];
    printer_.Provide(item.elements[0].value,
                     StrCat("CombineRows<", CombinerName(combiner), ", ", s.lanes, ">(totals)"));
    Keep(item, item.inside);
    printer_.Commit(item.elements, item.inside);
    writer_.Close();
    writer_.Line("__syncthreads();");
    if (IsCluster()) WriteExchange(phase);
  }

  void WriteExchange(const Phase& phase) {
    const std::string counter = CountersOf(phase) + " + copies.now";
    int64_t total = 0;
    for (const NodeId id : phase.members) {
      if (!offsets_.contains(id)) continue;
      const int64_t bytes = phase.sums->run * ByteSize(ComputeType(graph_[id].dtype));
      writer_.Line("SendOwnRun<", schedule_.cluster, ", ", schedule_.threads, ", ", bytes,
                   ">(rank, ", NameOf(id), ", ", counter, ");");
      total += bytes * (schedule_.cluster - 1);
    }
    writer_.Line("AwaitArrivals(", counter, ", ", total, ", copies.parity);");
  }

  const Context& context_;
  const ir::Graph& graph_;
  const fusion::Loop& loop_;
  const LoopSchedule& schedule_;
  Printer printer_;
  SourceWriter& writer_;
  fusion::ExprPool& exprs_;
  const Slot part_, turn_;
  std::vector<Phase> phases_;
  std::vector<ExprId> roots_;
  std::map<NodeId, int64_t> offsets_;  // In shared memory, of the members that are read from there.
  int64_t shared_bytes_ = 0;
};

}  // namespace

std::optional<KernelStep> GenerateLoop(const Context& context, const fusion::Loop& loop) {
  KernelStep step{.operands = context.OperandsOf(loop.group)};
  if (std::ranges::any_of(step.operands.reads, &BufferRef::shares)) return std::nullopt;
  int64_t most_parts = 0;
  for (const NodeId id : loop.group.members)
    most_parts = std::gcd(most_parts, context.graph[id].element_count());
  for (BufferRef& write : step.operands.writes) {
    if (context.graph[write.node].Is<ir::RowOp>())
      write.type.shape.insert(write.type.shape.begin(), loop.turns);
  }
  for (int64_t parts = std::min<int64_t>(most_parts, context.target.multiprocessors); parts > 0;
       --parts) {
    if (most_parts % parts != 0) continue;
    for (const LoopSchedule& schedule : ChooseLoopSchedules(context, loop, parts)) {
      std::optional<Kernel> kernel = LoopKernel(context, loop, step.operands, schedule).Generate();
      if (!kernel) break;
      if (!context.Failed(*kernel)) step.candidates.push_back(*std::move(kernel));
    }
    step.form = StrCat("persistent loop[", parts, "] of ", loop.turns, " turns");
    if (!step.candidates.empty()) return step;
  }
  return std::nullopt;
}

}  // namespace kiln::codegen
