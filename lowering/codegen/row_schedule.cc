#include "lowering/codegen/row_schedule.h"

#include <algorithm>
#include <cstdlib>

#include "lowering/codegen/accesses.h"

namespace kiln::codegen {
namespace {

// Elements that a thread can hold without spilling, or crowding other threads out.
constexpr int kMaxHeld = 32;

class Scheduler {
 public:
  Scheduler(const Context& context, const fusion::Group& group)
      : context_(context), rows_(group.space.rows()), columns_(group.space.columns()) {
    AccessSurvey survey(context, group, rows_ * columns_);
    const fusion::Index row = survey.NewVariable(rows_);
    const fusion::Index column = survey.NewVariable(columns_);
    const std::vector<fusion::RowMember> members =
        ExpandRow(survey.expander(), group, row, {&column, 1});
    std::vector<fusion::ExprId> roots;
    std::vector<fusion::Element> results;
    AppendRoots(members, roots);
    for (const fusion::RowMember& member : members) {
      const bool per_column = member.role == fusion::RowMember::Role::kPerColumn;
      results.push_back(per_column ? member.elements[0] : member.result);
    }
    survey.Record(roots, results);

    int64_t along_rows = 0;
    int64_t along_columns = 0;
    for (const AccessSurvey::Access& access : survey.major()) {
      const int64_t row_step = std::abs(survey.Step(access, row));
      const int64_t column_step = std::abs(survey.Step(access, column));
      const bool looks_up = survey.IsLookedUpBy(access, column);
      // Overlapping windows are dense both ways, and too short to share among threads.
      const bool row_is_nearer =
          row_step != 0 && (column_step == 0 ? looks_up || (access.is_store && columns_ < 8)
                                             : row_step <= column_step);
      // Across its rows, a table that is looked up gives a whole sector for each element.
      (row_is_nearer ? along_rows : along_columns) += access.bytes * (looks_up ? 8 : 1);
    }
    held_ = std::min(kMaxHeld, survey.LaneBudget());
    base_.rows_fastest = along_rows > along_columns;
    if (base_.rows_fastest) {
      base_.row_width = std::min(survey.VectorWidth(row, rows_), held_);
    } else {
      base_.column_width = std::min(survey.VectorWidth(column, columns_), held_);
    }
  }

  std::vector<RowSchedule> Run() const {
    const int sharing = ColumnThreads(base_);
    std::vector<RowSchedule> schedules = {Complete(base_, sharing)};
    if (context_.tier != Tier::kTuned || rows_ * columns_ < 4096) return schedules;
    const auto add = [&](const RowSchedule& base, int column_threads) {
      if (column_threads < 1 || column_threads > MostColumnThreads(base)) return;
      const RowSchedule other = Complete(base, column_threads);
      if (std::ranges::find(schedules, other) == schedules.end()) schedules.push_back(other);
    };
    for (const int threads : {sharing / 4, sharing / 2, sharing * 2, sharing * 4})
      add(base_, threads);
    RowSchedule other = base_;
    if (base_.rows_fastest) {
      other.row_width = std::max(1, base_.row_width / 2);
    } else if (rows_ % 2 == 0 && rows_ >= Capacity() / 128) {
      other.row_width =
          2;  // What the rows share, such as a product's vector, is loaded half as often.
    }
    add(other, ColumnThreads(other));
    return schedules;
  }

 private:
  // Threads that keep the GPU's memory busy.
  int64_t Capacity() const { return int64_t{1024} * context_.target.multiprocessors; }

  int MostColumnThreads(const RowSchedule& s) const {
    return PowerOfTwoAbove(columns_ / s.column_width, s.rows_fastest ? 128 : 1024);
  }

  int ColumnThreads(const RowSchedule& s) const {
    const int64_t items = columns_ / s.column_width;
    const int to_fill_gpu =
        PowerOfTwoAbove(Capacity() / (rows_ / s.row_width), MostColumnThreads(s));
    if (s.rows_fastest)
      return items <= 16 ? 1 : std::min(to_fill_gpu, PowerOfTwoAbove(items / 4, 128));
    // Few sizes of block, and mostly one item a thread: few variants, each quick to compile.
    if (context_.generic()) return items <= 4 ? 4 : items <= 32 ? 32 : items <= 256 ? 128 : 512;
    const int to_hold_row =
        PowerOfTwoAbove(CeilDiv(items, std::max(1, std::min(4, held_ / s.column_width))), 1024);
    const int to_coalesce = PowerOfTwoAbove(items, 8);
    return std::max({to_fill_gpu, to_coalesce, items > 8192 ? 512 : to_hold_row});
  }

  RowSchedule Complete(RowSchedule s, int column_threads) const {
    s.column_threads = column_threads;
    const int lanes = s.row_width * s.column_width;
    const int64_t per_thread = CeilDiv(columns_ / s.column_width, column_threads);
    // A short window is only streamed through, so more of it fits.
    const int held = column_threads == 1 ? 3 * held_ : held_;
    s.unroll = per_thread * lanes <= held ? static_cast<int>(per_thread)
                                          : std::clamp(held_ / lanes, 1, lanes == 1 ? 8 : 4);

    const int fewest =
        s.rows_fastest ? std::max(8, 32 / column_threads) : std::max(1, 32 / column_threads);
    const int most = std::max(fewest, 256 / column_threads);
    // Smaller blocks, while that is what it takes to give every multiprocessor some.
    const int64_t spread = rows_ / s.row_width / (int64_t{4} * context_.target.multiprocessors);
    s.row_threads = std::max(fewest, PowerOfTwoAbove(context_.generic() ? most / 2 : spread, most));
    return s;
  }

  const Context& context_;
  int64_t rows_;
  int64_t columns_;
  int held_ = 1;
  RowSchedule base_;
};

}  // namespace

std::vector<RowSchedule> ChooseRowSchedules(const Context& context, const fusion::Group& group) {
  return Scheduler(context, group).Run();
}

}  // namespace kiln::codegen
