#include <algorithm>
#include <bit>
#include <numeric>

#include "lowering/codegen/accesses.h"
#include "lowering/codegen/printer.h"
#include "lowering/codegen/templates.h"

namespace kiln::codegen {
namespace {

using absl::StrCat;
using fusion::Element;
using fusion::ExprId;
using fusion::Index;

// A search whose boundaries are worth staging in shared memory.
struct StagedSearch {
  ir::NodeId node = ir::kNoNode;
  int levels = 0;
  bool operator==(const StagedSearch&) const = default;
};

// A thread takes `unroll` items of `width` neighbouring elements. If the main input is read across
// the order of the result, an item is also `depth` deep along the input's own innermost axis, so
// that the transpose happens in registers and both sides move whole sectors.
struct Schedule {
  int threads = 256;
  int width = 1;
  int unroll = 1;
  int depth = 1;
  int near =
      8;  // Neighbouring threads that go along that axis before the next goes along the result.
  int64_t deep_stride = 0;  // Of that axis in the result; 0 if there is none.
  int64_t deep_size = 1;
  StagedSearch search;
  bool operator==(const Schedule&) const = default;
};

// `step` is how far the load moves along the axis that is sought.
void FindTranspose(AccessSurvey& survey, Index flat, int64_t count, int64_t step,
                   Schedule& schedule) {
  const auto load = std::ranges::find_if(survey.major(), [&](const AccessSurvey::Access& access) {
    return !access.is_store && std::abs(survey.Step(access, flat)) * access.element_bytes >= 32;
  });
  if (load == survey.major().end()) return;
  // The axes show as the divisors that take the position apart.
  std::vector<int64_t> strides = {count};
  const fusion::IndexPool& indices = survey.expander().indices();
  for (const fusion::Term& term : indices.terms(load->address)) {
    const fusion::Atom& atom = indices.atom(term.atom);
    if (atom.variable < 0 && atom.dividend == flat) strides.push_back(atom.divisor);
  }
  std::ranges::sort(strides);
  for (size_t i = 0; i + 1 < strides.size(); ++i) {
    const bool nested = strides[i + 1] % strides[i] == 0 && count % strides[i + 1] == 0;
    if (!nested || survey.Step(*load, flat, strides[i]) != step) continue;
    schedule.deep_stride = strides[i];
    schedule.deep_size = strides[i + 1] / strides[i];
    schedule.width = static_cast<int>(std::gcd(strides[i], 16 / load->element_bytes));
    schedule.width = std::min({schedule.width, 8, survey.LaneBudget()});
    schedule.depth = static_cast<int>(
        std::gcd(schedule.deep_size,
                 std::min({4, 16 / load->element_bytes, survey.LaneBudget() / schedule.width})));
    schedule.near = schedule.depth == 4 ? 4 : 8;
    return;
  }
}

StagedSearch FindStagedSearch(const Context& context, const fusion::ExprPool& exprs,
                              int64_t count) {
  constexpr int64_t kMaxTreeBytes = 128 << 10;
  // Staging is paid by every block, so each must make several searches for each node of its tree.
  const int64_t affordable = count / (int64_t{8} * context.target.multiprocessors);
  for (ExprId id = 0; id < exprs.size(); ++id) {
    if (exprs[id].kind != fusion::ExprKind::kSearch) continue;
    const ir::Node& sorted = context.graph[context.graph[exprs[id].node].inputs[0]];
    const int64_t length = sorted.element_count();
    if (sorted.rank() != 1 || length < 16 || !IsSmall(2 * length) || affordable < 256) continue;
    const int64_t room = std::min(kMaxTreeBytes, context.target.shared_bytes_per_block) /
                         ByteSize(ComputeType(sorted.dtype));
    const auto nodes = static_cast<uint64_t>(std::min({affordable, room, 2 * length - 1}));
    return {exprs[id].node, static_cast<int>(std::bit_width(nodes)) - 1};
  }
  return {};
}

std::vector<Schedule> ChooseSchedules(const Context& context, const fusion::Group& group,
                                      int64_t count) {
  AccessSurvey survey(context, group, count);
  const Index flat = survey.NewVariable(count);
  const std::vector<Element> elements = ExpandPointwise(survey.expander(), group, flat);
  std::vector<ExprId> roots;
  AppendRoots(elements, roots);
  survey.Record(roots, elements);

  const int budget = survey.LaneBudget();
  Schedule best{.width = std::min(survey.VectorWidth(flat, count), budget)};
  // A small step lasts as long as one thread's work does, so that is spread over more threads.
  while (!context.generic() && best.width > 1 &&
         count / best.width < int64_t{64} * context.target.multiprocessors) {
    best.width /= 2;
  }
  best.search = FindStagedSearch(context, survey.expander().exprs(), count);
  if (best.search.levels == 0 && count >= 1024) FindTranspose(survey, flat, count, 1, best);
  const int lanes = best.width * best.depth;
  const int most_unroll = std::clamp(std::min(16, budget) / lanes, 1, 4);
  const int64_t waves = count / lanes / (int64_t{2048} * context.target.multiprocessors);
  best.unroll = context.generic() ? std::min(most_unroll, 2) : PowerOfTwoAbove(waves, most_unroll);
  if (best.search.levels > 0) {
    best.threads = 1024;
    best.unroll = std::min(most_unroll, 2);
  } else if (!context.generic() && waves == 0) {
    best.threads = 128;
  }

  std::vector<Schedule> schedules = {best};
  if (context.tier != Tier::kTuned || count < 4096) return schedules;
  const auto vary = [&](auto change) {
    Schedule other = best;
    change(other);
    if (std::ranges::find(schedules, other) == schedules.end()) schedules.push_back(other);
  };
  vary([&](Schedule& s) { s.unroll = s.unroll > 1 ? s.unroll / 2 : std::min(2, most_unroll); });
  vary([&](Schedule& s) { s.width = std::max(1, s.width / 2); });
  if (best.search.levels > 0) {
    vary([&](Schedule& s) { s.unroll = most_unroll; });
    vary([&](Schedule& s) { s.search.levels -= s.search.levels > 12 ? 1 : 0; });
  }
  if (best.deep_stride != 0) {
    const bool can_deepen = best.deep_size % (int64_t{2} * best.depth) == 0 && 2 * lanes <= budget;
    for (const int near : {4, 8, 16}) {
      vary([&](Schedule& s) { s.near = near; });
      if (can_deepen) vary([&](Schedule& s) { s.near = near / 2, s.depth *= 2; });
    }
  }
  // An index that is looked up within each row, as of a relative position, may run along memory
  // too.
  Schedule across = {.unroll = 1};
  if (best.deep_stride == 0 && best.search.levels == 0)
    FindTranspose(survey, flat, count, 0, across);
  for (const int near : {8, 16, 32}) {
    if (across.deep_stride != 0) vary([&](Schedule& s) { s = across, s.near = near, s.depth = 1; });
  }
  return schedules;
}

// One of a thread's items. In a transpose its two coordinates are slots of their own, so that the
// addresses of its elements stay simple.
class Item {
 public:
  Item(Printer& printer, const Schedule& schedule, int64_t items)
      : printer_(printer), schedule_(schedule), number_(printer.NewSlot(items)) {
    if (schedule.deep_stride == 0) return;
    across_ = printer.NewSlot(schedule.deep_stride / schedule.width);
    deep_ = printer.NewSlot(items / across_.size);
  }

  // The positions of its elements.
  std::vector<Index> Lanes() const {
    fusion::IndexPool& indices = printer_.indices();
    const Index first =
        schedule_.deep_stride == 0
            ? indices.Scale(number_.index, schedule_.width)
            : indices.Add(indices.Scale(across_.index, schedule_.width),
                          indices.Scale(deep_.index, schedule_.depth * schedule_.deep_stride));
    std::vector<Index> lanes;
    for (int deep = 0; deep < schedule_.depth; ++deep) {
      for (int lane = 0; lane < schedule_.width; ++lane) {
        lanes.push_back(first + (deep * schedule_.deep_stride + lane));
      }
    }
    return lanes;
  }

  // As Printer::SetSlot().
  std::string Set(const std::string& number, bool may_overrun) const {
    std::string inside = printer_.SetSlot(number_, number, may_overrun);
    if (schedule_.deep_stride == 0) return inside;
    fusion::IndexPool& indices = printer_.indices();
    const int64_t near = std::gcd(schedule_.deep_size / schedule_.depth, schedule_.near);
    const Index outer = indices.Divide(number_.index, near);
    const Index deep = indices.Add(indices.Scale(indices.Divide(outer, across_.size), near),
                                   indices.Remainder(number_.index, near));
    printer_.SetSlot(across_, printer_.IndexText(indices.Remainder(outer, across_.size)), false);
    printer_.SetSlot(deep_, printer_.IndexText(deep), false);
    return inside;
  }

 private:
  Printer& printer_;
  const Schedule& schedule_;
  Slot number_, across_, deep_;
};

// Returns the shared memory that the tree takes.
int StageSearch(const Context& context, Printer& printer, StagedSearch search) {
  const ir::NodeId sorted = context.graph[search.node].inputs[0];
  const DType dtype = context.graph[sorted].dtype;
  const int64_t length = context.graph[sorted].element_count();
  const int leaf = PowerOfTwoAbove(CeilDiv(length, int64_t{1} << search.levels), 1 << 30);
  SourceWriter& writer = printer.writer();
  writer.Include("kernels/device/search.h");
  writer.Line("const SearchTree<", StorageType(dtype), ", ", search.levels, ", ", leaf, "> tree(",
              writer.Input(sorted), ", ", writer.Number(length), ", DynamicShared<",
              RegisterType(dtype), ">());");
  writer.Line("__syncthreads();");
  printer.UseSearchTree(search.node, "tree");
  return ByteSize(ComputeType(dtype)) << search.levels;
}

Kernel Generate(const Context& context, const fusion::Group& group, const Operands& operands,
                int64_t count, const Schedule& schedule) {
  Printer printer(context, operands);
  SourceWriter& writer = printer.writer();
  const int64_t items = count / (int64_t{schedule.width} * schedule.depth);
  std::vector<Item> own_items;
  std::vector<std::vector<Element>> elements(schedule.unroll);
  std::vector<ExprId> roots;
  for (std::vector<Element>& item : elements) {
    for (const Index flat : own_items.emplace_back(printer, schedule, items).Lanes()) {
      std::ranges::copy(ExpandPointwise(printer.expander(), group, flat), std::back_inserter(item));
    }
    AppendRoots(item, roots);
  }

  const int tile = schedule.threads * schedule.unroll;
  const std::string type = IndexType(items);
  const bool staged = schedule.search.levels > 0;
  int64_t blocks = CeilDiv(items, tile);
  int shared_bytes = 0;
  if (staged) {
    writer.Line("WaitForEarlierKernels();");
    shared_bytes = StageSearch(context, printer, schedule.search);
    writer.Open("for (", type, " tile = blockIdx.x; tile < ", writer.Number(blocks),
                "; tile += gridDim.x)");
  } else {
    writer.Line("const ", type, " tile = blockIdx.x;");
  }
  std::vector<std::string> inside;
  for (int i = 0; i < schedule.unroll; ++i) {
    const std::string item = StrCat("tile * ", tile, " + ", i * schedule.threads, " + threadIdx.x");
    inside.push_back(own_items[i].Set(item, items % tile != 0));
  }
  if (staged) {
    printer.Prefetch(roots, fusion::Readiness::kAfterWait);
  } else {
    printer.PrefetchAroundWait(roots);
  }
  for (int i = 0; i < schedule.unroll; ++i) printer.Commit(elements[i], inside[i]);
  int resident = 1;
  if (staged) {
    writer.Close();
    const bool two_fit =
        context.target.threads_per_multiprocessor >= 2 * schedule.threads &&
        int64_t{2} * (shared_bytes + 1024) <= context.target.shared_bytes_per_block;
    resident = two_fit ? 2 : 1;
    blocks = std::min(blocks, int64_t{resident} * context.target.multiprocessors);
  }
  return std::move(writer).Finish("pointwise", blocks, schedule.threads, shared_bytes, resident);
}

}  // namespace

KernelStep GeneratePointwise(const Context& context, const fusion::Group& group) {
  const int64_t count = context.graph[group.members[0]].element_count();
  KernelStep step{StrCat("pointwise[", count, "]"), context.OperandsOf(group)};
  for (const Schedule& schedule : ChooseSchedules(context, group, count)) {
    step.candidates.push_back(Generate(context, group, step.operands, count, schedule));
  }
  if (context.Failed(step.candidates[0])) {
    step.candidates[0] = Generate(context, group, step.operands, count, Schedule());
  }
  return step;
}

}  // namespace kiln::codegen
