#include "server/runtime/cuda/stream_trial.h"

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "lowering/ir/error.h"
#include "lowering/plan/streams.h"
#include "server/log.h"
#include "server/runtime/cuda/lane_run.h"
#include "server/runtime/cuda/profiler.h"

namespace kiln::cuda {
namespace {

constexpr double kStreamsMustBeatBy = 0.98;
// A graph with branches takes the host longer to launch, which the GPU's clock does not show.
constexpr double kLaunchingUs = 2;

absl::StatusOr<double> WholeTime(Gpu& gpu, const LoadedPlan& loaded, const StageInputs& sample) {
  KILN_ASSIGN_OR_RETURN(const LaneRun run, LaneRun::Begin(gpu, loaded, sample));
  return TimePlan(gpu, loaded, run.context());
}

}  // namespace

absl::Status TryStreams(Gpu& gpu, LoadedPlan& loaded, std::span<const double> step_us,
                        const StageInputs& sample) {
  std::vector<StepCost> costs;
  costs.reserve(step_us.size());
  for (int i = 0; i < loaded.plan.steps_size(); ++i)
    costs.push_back({step_us[i], FloorTime(gpu.properties, loaded.plan.steps(i))});
  LoadedPlan spread = loaded;
  KILN_ASSIGN_OR_RETURN(const bool promises,
                        ir::Catching([&] { return AssignStreams(spread.plan, costs); }));
  if (!promises) return absl::OkStatus();
  KILN_ASSIGN_OR_RETURN(const double in_order_us, WholeTime(gpu, loaded, sample));
  const absl::StatusOr<double> spread_us = WholeTime(gpu, spread, sample);
  if (absl::IsResourceExhausted(spread_us.status())) return absl::OkStatus();
  KILN_RETURN_IF_ERROR(spread_us.status());
  LogDebug(absl::StrFormat("on %d streams the plan takes %.1f us, and on one %.1f us",
                           spread.plan.extra_streams() + 1, *spread_us, in_order_us));
  if (*spread_us + kLaunchingUs < kStreamsMustBeatBy * in_order_us) loaded = std::move(spread);
  return absl::OkStatus();
}

}  // namespace kiln::cuda
