#include <algorithm>
#include <bit>

#include "absl/strings/str_join.h"
#include "lowering/codegen/accesses.h"
#include "lowering/codegen/literal.h"
#include "lowering/codegen/printer.h"
#include "lowering/codegen/templates.h"
#include "lowering/fusion/routines.h"
#include "lowering/ir/primitives.h"

namespace kiln::codegen {
namespace {

using absl::StrCat;
using fusion::Element;
using fusion::ExprId;
using fusion::Index;
using fusion::kMaxPrivateBytes;
using fusion::kUpdatesPerPrivateElement;

constexpr int kScatterThreads = 256;

class ScatterKernel {
 public:
  ScatterKernel(const Context& context, const fusion::Group& group, const Operands& operands)
      : context_(context),
        id_(group.members[0]),
        node_(context.graph[id_]),
        combiner_(node_.As<ir::ScatterOp>()->combiner),
        count_(context.graph[node_.inputs[1]].element_count()),
        printer_(context, operands),
        writer_(printer_.writer()) {
    AccessSurvey survey(context, group, count_);
    const Index update = survey.NewVariable(count_);
    const Element element = survey.expander().Update(id_, update);
    survey.Record(std::array{element.value, element.guard}, {&element, 1});
    const int64_t last_axis = context.graph[node_.inputs[1]].rank() == 0
                                  ? 1
                                  : context.graph[node_.inputs[1]].dims.back().bound;
    width_ = std::min(
        {survey.VectorWidth(update, last_axis), survey.LaneBudget(), 16 / ByteSize(node_.dtype)});
    most_rows_ = std::min(8, survey.LaneBudget() / width_);
  }

  Kernel Generate(bool simplest) && {
    if (simplest) width_ = 1;
    items_ = printer_.NewSlot(count_ / width_);
    updates_ = UpdatesOf(items_.index);
    writer_.Line("WaitForEarlierKernels();");
    const bool combines = combiner_ != ir::Combiner::kReplace;
    if (combines) writer_.Include("kernels/device/atomic.h");
    const bool gathers = combines && !simplest && !context_.generic();
    const int rows = gathers ? RowsInThread() : 1;
    const int64_t blocks = gathers && fusion::HasPrivateTotals(context_.graph, node_)
                               ? WritePrivately()
                           : rows > 1 ? WriteRuns(rows)
                                      : WriteDirectly();
    return std::move(writer_).Finish("scatter", blocks, kScatterThreads);
  }

 private:
  int64_t PrivateBytes() const {
    return node_.element_count() * ByteSize(ComputeType(node_.dtype));
  }

  std::vector<Element> UpdatesOf(Index item) {
    const Index first = printer_.indices().Scale(item, width_);
    std::vector<Element> updates;
    for (int lane = 0; lane < width_; ++lane)
      updates.push_back(printer_.expander().Update(id_, first + lane));
    return updates;
  }

  // Where neighbouring rows of updates may well go to the same place, a thread takes several.
  int RowsInThread() {
    const int64_t row = fusion::ScatteredRowLength(context_.graph, node_);
    if (row % width_ != 0 || row * ByteSize(node_.dtype) < 32 ||
        count_ < 2 * node_.element_count() || !AreNeighbours()) {
      return 1;
    }
    const int64_t waves = items_.size / (int64_t{1024} * context_.target.multiprocessors);
    return PowerOfTwoAbove(waves, most_rows_);
  }

  int64_t WriteRuns(int rows_in_thread) {
    fusion::IndexPool& indices = printer_.indices();
    const int64_t across = fusion::ScatteredRowLength(context_.graph, node_) / width_;
    const int64_t rows = items_.size / across;
    const Slot thread = printer_.NewSlot(CeilDiv(rows, rows_in_thread) * across);
    const std::string inside = printer_.SetSlot(thread, FirstItem(), true);
    const Index first = indices.Scale(indices.Divide(thread.index, across), rows_in_thread);
    const Index column = indices.Remainder(thread.index, across);
    std::vector<std::pair<std::string, std::vector<Element>>> items;
    std::vector<ExprId> roots;
    for (int i = 0; i < rows_in_thread; ++i) {
      const Slot row = printer_.NewSlot(rows);
      items.emplace_back(
          printer_.SetSlot(row, printer_.IndexText(first + i), rows % rows_in_thread != 0),
          UpdatesOf(indices.Add(indices.Scale(row.index, across), column)));
      AppendRoots(items.back().second, roots);
      roots.push_back(printer_.expander().exprs().FromIndex(items.back().second[0].flat));
    }
    printer_.Prefetch(roots, fusion::Readiness::kAfterWait);
    writer_.Line("RunTotals<", CombinerName(combiner_), ", ", StorageType(node_.dtype), ", ",
                 RegisterType(node_.dtype), ", ", width_, "> totals;");
    for (const auto& [has_row, updates] : items) {
      std::vector<std::string> values;
      for (const Element& update : updates) values.push_back(printer_.Value(update.value));
      const std::string place = printer_.IndexText(updates[0].flat);
      printer_.If(printer_.Guarded(Both(inside, has_row), updates[0].guard),
                  StrCat("totals.Combine(", writer_.Output(id_), " + ", place, ", {{",
                         absl::StrJoin(values, ", "), "}});"));
    }
    writer_.Line("totals.Flush();");
    return CeilDiv(thread.size, kScatterThreads);
  }

  std::string FirstItem() const {
    return StrCat(IndexType(count_), "(blockIdx.x) * ", kScatterThreads, " + threadIdx.x");
  }

  // Whether a thread's updates go to one aligned vector.
  bool AreNeighbours() {
    for (int lane = 1; lane < width_; ++lane) {
      if (updates_[lane].flat != updates_[0].flat + lane ||
          updates_[lane].guard != updates_[0].guard) {
        return false;
      }
    }
    return updates_[0].flat.constant % width_ == 0 &&
           printer_.indices().Alignment(updates_[0].flat, width_) == width_;
  }

  int64_t WriteDirectly() {
    const std::string inside = printer_.SetSlot(items_, FirstItem(), true);
    if (combiner_ == ir::Combiner::kReplace) {
      printer_.Commit(updates_, inside);
    } else {
      const size_t run = AreNeighbours() ? width_ : 1;
      for (size_t first = 0; first < updates_.size(); first += run) {
        std::vector<std::string> values;
        for (const Element& update : std::span(updates_).subspan(first, run))
          values.push_back(printer_.Stored(update.value));
        const std::string place = printer_.IndexText(updates_[first].flat);
        printer_.If(
            printer_.Guarded(inside, updates_[first].guard),
            StrCat("AtomicCombineAll<", CombinerName(combiner_), ", ", run, ">(",
                   writer_.Output(id_), " + ", place, ", {{", absl::StrJoin(values, ", "), "}});"));
      }
    }
    return CeilDiv(items_.size, kScatterThreads);
  }

  int64_t WritePrivately() {
    const int64_t elements = node_.element_count();
    const auto copies = static_cast<int64_t>(
        std::bit_floor<uint64_t>(std::min<int64_t>(32, kMaxPrivateBytes / PrivateBytes())));
    const int64_t per_block = std::max<int64_t>(4096, kUpdatesPerPrivateElement * elements);
    const int64_t blocks =
        std::min(CeilDiv(count_, per_block), int64_t{6} * context_.target.multiprocessors);
    writer_.Line("PrivateTotals<", CombinerName(combiner_), ", ", RegisterType(node_.dtype), ", ",
                 elements, ", ", copies, "> totals(",
                 LiteralText(node_.dtype, ir::Identity(combiner_, ComputeType(node_.dtype))), ");");
    writer_.Open("for (", IndexType(count_), " item = ", FirstItem(), "; item < ",
                 writer_.Number(items_.size), "; item += ", blocks * kScatterThreads, ")");
    printer_.SetSlot(items_, "item", false);
    for (const Element& update : updates_) {
      const std::string value = printer_.Value(update.value);
      const std::string place = printer_.IndexText(update.flat);
      printer_.If(printer_.Guarded("", update.guard),
                  StrCat("totals.Combine(", place, ", ", value, ");"));
    }
    writer_.Close();
    writer_.Line("totals.MergeInto(", writer_.Output(id_), ");");
    return blocks;
  }

  const Context& context_;
  const ir::NodeId id_;
  const ir::Node& node_;
  const ir::Combiner combiner_;
  const int64_t count_;
  Printer printer_;
  SourceWriter& writer_;
  int width_ = 1;  // Neighbouring updates that a thread takes.
  int most_rows_ = 1;
  Slot items_;
  std::vector<Element> updates_;
};

}  // namespace

KernelStep GenerateScatter(const Context& context, const fusion::Group& group) {
  const ir::Node& updates = context.graph[context.graph[group.members[0]].inputs[1]];
  KernelStep step{StrCat("scatter[", updates.element_count(), "]"), context.OperandsOf(group)};
  step.candidates.push_back(ScatterKernel(context, group, step.operands).Generate(false));
  if (context.Failed(step.candidates[0])) {
    step.candidates[0] = ScatterKernel(context, group, step.operands).Generate(true);
  }
  return step;
}

}  // namespace kiln::codegen
