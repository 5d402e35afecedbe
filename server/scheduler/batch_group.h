#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/stopwatch.h"
#include "server/scheduler/batch.h"
#include "server/scheduler/fair_queue.h"

namespace kiln {

// What is known of a stage once a batch of it has been prepared.
struct BatchTraits {
  batching::Cost cost;  // Of one request.
  std::vector<Shape> output_shapes;
  int64_t uncopied_state_bytes = 0;
};

// Work for the background, which lets later requests run together.
struct BatchWish {
  BatchPlan plan;  // With one request, it is only to be placed in a bucket.
  Request request;
  BatchMember member;
};

// The turn of a request that may run in a batch.
struct BatchTurn : FairQueue::Turn {
  BatchTurn(FairQueue& queue, const Caller& caller, const Request& request, Stopwatch& stopwatch)
      : Turn(queue, caller), request(request), stopwatch(stopwatch) {}
  // The group reads the rest until then.
  ~BatchTurn() { End(); }

  const Request& request;
  Stopwatch& stopwatch;               // Since the request came, or became its series' next step.
  std::optional<BatchMember> member;  // Set before it joins a group.

  // Set for a leader.
  BatchPlan plan;
  std::shared_ptr<const BatchTraits> traits;
  bool has_series = false;        // Some member had a later step when the batch began.
  std::optional<BatchWish> wish;  // It must see to this, and then to EndPreparing().

  // Set by the leader, unless the batch has failed.
  std::optional<RunResult> result;
  bool has_spoiled_state = false;  // By a batch that failed. The same step, run alone, mends it.
};

// The requests of one graph and options, of any sizes: which of them wait, and which batches are
// ready for them. A batch is ready once it is compiled, so that none waits for that. Thread-safe.
class BatchGroup final : public FairQueue::Group {
 public:
  explicit BatchGroup(const Device& device)
      : node_cost_(device.node_cost()), parallel_runs_(device.parallel_runs()) {}

  // `traits` are null if the wish only placed a shape. UNIMPLEMENTED means that the graph takes no
  // request axis.
  void EndPreparing(const BatchPlan& plan,
                    const absl::StatusOr<std::shared_ptr<const BatchTraits>>& traits);
  // The plan has left memory, and may be prepared again.
  void Forget(const BatchPlan& plan);
  // The plan does not work, as when it does not fit the device.
  void Avoid(const BatchPlan& plan);

  // Each turn is a BatchTurn.
  void Add(FairQueue::Turn& turn) override;
  void Remove(FairQueue::Turn& turn) override;
  bool MayStart(const FairQueue::Turn& turn) const override;
  FairQueue::Clock::time_point NotBefore() const override;
  std::vector<FairQueue::Turn*> Start(FairQueue::Turn& turn) override;
  void End(FairQueue::Turn& turn) override;

 private:
  // The batches of one stage, by their numbers of requests.
  struct Sizes {
    std::shared_ptr<const BatchTraits> traits;
    std::set<int64_t> ready;
    int64_t too_large = INT64_MAX;
  };
  // Waiting requests that could run with a leader, the most suitable first.
  struct Option {
    Stage stage;
    std::vector<BatchTurn*> followers;
  };

  // The best last.
  std::vector<Option> Options(const BatchTurn& leader) const;
  void AddOtherBuckets(const BatchTurn& leader, std::vector<Option>& options) const;
  // Fills in the leader, and gives its followers.
  std::vector<BatchTurn*> Choose(BatchTurn& leader);
  // Whether running `size` requests for the sake of `count` is quicker than another run.
  bool IsWorthFilling(const Sizes& sizes, int64_t count, int64_t size) const;
  void Wish(BatchTurn& leader, const Option& option, int64_t taken);

  const double node_cost_;
  const int parallel_runs_;
  std::atomic<bool> has_batches_ = false;

  // The queue's lock guards these.
  std::list<BatchTurn*> waiting_;  // By falling priority, then by arrival.
  int batches_running_ = 0;
  int64_t requests_running_ = 0;
  int series_running_ = 0;      // Of those batches.
  int64_t steps_expected_ = 0;  // The later steps of the requests that have just ended.
  FairQueue::Clock::time_point expected_until_;

  std::mutex mutex_;
  bool preparing_ = false;
  bool refused_ = false;
  std::map<std::string, Sizes> sizes_;  // By Stage::Key().
};

}  // namespace kiln
