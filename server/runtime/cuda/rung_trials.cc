#include "server/runtime/cuda/rung_trials.h"

#include <chrono>
#include <numeric>

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "lowering/plan/rivals.h"
#include "lowering/plan/streams.h"
#include "server/log.h"
#include "server/runtime/cuda/lane_run.h"
#include "server/runtime/cuda/plan_loader.h"
#include "server/runtime/cuda/profiler.h"
#include "server/runtime/cuda/stream_trial.h"
#include "server/runtime/cuda/tuner.h"

namespace kiln::cuda {
namespace {

// Past this, only the most promising mixture is tried.
constexpr std::chrono::seconds kTrialTime(20);
constexpr double kPlanMustBeatBy = 0.995;

struct Trial {
  std::set<std::string> generated;
  LoadedPlan loaded;
  std::vector<Contest> contests;
  std::vector<double> step_us;

  double total_us() const { return std::reduce(step_us.begin(), step_us.end()); }
};

// A loop's body is timed for one turn. A loop with a condition is taken to run for some.
void CountTurns(const plan::Plan& plan, std::vector<double>& step_us) {
  constexpr int64_t kSomeTurns = 16;
  for (int index = 0; index < plan.steps_size(); ++index) {
    const plan::Step& step = plan.steps(index);
    const int64_t most = step.loop().max_turns();
    const int64_t turns = step.reads().empty() ? most : std::min(most, kSomeTurns);
    for (double& time : std::span(step_us).subspan(index + 1, step.loop().body_steps()))
      time *= static_cast<double>(turns);
  }
}

class Trials {
 public:
  Trials(Gpu& gpu, const ir::Graph& graph, const PlanRequest& request, const BlobReader* blobs,
         const StageInputs& sample)
      : gpu_(gpu), graph_(graph), request_(request), blobs_(blobs), sample_(sample) {}

  absl::StatusOr<LoadedPlan> Run() && {
    KILN_ASSIGN_OR_RETURN(best_, Compile({}));
    const std::set<std::string> rivals = RivalsIn(best_.loaded.plan);
    // Most compiling is done by these two, before the first turn on the device is taken.
    absl::StatusOr<Trial> all = rivals.empty() ? absl::NotFoundError("no rivals") : Compile(rivals);
    KILN_RETURN_IF_ERROR(Tune(gpu_, best_.loaded, best_.contests, sample_));
    if (!rivals.empty()) {
      const absl::Status status = all.ok() ? TryRivals(*std::move(all)) : all.status();
      // Another plan may need another copy of the weights.
      if (!absl::IsResourceExhausted(status)) KILN_RETURN_IF_ERROR(status);
    }
    if (HasIndependentSteps(best_.loaded.plan)) {
      if (best_.step_us.empty()) KILN_RETURN_IF_ERROR(Time(best_));
      KILN_RETURN_IF_ERROR(TryStreams(gpu_, best_.loaded, best_.step_us, sample_));
    }
    return std::move(best_.loaded);
  }

 private:
  absl::StatusOr<Trial> Compile(const std::set<std::string>& generated) {
    PlanRequest request = request_;
    request.generated = generated;
    Trial trial{generated};
    KILN_ASSIGN_OR_RETURN(trial.loaded, PlanAndLoad(gpu_, graph_, std::move(request), blobs_));
    KILN_ASSIGN_OR_RETURN(trial.contests, GatherContests(gpu_, trial.loaded));
    return trial;
  }

  absl::Status Time(Trial& trial) {
    trial.contests.clear();
    KILN_ASSIGN_OR_RETURN(const LaneRun run, LaneRun::Begin(gpu_, trial.loaded, sample_));
    KILN_ASSIGN_OR_RETURN(trial.step_us, TimeSteps(gpu_, trial.loaded, run.context()));
    CountTurns(trial.loaded.plan, trial.step_us);
    LogDebug(absl::StrFormat("with %d kinds of generated product, the plan takes %.1f us",
                             trial.generated.size(), trial.total_us()));
    return absl::OkStatus();
  }

  absl::Status TuneAndTime(Trial& trial) {
    KILN_RETURN_IF_ERROR(Tune(gpu_, trial.loaded, trial.contests, sample_));
    return Time(trial);
  }

  void KeepIfFaster(Trial trial) {
    if (trial.total_us() < kPlanMustBeatBy * best_.total_us()) best_ = std::move(trial);
  }

  absl::Status TryRivals(Trial all) {
    KILN_RETURN_IF_ERROR(Time(best_));
    KILN_RETURN_IF_ERROR(TuneAndTime(all));
    const auto mixtures =
        PromisingRivals(best_.loaded.plan, best_.step_us, all.loaded.plan, all.step_us);
    for (const std::set<std::string>& generated : mixtures) {
      const bool is_late = generated != mixtures[0] && std::chrono::steady_clock::now() > deadline_;
      if (generated == all.generated || is_late) continue;
      KILN_ASSIGN_OR_RETURN(Trial trial, Compile(generated));
      KILN_RETURN_IF_ERROR(TuneAndTime(trial));
      KeepIfFaster(std::move(trial));
    }
    KeepIfFaster(std::move(all));
    return absl::OkStatus();
  }

  Gpu& gpu_;
  const ir::Graph& graph_;
  const PlanRequest& request_;
  const BlobReader* const blobs_;
  const StageInputs& sample_;
  const std::chrono::steady_clock::time_point deadline_ =
      std::chrono::steady_clock::now() + kTrialTime;
  Trial best_;
};

}  // namespace

absl::StatusOr<LoadedPlan> FindFastestPlan(Gpu& gpu, const ir::Graph& graph,
                                           const PlanRequest& request, const BlobReader* blobs,
                                           const StageInputs& sample) {
  return Trials(gpu, graph, request, blobs, sample).Run();
}

}  // namespace kiln::cuda
