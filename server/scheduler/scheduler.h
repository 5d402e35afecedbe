#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/base/task.h"
#include "server/base/thread_pool.h"
#include "server/runtime/engine.h"
#include "server/runtime/once_cache.h"
#include "server/runtime/sharing_report.h"
#include "server/scheduler/batch_group.h"
#include "server/scheduler/fair_queue.h"

namespace kiln {

// The one way to the device, for runs, benches, profiles, tuning and the preparing of batches. Each
// holds a slot of the device's FairQueue for its steps, and none while it compiles. Work that finds
// a slot free runs on its caller's thread. Thread-safe.
class Scheduler {
 public:
  // Slow work on the host. Each kind has a FairQueue of its own.
  enum class HostWork : uint8_t { kParse, kCompile };

  // Sees how each Run() ended.
  using Observer = std::function<void(const Request&, const absl::StatusOr<RunResult>&)>;

  // `engine` and `threads` outlive it.
  Scheduler(Engine& engine, ThreadPool& threads, const FairQueue::Options& device,
            Observer observe = {});
  // Every caller's task must have ended. It stops the work that it started itself.
  ~Scheduler();

  // Requests that wait together may be batched.
  Task<absl::StatusOr<RunResult>> Run(const Caller& caller, const Request& request);

  // Times the tuned plan `runs` times; if that is 0, for about a second.
  Task<absl::StatusOr<BenchResult>> Bench(const Caller& caller, const Request& request, int runs);
  // These two give one report for each stage, and run the stages that ask, to learn the answers.
  Task<absl::StatusOr<std::vector<PlanReport>>> Explain(const Caller& caller,
                                                        const Request& request, bool profile);
  // For a GPU that need not be here. If the request has no inputs, it plans for the example's
  // shapes, and makes up values only if a stage asks.
  Task<absl::StatusOr<std::vector<PlanReport>>> ExplainFor(Caller& caller, Request& request,
                                                           const Target& target);
  // Inputs of the signature's example shapes, which it adds to the caller's reservation first.
  Task<absl::StatusOr<std::vector<HostTensor>>> MakeUpInputs(Caller& caller,
                                                             const Signature& signature);
  Task<absl::StatusOr<std::shared_ptr<const SharingReport>>> Sharing(
      const Caller& caller, std::shared_ptr<const LoadedGraph> graph);

  // Calls `work` in its turn, on a thread that leaves the CPU to those that serve requests. A
  // tenant's work with the same `key` goes one at a time, so that no graph takes every thread.
  Task<absl::Status> OnHost(HostWork kind, const Caller& caller, std::string key,
                            std::function<absl::Status()> work);

  // How many pieces of work wait for the device.
  int64_t waiting_count() const { return device_.waiting_count(); }
  // How many plans are being tuned, or compiled for a batch, in the background.
  int64_t plans_in_progress() const { return tunings_ + preparations_; }

 private:
  using Turn = FairQueue::Turn;

  Task<absl::StatusOr<RunResult>> RunInTurn(const Caller& caller, const Request& request,
                                            Stopwatch& stopwatch);
  void Observe(const Request& request, const Stopwatch& stopwatch,
               absl::StatusOr<RunResult>& result) const;
  Task<absl::StatusOr<RunResult>> RunAlone(BatchTurn& turn);
  // After their last of `steps` steps. If all the turns can go on at once, makes their requests the
  // next steps.
  bool AdvanceSeries(std::span<BatchTurn* const> turns, std::span<RunResult> results,
                     const Stage& stage, int steps);
  // Gives each member its result, unless the batch fails.
  void RunBatch(BatchTurn& leader, BatchGroup& group);
  // These two begin and end with the turn in a slot. The first gets the next stage its plan.
  Task<absl::Status> Plan(Execution& execution, Turn& turn);
  Task<absl::Status> RunToEnd(Execution& execution, Turn& turn);

  // Work that the server starts for a graph's sake, with no caller to wait for it.
  Caller BackgroundCaller(const LoadedGraph& graph) const;
  void TuneIfHot(const Execution& execution);
  Task<absl::Status> Tune(Execution execution);
  // Gives what BatchGroup::EndPreparing() takes.
  Task<absl::StatusOr<std::shared_ptr<const BatchTraits>>> PrepareBatch(BatchWish wish);

  Engine& engine_;
  ThreadPool& threads_;
  const Observer observe_;
  ThreadPool host_threads_;
  FairQueue device_;
  FairQueue parsers_;
  FairQueue compilers_;
  OnceCache<BatchGroup> groups_;
  OnceCache<const SharingReport> reports_;
  std::atomic<int> tunings_ = 0;
  std::atomic<int> preparations_ = 0;
  std::atomic<bool> stopping_ = false;
  TaskGroup background_;  // Last, so that it ends before what it uses goes.
};

}  // namespace kiln
