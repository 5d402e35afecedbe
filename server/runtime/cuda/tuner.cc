#include "server/runtime/cuda/tuner.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/status.h"
#include "server/log.h"
#include "server/runtime/cuda/lane_run.h"
#include "server/runtime/cuda/step_check.h"
#include "server/runtime/cuda/step_timer.h"
#include "server/runtime/cuda/trace.h"

namespace kiln::cuda {
namespace {

absl::Status CheckSample(Gpu& gpu, const LoadedPlan& loaded, const StageInputs& sample) {
  if (loaded.control.has_decisions()) return absl::OkStatus();  // It might run for long.
  KILN_ASSIGN_OR_RETURN(LaneRun run, LaneRun::Begin(gpu, loaded, sample));
  return run.RunToEnd([&] { return run.Enqueue(); }, absl::OkStatus);
}

// The cache also holds activations, and on Hopper often a line twice.
bool WeightsOutgrowCache(const Gpu& gpu, const plan::Plan& plan) {
  int64_t bytes = 0;
  for (const plan::Buffer& buffer : plan.buffers())
    bytes += buffer.has_weight() ? buffer.bytes() : 0;
  return bytes > gpu.properties.l2_bytes / 2;
}

// Leaves the incumbent, which was checked when it was loaded, and the others that pass their check.
absl::Status RemoveWrongCandidates(Gpu& gpu, const LoadedPlan& loaded, const LaunchContext& context,
                                   Contest& contest) {
  const plan::Step& step = loaded.plan.steps(contest.steps.front());
  const absl::StatusOr<DeviceBytes> scratch = gpu.memory.AllocateFor(
      context.stream, CheckBytes(loaded.plan, step, contest.operations), "tuning");
  std::vector<absl::Status> verdicts(contest.operations.size(), scratch.status());
  if (scratch.ok()) {
    KILN_RETURN_IF_ERROR(gpu.timing.Untimed([&]() -> absl::Status {
      KILN_ASSIGN_OR_RETURN(
          verdicts, CheckCandidates(loaded, step, contest.operations, context, scratch->get()));
      return absl::OkStatus();
    }));
  }
  for (auto place = std::ssize(verdicts) - 1; place > 0; --place) {
    if (verdicts[place].ok()) continue;
    const auto log = absl::IsDataLoss(verdicts[place]) ? LogWarning : LogDebug;
    log(absl::StrCat("turned down candidate ", place, " for ", step.summary(), ": ",
                     verdicts[place].message()));
    contest.operations.erase(contest.operations.begin() + place);
    contest.actions.erase(contest.actions.begin() + place);
  }
  return absl::OkStatus();
}

// Runs the plan step by step, so that each contest is held on the values that its step really
// reads.
absl::StatusOr<std::vector<size_t>> FindWinners(Gpu& gpu, const LoadedPlan& loaded,
                                                std::vector<Contest>& contests,
                                                const StageInputs& sample) {
  KILN_ASSIGN_OR_RETURN(LaneRun request, LaneRun::Begin(gpu, loaded, sample));
  const bool cold_weights = WeightsOutgrowCache(gpu, loaded.plan);
  std::vector<size_t> winners;
  int next_step = 0;
  for (Contest& contest : contests) {
    if (!winners.empty()) KILN_RETURN_IF_ERROR(request.Yield());
    for (; next_step < contest.steps.front(); ++next_step) {
      KILN_RETURN_IF_ERROR(loaded.EnqueueStep(next_step, request.context().WithoutOverlap()));
    }
    KILN_RETURN_IF_ERROR(RemoveWrongCandidates(gpu, loaded, request.context(), contest));
    KILN_ASSIGN_OR_RETURN(winners.emplace_back(),
                          FindFastest(gpu, loaded, loaded.plan.steps(next_step), contest.operations,
                                      request.context(), cold_weights));
  }
  return winners;
}

void Adopt(const Contest& contest, size_t winner, LoadedPlan& loaded) {
  const OperationPtr& operation = contest.operations[winner];
  for (const int index : contest.steps) {
    plan::Step& step = *loaded.plan.mutable_steps(index);
    const std::string old_rung = step.rung();
    step = WithAction(step, contest.actions[winner]);
    step.set_choice(operation->choice());
    if (step.rung() != old_rung && !old_rung.empty()) {
      step.add_passed_over(absl::StrCat(old_rung, ": slower when timed"));
    }
    loaded.operations[index] = operation;
  }
}

}  // namespace

absl::Status Tune(Gpu& gpu, LoadedPlan& loaded, std::vector<Contest>& contests,
                  const StageInputs& sample) {
  const TraceRange range("tune");
  // The first checkpoint waits for a turn on the device, which compiling did not need.
  if (sample.checkpoint) KILN_RETURN_IF_ERROR(sample.checkpoint());
  KILN_RETURN_IF_ERROR(CheckSample(gpu, loaded, sample));
  KILN_ASSIGN_OR_RETURN(const auto winners, FindWinners(gpu, loaded, contests, sample));
  for (size_t i = 0; i < contests.size(); ++i) {
    Adopt(contests[i], winners[i], loaded);
    const plan::Step& step = loaded.plan.steps(contests[i].steps.front());
    RememberChoice(gpu, step, step.choice());
  }
  return absl::OkStatus();
}

}  // namespace kiln::cuda
