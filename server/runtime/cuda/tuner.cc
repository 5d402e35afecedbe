#include "server/runtime/cuda/tuner.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/status.h"
#include "server/log.h"
#include "server/runtime/cuda/agreement.h"
#include "server/runtime/cuda/candidates.h"
#include "server/runtime/cuda/request.h"
#include "server/runtime/cuda/step_timer.h"
#include "server/runtime/cuda/trace.h"

namespace kiln::cuda {
namespace {

absl::StatusOr<StageOutputs> RunOnce(Gpu& gpu, const LoadedPlan& loaded,
                                     const StageInputs& inputs) {
  KILN_ASSIGN_OR_RETURN(Request request, Request::Begin(gpu, loaded, inputs));
  KILN_RETURN_IF_ERROR(request.Enqueue());
  KILN_RETURN_IF_ERROR(request.Wait());
  return request.TakeOutputs();
}

// The cache also holds activations, and on Hopper often a line twice.
bool WeightsOutgrowCache(const Gpu& gpu, const plan::Plan& plan) {
  int64_t bytes = 0;
  for (const plan::Buffer& buffer : plan.buffers())
    bytes += buffer.has_weight() ? buffer.bytes() : 0;
  return bytes > gpu.properties.l2_bytes / 2;
}

// Runs the plan step by step, so that each contest is held on the values that its step really
// reads.
absl::StatusOr<std::vector<size_t>> FindWinners(Gpu& gpu, const LoadedPlan& loaded,
                                                const std::vector<Contest>& contests,
                                                const StageInputs& sample) {
  KILN_ASSIGN_OR_RETURN(Request request, Request::Begin(gpu, loaded, sample));
  const bool cold_weights = WeightsOutgrowCache(gpu, loaded.plan);
  std::vector<size_t> winners;
  int next_step = 0;
  for (const Contest& contest : contests) {
    for (; next_step < contest.steps.front(); ++next_step) {
      KILN_RETURN_IF_ERROR(loaded.EnqueueStep(next_step, request.context()));
    }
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

absl::StatusOr<LoadedPlan> Tune(Gpu& gpu, LoadedPlan untuned, const StageInputs& sample) {
  const TraceRange range("tune");
  KILN_ASSIGN_OR_RETURN(const std::vector<Contest> contests, GatherContests(gpu, untuned));
  if (contests.empty()) return untuned;
  const absl::StatusOr<StageOutputs> expected = RunOnce(gpu, untuned, sample);
  if (absl::IsInvalidArgument(expected.status())) {
    LogInfo(absl::StrCat("not tuning, as the sample is refused: ", expected.status().message()));
    return untuned;
  }
  KILN_RETURN_IF_ERROR(expected.status());

  KILN_ASSIGN_OR_RETURN(const auto winners, FindWinners(gpu, untuned, contests, sample));
  LoadedPlan tuned = untuned;
  for (size_t i = 0; i < contests.size(); ++i) Adopt(contests[i], winners[i], tuned);
  if (tuned.operations != untuned.operations) {
    const absl::StatusOr<StageOutputs> actual = RunOnce(gpu, tuned, sample);
    const double tolerance = RoundingTolerance(untuned.plan);
    if (!actual.ok() || !AgreeWithin(tolerance, expected->tensors, actual->tensors)) {
      LogWarning(
          absl::StrCat("keeping the untuned plan, as the tuned one ",
                       actual.ok() ? "gives other results" : "fails: ", actual.status().message()));
      return untuned;
    }
  }
  for (const Contest& contest : contests) {
    const plan::Step& step = tuned.plan.steps(contest.steps.front());
    RememberChoice(gpu, step, step.choice());
  }
  return tuned;
}

}  // namespace kiln::cuda
