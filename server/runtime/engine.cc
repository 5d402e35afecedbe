#include "server/runtime/engine.h"

#include <algorithm>
#include <random>

#include "absl/strings/str_cat.h"
#include "core/limit_checks.h"
#include "core/status.h"
#include "core/stopwatch.h"
#include "core/units.h"
#include "lowering/plan/planner.h"
#include "server/runtime/plan_report.h"

namespace kiln {
namespace {

// Profiling and timing run a stage many times, and warm it up first.
constexpr int kRunsToMeasure = 32;

HostTensor SeedOf(const Request& request) {
  uint64_t seed = request.seed.value_or(0);
  if (!request.seed && !request.options.deterministic) {
    std::random_device entropy;
    seed = std::uniform_int_distribution<uint64_t>()(entropy);
  }
  const int64_t bits[] = {static_cast<int64_t>(seed)};
  return HostTensor::FromValues<int64_t>({DType::kI64, {}}, bits);
}

}  // namespace

std::vector<HostTensor> InputsWithSeed(const Request& request) {
  std::vector<HostTensor> tensors = request.inputs;
  if (request.graph->program->signature().takes_seed) tensors.push_back(SeedOf(request));
  return tensors;
}

absl::StatusOr<std::pair<PlanReport, bool>> Engine::ReportFor(const Target& target,
                                                              const Stage& stage,
                                                              bool tuned) const {
  KILN_ASSIGN_OR_RETURN(const Watchdog::Watch watch, WatchCompiling(*stage.graph));
  KILN_ASSIGN_OR_RETURN(const ir::Graph graph, stage.Lower());
  PlanRequest planning{target, stage.options, tuned ? Tier::kTuned : stage.FirstTier()};
  planning.state_inputs = stage.graph->program->signature().state_inputs;
  planning.shares = stage.requests;
  KILN_ASSIGN_OR_RETURN(const auto plan, MakePlan(graph, planning, stage.graph->weights.get()));
  return std::pair(ReportPlan(plan), graph.asks);
}

absl::StatusOr<Watchdog::Watch> Engine::WatchCompiling(const LoadedGraph& graph) const {
  return kiln::WatchCompiling(supervision_.watchdog, {graph.tenant, graph.digest});
}

absl::Status Engine::CheckQuarantine(const LoadedGraph& graph) const {
  if (supervision_.watchdog == nullptr) return absl::OkStatus();
  return supervision_.watchdog->quarantine().Check({graph.tenant, graph.digest});
}

absl::StatusOr<DeviceTensor> Engine::Upload(const std::string& tenant, const HostTensor& tensor) {
  return executables_.MakingRoom(tenant, [&] { return device_.Upload(tensor); });
}

Execution::Execution(Engine& engine, const Request& request)
    : engine_(engine),
      stage_{.graph = request.graph, .options = request.options},
      tensors_(InputsWithSeed(request)),
      on_device_(request.on_device),
      keeps_outputs_(request.keeps_outputs),
      donates_(request.donates),
      tunes_(request.tune),
      // Another bucket may round differently.
      own_plan_(request.own_plan || request.tune || request.options.deterministic) {
  const StageInputs inputs = Inputs(nullptr);
  stage_.input_types.reserve(request.inputs.size());
  for (size_t i = 0; i < request.inputs.size(); ++i) stage_.input_types.push_back(inputs.TypeOf(i));
}

Execution::Execution(Engine& engine, Stage stage, std::vector<HostTensor> tensors,
                     MoreRows more_rows, std::optional<DeviceRows> device_rows)
    : engine_(engine),
      stage_(std::move(stage)),
      tensors_(std::move(tensors)),
      more_rows_(std::move(more_rows)),
      device_rows_(std::move(device_rows)) {}

template <typename Step>
auto Execution::Watched(const Checkpoint& checkpoint, int runs, double& paused_us, Step step)
    -> decltype(step(StageInputs())) {
  KILN_ASSIGN_OR_RETURN(Watchdog::Watch watch, engine_.WatchCompiling(graph()));
  const auto allowed = runs * engine_.max_run_time();
  const Stopwatch stopwatch;
  const auto check = [&]() -> absl::Status {
    const double now_us = stopwatch.elapsed_us();
    KILN_RETURN_IF_ERROR(CheckRunTime(result_.run_us + (now_us - paused_us) / runs));
    // Other work is watched meanwhile, and this is not to blame for how long that takes.
    watch.Allow(std::chrono::days(365));
    absl::Status status = checkpoint ? checkpoint() : absl::OkStatus();
    watch.Allow(allowed);
    paused_us += stopwatch.elapsed_us() - now_us;
    return status;
  };
  watch.Allow(allowed);
  auto outcome = step(Inputs(std::ref(check)));
  watch.CheckDevice(outcome.status());
  if (outcome.ok() && !asks()) watch.NoteGoodRun();
  return outcome;
}

bool Execution::FindPlan() {
  if (plan_) return true;
  const Stopwatch stopwatch;
  std::optional<CompiledStage> found = engine_.executables_.Find(stage_, tunes_);
  if (!found && MayShare()) {
    Pad(engine_.sharing_.Find(stage_.Key()));
    if (padded_) found = engine_.executables_.Find(Planned(), /*tune=*/false);
  }
  if (found) Adopt(*std::move(found), stopwatch.elapsed_us());
  return plan_.has_value();
}

void Execution::Pad(std::shared_ptr<const Placement> placement) {
  padded_.reset();
  if (!placement || !placement->alone) return;
  // A bucket in which nothing varies would only be a second plan for these shapes.
  const batching::Instance& instance = placement->instance;
  if (stage_.answers.empty() && instance.sizes.empty() && instance.constants.empty()) return;
  Stage stage = stage_;
  stage.bucket = placement->alone;
  std::vector<bool> on_device;
  for (const auto& tensor : on_device_) on_device.push_back(tensor.has_value());
  std::vector<HostTensor> tensors =
      stage.bucket->Pad(tensors_, on_device, instance, engine_.device().padding());
  padded_ = {std::move(placement), std::move(stage), std::move(tensors)};
}

absl::Status Execution::ChooseBucket() {
  if (padded_ || !MayShare() || engine_.sharing_.IsFirstShape(stage_) ||
      engine_.executables_.IsOnDisk(stage_)) {
    return absl::OkStatus();
  }
  KILN_ASSIGN_OR_RETURN(std::shared_ptr<const Placement> placement, engine_.sharing_.Place(stage_));
  Pad(std::move(placement));
  return absl::OkStatus();
}

absl::Status Execution::Compile(const Checkpoint& checkpoint) {
  const Stopwatch stopwatch;
  KILN_ASSIGN_OR_RETURN(const Watchdog::Watch watch, engine_.WatchCompiling(graph()));
  KILN_RETURN_IF_ERROR(ChooseBucket());
  ExecutableCache& plans = engine_.executables_;
  absl::StatusOr<CompiledStage> plan = plans.Get(Planned(), Inputs(checkpoint), tunes_);
  if (!plan.ok() && padded_) {
    padded_.reset();  // With no padding it may be within the limits.
    plan = plans.Get(stage_, Inputs(checkpoint), tunes_);
  }
  watch.CheckDevice(plan.status());
  KILN_RETURN_IF_ERROR(plan.status());
  Adopt(*std::move(plan), stopwatch.elapsed_us());
  return absl::OkStatus();
}

absl::StatusOr<std::vector<double>> Execution::Time(int runs) {
  double paused_us = 0;
  return Watched(nullptr, runs + kRunsToMeasure, paused_us,
                 [&](const StageInputs& inputs) { return plan_->executable->Time(inputs, runs); });
}

absl::StatusOr<PlanReport> Execution::Report(bool profile, const Checkpoint& checkpoint) {
  if (!profile) {
    KILN_RETURN_IF_ERROR(engine_.CheckQuarantine(graph()));
    return plan_->executable->Report();
  }
  double paused_us = 0;
  return Watched(checkpoint, kRunsToMeasure, paused_us,
                 [&](const StageInputs& inputs) { return plan_->executable->Profile(inputs); });
}

absl::Status Execution::Run(const Checkpoint& checkpoint) {
  const Stopwatch stopwatch;
  double paused_us = 0;
  const auto run = [&](StageInputs inputs) {
    inputs.keeps_outputs = keeps_outputs_ && !asks();
    if (asks()) inputs.state_inputs = {};
    inputs.donates = donates_ && !asks();
    absl::StatusOr<StageOutputs> outputs = engine_.executables_.MakingRoom(
        graph().tenant, [&] { return plan_->executable->Run(inputs); });
    if (!outputs.ok() && inputs.has_donations() && !DeviceShortfall(outputs.status())) {
      outputs = WithSpoiledState(outputs.status());
    }
    return outputs;
  };
  absl::StatusOr<StageOutputs> outcome = Watched(checkpoint, 1, paused_us, run);
  const bool was_padded = std::exchange(padded_, std::nullopt).has_value();
  shapes_are_hot_ = false;
  // Its own plan needs less memory, and quotes the real sizes in an error.
  if (was_padded && !HasSpoiledState(outcome.status()) &&
      (absl::IsInvalidArgument(outcome.status()) || DeviceShortfall(outcome.status()))) {
    own_plan_ = true;
    plan_.reset();
    return absl::OkStatus();
  }
  KILN_ASSIGN_OR_RETURN(StageOutputs outputs, std::move(outcome));
  result_.run_us += stopwatch.elapsed_us() - paused_us;
  result_.execute_us += std::max(0.0, outputs.execute_us - paused_us);
  const CompiledStage plan = *std::exchange(plan_, std::nullopt);
  if (!plan.asks) {
    result_.outputs = std::move(outputs.tensors);
    result_.kept = std::move(outputs.kept);
    result_.state = std::move(outputs.state);
    result_.state_is_in_place = outputs.state_is_in_place;
    has_ended_ = true;
    return absl::OkStatus();
  }
  KILN_RETURN_IF_ERROR(CheckRunTime(result_.run_us));
  return stage_.Advance(outputs, plan.repeats, carried_);
}

void Execution::Restart(std::vector<HostTensor> tensors, MoreRows more_rows) {
  tensors_ = std::move(tensors);
  more_rows_ = std::move(more_rows);
  has_ended_ = false;
  result_ = {};
}

absl::Status Execution::Tune(const Checkpoint& checkpoint) const {
  KILN_ASSIGN_OR_RETURN(const Watchdog::Watch watch, engine_.WatchCompiling(graph()));
  absl::Status status;
  if (shapes_are_hot_) {
    StageInputs own = Inputs(checkpoint);
    own.tensors = tensors_;
    status = engine_.executables_.Get(stage_, own, /*tune=*/true).status();
    // It is tried again only if this request was to blame, or once the plan has been evicted.
    padded_->placement->awaits_own_plan = !status.ok() && !absl::IsInvalidArgument(status);
  }
  if (plan_->is_hot) status.Update(engine_.executables_.TuneHot(Planned(), Inputs(checkpoint)));
  watch.CheckDevice(status);
  return status;
}

void Execution::PutOffTuning() const {
  if (shapes_are_hot_) padded_->placement->awaits_own_plan = false;
  if (plan_->is_hot) engine_.executables_.PutOffTuning(Planned());
}

StageInputs Execution::Inputs(Checkpoint checkpoint) const {
  StageInputs inputs{padded_ ? padded_->tensors : tensors_, carried_, more_rows_,
                     std::move(checkpoint), on_device_};
  inputs.state_inputs = graph().program->signature().state_inputs;
  if (device_rows_) inputs.device_rows = &*device_rows_;
  return inputs;
}

void Execution::Adopt(CompiledStage plan, double compile_us) {
  result_.source = std::min(result_.source, plan.source);
  result_.tuned &= plan.tuned;
  result_.compile_us += compile_us;
  plan_ = std::move(plan);
  shapes_are_hot_ = padded_ && padded_->placement->BecomesHot(engine_.device().has_tiers());
}

absl::Status Execution::CheckRunTime(double run_us) const {
  const int64_t limit_s = engine_.max_run_time().count();
  if (run_us / 1e6 <= static_cast<double>(limit_s)) return absl::OkStatus();
  return PastLimit(absl::StrCat("the program has not ended, so check the conditions of its loops: "
                                "it has run for ",
                                FormatDuration(run_us)),
                   absl::StrCat(limit_s, " s"), "--max-run-time");
}

}  // namespace kiln
