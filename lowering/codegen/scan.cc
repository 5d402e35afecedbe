#include <algorithm>

#include "absl/strings/str_join.h"
#include "lowering/codegen/accesses.h"
#include "lowering/codegen/literal.h"
#include "lowering/codegen/printer.h"
#include "lowering/codegen/row_schedule.h"
#include "lowering/codegen/templates.h"
#include "lowering/fusion/routines.h"
#include "lowering/ir/primitives.h"

namespace kiln::codegen {
namespace {

using absl::StrCat;
using fusion::Element;
using fusion::ExprId;
using fusion::Index;

// A row never spreads past a warp. ArrangeScans() has cut up those that are too long for that.
RowSchedule ChooseScanSchedule(const Context& context, const fusion::Group& group) {
  constexpr int kThreads = 128;
  const ir::Node& scan = context.graph[group.members[0]];
  AccessSurvey survey(context, group, scan.element_count());
  const Index flat = survey.NewVariable(scan.element_count());
  ExpandTail(survey.expander(), group, flat, survey.expander().Read(scan.inputs[0], flat).value);
  const int budget = std::min(16, survey.LaneBudget());
  const auto width_for = [&](int64_t size) { return size % 4 == 0 && budget >= 4 ? 4 : 1; };

  const int64_t inner = ir::InnerElements(scan.bounds(), *scan.As<ir::ScanOp>());
  RowSchedule s{.rows_fastest = fusion::ScansWithThreadPerRow(inner)};
  if (s.rows_fastest) {
    const bool fills_gpu = group.space.rows() >= int64_t{1024} * context.target.multiprocessors;
    s.row_width = fills_gpu ? width_for(inner) : 1;
  } else {
    s.column_width = inner == 1 ? width_for(group.space.columns()) : 1;
    s.column_threads =
        context.generic() ? 32 : PowerOfTwoAbove(group.space.columns() / s.column_width, 32);
  }
  s.row_threads = kThreads / s.column_threads;
  s.unroll = std::min(budget / (s.row_width * s.column_width), s.rows_fastest ? 16 : 4);
  const int64_t turns = CeilDiv(group.space.columns() / s.column_width, s.column_threads);
  if (!context.generic()) s.unroll = static_cast<int>(std::min<int64_t>(s.unroll, turns));
  return s;
}

// Neighbouring elements of one row, which a thread takes together.
struct ScanItem {
  std::vector<ExprId> operands, totals;
};

Kernel ScanKernel(const Context& context, const fusion::Group& group, const Operands& operands,
                  const RowSchedule& s) {
  const ir::Node& scan = context.graph[group.members[0]];
  const ir::Combiner combiner = scan.As<ir::ScanOp>()->combiner;
  Printer printer(context, operands);
  SourceWriter& writer = printer.writer();
  fusion::IndexPool& indices = printer.indices();
  const Slot row = printer.NewSlot(group.space.rows() / s.row_width);
  const int64_t columns = group.space.columns() / s.column_width;

  std::vector<Slot> slots;
  std::vector<ScanItem> items;  // For each slot, those of each of the thread's rows.
  std::vector<std::vector<Element>> elements(s.unroll);
  std::vector<ExprId> roots;
  for (std::vector<Element>& results : elements) {
    const Index column =
        indices.Scale(slots.emplace_back(printer.NewSlot(columns)).index, s.column_width);
    for (int lane = 0; lane < s.row_width; ++lane) {
      ScanItem& item = items.emplace_back();
      for (int i = 0; i < s.column_width; ++i) {
        const Index flat =
            group.space.Flat(indices, indices.Scale(row.index, s.row_width) + lane, column + i);
        fusion::Expander& expander = printer.expander();
        roots.push_back(item.operands.emplace_back(expander.Read(scan.inputs[0], flat).value));
        item.totals.push_back(
            expander.exprs().Provided(scan.dtype, fusion::Readiness::kAfterBlock));
        std::ranges::copy(ExpandTail(expander, group, flat, item.totals.back()),
                          std::back_inserter(results));
      }
    }
    AppendRoots(results, roots);
  }

  writer.Include("kernels/device/scan.h");
  const std::string row_inside =
      printer.SetSlot(row,
                      StrCat(IndexType(row.size), "(blockIdx.x) * ", s.row_threads,
                             " + threadIdx.x / ", s.column_threads),
                      row.size % s.row_threads != 0);
  for (int lane = 0; lane < s.row_width; ++lane) {
    writer.Line("RunningTotal<", CombinerName(combiner), ", ", RegisterType(scan.dtype), ", ",
                s.column_threads, "> total", lane, "(",
                LiteralText(scan.dtype, ir::Identity(combiner, scan.dtype)), ");");
  }
  writer.Line("WaitForEarlierKernels();");
  const int stride = s.column_threads * s.unroll;
  writer.Line("#pragma unroll 1");
  writer.Open("for (", IndexType(columns), " start = 0; start < ", writer.Number(columns),
              "; start += ", stride, ")");
  // What a thread past the end adds comes after all that counts.
  std::vector<std::string> inside;
  for (int i = 0; i < s.unroll; ++i) {
    const std::string column =
        StrCat("start + ", i * s.column_threads, " + int(threadIdx.x % ", s.column_threads, ")");
    inside.push_back(printer.SetSlot(slots[i], column, columns % stride != 0));
  }
  printer.Prefetch(roots, fusion::Readiness::kAfterWait);
  for (int i = 0; i < s.unroll; ++i) {
    for (int lane = 0; lane < s.row_width; ++lane) {
      const ScanItem& item = items[i * s.row_width + lane];
      std::vector<std::string> values;
      for (const ExprId operand : item.operands) values.push_back(printer.Value(operand));
      const std::string totals =
          writer.Declare("auto", StrCat("total", lane, ".Advance<", s.column_width, ">({{",
                                        absl::StrJoin(values, ", "), "}})"));
      for (int at = 0; at < s.column_width; ++at)
        printer.Provide(item.totals[at], StrCat(totals, ".at[", at, "]"));
    }
    printer.Commit(elements[i], Both(row_inside, inside[i]));
  }
  writer.Close();
  return std::move(writer).Finish("scan", CeilDiv(row.size, s.row_threads), s.threads());
}

}  // namespace

KernelStep GenerateScan(const Context& context, const fusion::Group& group) {
  KernelStep step{StrCat("scan[", group.space.rows(), ", ", group.space.columns(), "]"),
                  context.OperandsOf(group)};
  step.candidates = {ScanKernel(context, group, step.operands, ChooseScanSchedule(context, group))};
  if (context.Failed(step.candidates[0])) {
    step.candidates = {ScanKernel(context, group, step.operands, {.row_threads = 32})};
  }
  return step;
}

}  // namespace kiln::codegen
