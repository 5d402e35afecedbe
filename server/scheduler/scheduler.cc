#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/stopwatch.h"
#include "server/log.h"
#include "server/scheduler/batch.h"

namespace kiln {
namespace {

constexpr size_t kRememberedKeys = 256;
constexpr int kHostNiceness = 5;
// Each holds a request's inputs while it waits.
constexpr int kMaxTunings = 5;

// Work on the host cannot yield, so one tenant never has all the slots.
FairQueue::Options HostSlots() {
  const int slots = std::max(4, static_cast<int>(std::thread::hardware_concurrency()) / 2);
  return {.slots = slots, .slots_per_tenant = slots - 1};
}

constexpr double kMaxWarmUpUs = 1e6;

Checkpoint CheckpointOf(FairQueue::Turn& turn) {
  return [&turn] { return turn.Checkpoint(); };
}

// Then its members return, so that a better batch may be chosen for them.
constexpr int kMostStepsInTurn = 256;

bool GoesOnAlike(const BatchTurn& turn, const RunResult& result) {
  const Series* const series = turn.request.series;
  return series != nullptr && result.state_is_in_place && series->GoesOnAlike(result) &&
         turn.caller().Check().ok();
}

void FillInState(const Request& request, RunResult& result) {
  if (!std::exchange(result.state_is_in_place, false)) return;
  for (const int input : request.graph->program->signature().state_inputs) {
    result.state.push_back(request.on_device[input].value_or(DeviceTensor()));
  }
}

// Whether a batch has failed because of one member, and not because of its size.
bool IsOneMembersFault(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsCancelled(status) ||
         absl::IsDeadlineExceeded(status) || IsQuarantined(status);
}

}  // namespace

Scheduler::Scheduler(Engine& engine, ThreadPool& threads, const FairQueue::Options& device,
                     Observer observe)
    : engine_(engine),
      threads_(threads),
      observe_(std::move(observe)),
      host_threads_(kHostNiceness),
      device_(threads, device),
      parsers_(threads, HostSlots()),
      compilers_(threads, HostSlots()),
      groups_(kRememberedKeys),
      reports_(kRememberedKeys) {}

Scheduler::~Scheduler() { stopping_ = true; }

Task<absl::StatusOr<RunResult>> Scheduler::Run(const Caller& caller, const Request& request) {
  Stopwatch stopwatch;
  absl::StatusOr<RunResult> result = co_await RunInTurn(caller, request, stopwatch);
  if (result.ok()) {
    FillInState(request, *result);
    caller.reservation.TrackReply(result->outputs);
  }
  Observe(request, stopwatch, result);
  co_return std::move(result);
}

void Scheduler::Observe(const Request& request, const Stopwatch& stopwatch,
                        absl::StatusOr<RunResult>& result) const {
  if (result.ok()) {
    result->queue_us = std::max(0.0, stopwatch.elapsed_us() - result->compile_us - result->run_us);
  }
  if (observe_) observe_(request, result);
}

Task<absl::Status> Scheduler::OnHost(HostWork kind, const Caller& caller, std::string key,
                                     std::function<absl::Status()> work) {
  Turn turn(kind == HostWork::kParse ? parsers_ : compilers_, caller, std::move(key));
  KILN_CO_RETURN_IF_ERROR(co_await turn.Take());
  co_await host_threads_.Enter();
  const absl::Status status = CatchingAll(work);
  turn.End();
  co_await threads_.Enter();
  co_return status;
}

Task<absl::StatusOr<RunResult>> Scheduler::RunInTurn(const Caller& caller, const Request& request,
                                                     Stopwatch& stopwatch) {
  std::shared_ptr<BatchGroup> group;
  BatchTurn turn(device_, caller, request, stopwatch);
  if (MayBatch(request)) {
    const auto make = [&]() -> absl::StatusOr<std::shared_ptr<BatchGroup>> {
      return std::make_shared<BatchGroup>(engine_.device());
    };
    group = *groups_.GetOrMake(turn.member.emplace(engine_, request).group_key, make);
    turn.Join(*group);
  }
  const absl::Status taken = co_await turn.Take();
  if (turn.wish) {
    ++preparations_;
    auto end = [this, group, plan = turn.wish->plan](const auto& traits) {
      group->EndPreparing(plan, traits);
      --preparations_;
    };
    background_.Spawn(PrepareBatch(*std::move(turn.wish)), std::move(end));
  }
  // Once a batch has updated its state, the step counts, even if its caller has gone since.
  if (turn.result && request.donates) co_return *std::move(turn.result);
  if (!taken.ok()) co_return turn.has_spoiled_state ? WithSpoiledState(taken) : taken;
  if (turn.has_begun()) KILN_CO_RETURN_IF_ERROR(caller.reservation.CheckUnreadReplies());
  if (!turn.followers().empty()) {
    RunBatch(turn, *group);
    turn.End();
  }
  if (turn.result) co_return *std::move(turn.result);
  absl::StatusOr<RunResult> result = co_await RunAlone(turn);
  if (!result.ok() && turn.has_spoiled_state) co_return WithSpoiledState(result.status());
  co_return std::move(result);
}

Task<absl::StatusOr<RunResult>> Scheduler::RunAlone(BatchTurn& turn) {
  if (!turn.has_begun()) {
    // Its batch has failed. Alone, each request gets the error only if it is its own.
    KILN_CO_RETURN_IF_ERROR(co_await turn.Take());
    KILN_CO_RETURN_IF_ERROR(turn.caller().reservation.CheckUnreadReplies());
  }
  Execution execution(engine_, turn.request);
  for (int steps = 1;; ++steps) {
    KILN_CO_RETURN_IF_ERROR(co_await RunToEnd(execution, turn));
    BatchTurn* const only = &turn;
    if (!AdvanceSeries({&only, 1}, {&execution.result(), 1}, execution.stage(), steps)) break;
    execution.Restart(InputsWithSeed(turn.request), {});
  }
  co_return std::move(execution.result());
}

// Waking each member between two tokens would take longer than a step does.
bool Scheduler::AdvanceSeries(std::span<BatchTurn* const> turns, std::span<RunResult> results,
                              const Stage& stage, int steps) {
  if (steps == kMostStepsInTurn || device_.waiting_count() > 0) return false;
  for (size_t place = 0; place < turns.size(); ++place) {
    if (!GoesOnAlike(*turns[place], results[place])) return false;
  }
  if (stage.SizesVary()) return false;
  for (size_t place = 0; place < turns.size(); ++place) {
    BatchTurn& turn = *turns[place];
    absl::StatusOr<RunResult> result = std::move(results[place]);
    Observe(turn.request, std::exchange(turn.stopwatch, Stopwatch()), result);
    turn.request.series->Advance(*result);
  }
  return true;
}

void Scheduler::RunBatch(BatchTurn& leader, BatchGroup& group) {
  std::vector<BatchTurn*> turns = {&leader};
  for (Turn* follower : leader.followers()) turns.push_back(static_cast<BatchTurn*>(follower));
  std::vector<const Request*> requests;
  std::vector<const BatchMember*> members;
  for (const BatchTurn* turn : turns) {
    requests.push_back(&turn->request);
    members.push_back(&*turn->member);
  }
  // A graph that batches has one stage.
  const std::vector<Shape>& shapes = leader.traits->output_shapes;
  Execution execution = JoinRequests(engine_, leader.plan, shapes, requests, members);
  for (int steps = 1;; ++steps) {
    if (!execution.FindPlan()) return group.Forget(leader.plan);
    TuneIfHot(execution);
    const bool updates_in_place = execution.uncopied_state_bytes() > 0;
    if (const absl::Status status = execution.Run(CheckpointOf(leader)); !status.ok()) {
      if (!IsOneMembersFault(status)) group.Avoid(leader.plan);
      for (BatchTurn* turn : turns) {
        turn->has_spoiled_state =
            updates_in_place && turn->request.donates && HasSpoiledState(status);
      }
      return;
    }
    std::vector<RunResult> shares =
        TakeShares(std::move(execution.result()), leader.plan, shapes, members);
    if (!AdvanceSeries(turns, shares, execution.stage(), steps)) {
      for (size_t place = 0; place < turns.size(); ++place)
        turns[place]->result = std::move(shares[place]);
      return;
    }
    auto [first, more] = JoinHostInputs(engine_.device(), leader.plan, requests, members);
    execution.Restart(std::move(first), std::move(more));
  }
}

Task<absl::Status> Scheduler::Plan(Execution& execution, Turn& turn) {
  if (!execution.FindPlan()) {
    turn.End();
    // Only tuning has a checkpoint. It takes a slot for its trials, and none to compile them.
    const auto compile = [&] {
      Turn trials(device_, turn.caller());
      return execution.Compile(CheckpointOf(trials));
    };
    const std::string key = (execution.tunes() ? "tune " : "compile ") + execution.graph().key;
    KILN_CO_RETURN_IF_ERROR(co_await OnHost(HostWork::kCompile, turn.caller(), key, compile));
    KILN_CO_RETURN_IF_ERROR(co_await turn.Take());
  }
  TuneIfHot(execution);
  co_return absl::OkStatus();
}

Task<absl::Status> Scheduler::RunToEnd(Execution& execution, Turn& turn) {
  while (true) {
    KILN_CO_RETURN_IF_ERROR(co_await Plan(execution, turn));
    KILN_CO_RETURN_IF_ERROR(execution.Run(CheckpointOf(turn)));
    if (execution.has_ended()) co_return absl::OkStatus();
    KILN_CO_RETURN_IF_ERROR(co_await turn.Take());
  }
}

Caller Scheduler::BackgroundCaller(const LoadedGraph& graph) const {
  return {.tenant = {graph.tenant}, .priority = Priority::kLow, .is_cancelled = [this] {
            return stopping_.load();
          }};
}

void Scheduler::TuneIfHot(const Execution& execution) {
  if (!execution.is_hot()) return;
  if (++tunings_ > kMaxTunings) {
    --tunings_;
    return execution.PutOffTuning();
  }
  background_.Spawn(Tune(execution), [this](const absl::Status& /*logged*/) { --tunings_; });
}

Task<absl::Status> Scheduler::Tune(Execution execution) {
  const Caller caller = BackgroundCaller(execution.graph());
  const auto tune = [&] {
    Turn trials(device_, caller);
    return execution.Tune(CheckpointOf(trials));
  };
  co_return co_await OnHost(HostWork::kCompile, caller, "tune in the background", tune);
}

Task<absl::StatusOr<std::shared_ptr<const BatchTraits>>> Scheduler::PrepareBatch(BatchWish wish) {
  wish.request.donates = false;  // Its session goes on meanwhile.
  const LoadedGraph& graph = *wish.request.graph;
  const Caller caller = BackgroundCaller(graph);
  std::shared_ptr<BatchTraits> traits;
  std::optional<Execution> execution;
  const auto compile = [&]() -> absl::Status {
    {
      KILN_ASSIGN_OR_RETURN(const Watchdog::Watch watch, engine_.WatchCompiling(graph));
      // Shapes that the program refuses say nothing of whether it batches.
      const auto refused = [](const absl::Status& status) {
        return status.ok() ? status : absl::FailedPreconditionError(status.message());
      };
      if (wish.plan.requests == 1) {
        return refused(engine_.sharing().Place(wish.member.stage).status());
      }
      const absl::StatusOr<ir::Graph> one = wish.plan.stage.Lower();
      KILN_RETURN_IF_ERROR(refused(one.status()));
      traits = std::make_shared<BatchTraits>(BatchTraits{batching::EstimateCost(*one)});
      for (const ir::NodeId id : one->outputs) traits->output_shapes.push_back((*one)[id].bounds());
    }
    const Request* const request = &wish.request;
    const BatchMember* const member = &wish.member;
    execution.emplace(
        JoinRequests(engine_, wish.plan, traits->output_shapes, {&request, 1}, {&member, 1}));
    KILN_RETURN_IF_ERROR(execution->Compile(nullptr));
    traits->uncopied_state_bytes = execution->uncopied_state_bytes() / wish.plan.requests;
    return CheckStateIsWorthCopying(wish.request, traits->uncopied_state_bytes);
  };
  const std::string key = "batch " + graph.key;
  KILN_CO_RETURN_IF_ERROR(co_await OnHost(HostWork::kCompile, caller, key, compile));
  if (execution) {
    Turn turn(device_, caller);
    KILN_CO_RETURN_IF_ERROR(co_await turn.Take());
    // No client waits for this run, so none would cancel it if its loop never ended.
    const Stopwatch stopwatch;
    const Checkpoint checkpoint = [&] {
      return stopwatch.elapsed_us() < kMaxWarmUpUs ? turn.Checkpoint() : absl::CancelledError();
    };
    const absl::Status status = execution->Run(checkpoint);
    // Neither that nor the request's bad index spoils the plan.
    if (!status.ok() && !absl::IsInvalidArgument(status) && !absl::IsCancelled(status)) {
      co_return status;
    }
  }
  co_return std::shared_ptr<const BatchTraits>(std::move(traits));
}

}  // namespace kiln
