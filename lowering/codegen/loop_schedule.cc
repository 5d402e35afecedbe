#include "lowering/codegen/loop_schedule.h"

#include <algorithm>
#include <bit>
#include <map>
#include <optional>

namespace kiln::codegen {
namespace {

constexpr int64_t kMostElementsInThread = 4;

// What a thread issues for a phase's sums: the multiplications, the loads and the shuffles.
int64_t SumInstructions(const SumSchedule& s) {
  const auto shuffles =
      std::bit_ceil<unsigned>(s.rows) + std::bit_width<unsigned>(s.lanes / s.rows);
  return int64_t{s.rows + 1} * s.items * s.width + int64_t{4} * shuffles;
}

// A rough count of a turn's cycles, which only has to rank the schedules. Nothing if it does not
// fit.
std::optional<int64_t> TurnCycles(const ir::Graph& graph, const fusion::Loop& loop,
                                  const LoopSchedule& schedule) {
  constexpr int64_t kElementCycles = 200;
  constexpr int64_t kSendCycles = 200;
  const int warps_per_scheduler = schedule.threads / 128;
  int64_t cycles = 0;
  int64_t terms = 0;
  for (const fusion::Loop::Phase& phase : loop.phases) {
    const ir::Node& first = graph[phase[0]];
    const int64_t count = first.element_count() / schedule.parts;
    if (!first.Is<ir::ReduceOp>()) {
      if (count > kMostElementsInThread * schedule.threads) return std::nullopt;
      cycles += CeilDiv(count, schedule.threads) * kElementCycles;
      continue;
    }
    const SumSchedule sums = ChooseSumSchedule({graph, first}, schedule);
    if (sums.rows > sums.lanes) return std::nullopt;
    terms += int64_t{sums.rows} * sums.items * sums.width;
    // A warp alone on its scheduler issues in every other cycle at best.
    cycles += SumInstructions(sums) * std::max(warps_per_scheduler, 2);
    cycles += schedule.cluster > 1 ? kSendCycles : 0;
  }
  const bool shares_nothing = terms == 0 && schedule.cluster > 1;
  if (shares_nothing || terms * std::max(schedule.threads, 256) > fusion::kMostTermsInBlock)
    return std::nullopt;
  return cycles + warps_per_scheduler;
}

}  // namespace

SumSchedule ChooseSumSchedule(const fusion::RowSpace& space, const LoopSchedule& schedule) {
  const auto bounded = [](int64_t count) {
    return static_cast<int>(std::min<int64_t>(count, 1024));
  };
  // Runs are sent in vectors of 16 bytes, whatever their dtype.
  const int64_t run = RoundUp(CeilDiv(space.rows() / schedule.parts, schedule.cluster),
                              schedule.cluster > 1 ? 16 : 1);
  const auto with = [&](int lanes) {
    const int width = space.columns() % 4 == 0 && space.columns() >= int64_t{4} * lanes ? 4 : 1;
    return SumSchedule{run, lanes, bounded(CeilDiv(run, schedule.threads / lanes)),
                       bounded(CeilDiv(space.columns() / width, lanes)), width};
  };
  SumSchedule best = with(32);
  for (int lanes = 16; lanes > 0; lanes /= 2) {
    const SumSchedule other = with(lanes);
    if (other.rows <= lanes && SumInstructions(other) < SumInstructions(best)) best = other;
  }
  return best;
}

std::vector<LoopSchedule> ChooseLoopSchedules(const Context& context, const fusion::Loop& loop,
                                              int64_t parts) {
  const Target& target = context.target;
  std::multimap<int64_t, LoopSchedule> ranked;
  for (int cluster = 1; cluster <= fusion::MostClusterBlocks(target.architecture); cluster *= 2) {
    if (parts > fusion::ClustersAtOnce(target.multiprocessors, cluster)) break;
    for (const int threads : {128, 256, 512}) {
      const LoopSchedule schedule{parts, cluster, threads};
      if (const auto cycles = TurnCycles(context.graph, loop, schedule))
        ranked.emplace(*cycles, schedule);
    }
  }
  std::vector<LoopSchedule> schedules;
  for (const auto& [cycles, schedule] : ranked) {
    if (schedules.size() < (context.tier == Tier::kTuned ? 6 : 1)) schedules.push_back(schedule);
  }
  return schedules;
}

}  // namespace kiln::codegen
