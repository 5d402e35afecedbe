#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <coroutine>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "server/base/task.h"
#include "server/base/thread_pool.h"
#include "server/scheduler/caller.h"

namespace kiln {

// Shares a few slots, such as a device's, among waiting coroutines. A free slot goes to the tenant
// that has had the least time in them. Within a tenant, work goes by priority and then by arrival,
// but a lower priority is passed over only so often. Work whose caller has gone leaves.
// Thread-safe.
class FairQueue {
 public:
  using Clock = std::chrono::steady_clock;

  struct Options {
    int slots = 1;
    int slots_per_tenant = slots;
    // Long work offers its slot to others once it has had it for this long.
    Clock::duration quantum = std::chrono::milliseconds(2);
  };
  // How often in a row waiting work lets work of a higher priority go first.
  static constexpr int kMaxTimesPassed = 16;

  class Turn;

  // Turns that may share one slot. The queue calls these with its lock held.
  class Group {
   public:
    virtual ~Group() = default;

    // It has begun to wait.
    virtual void Add(Turn& turn) = 0;
    // It has given up waiting.
    virtual void Remove(Turn& turn) = 0;
    virtual bool MayStart(const Turn& turn) const = 0;
    // Nor does any start before this time, at which the queue looks again.
    virtual Clock::time_point NotBefore() const { return {}; }
    // Gives the waiting turns whose work `leader` does with its own. None of them waits any more.
    virtual std::vector<Turn*> Start(Turn& leader) = 0;
    // It has ended, or has run for so long that the others should not wait for it.
    virtual void End(Turn& leader) = 0;
  };

  // Work that has had to wait goes on in `threads`, which outlives this.
  FairQueue(ThreadPool& threads, const Options& options);

  int64_t waiting_count() const { return waiting_; }

 private:
  // A tenant's work of one priority.
  struct Line {
    std::list<Turn*> waiting;
    int begun = 0;  // Those that run, and those that have yielded.
    int times_passed = 0;
  };
  struct Share {
    std::array<Line, kPriorities> lines;
    std::set<std::string> keys;  // Of the turns that have begun.
    int running = 0;
    Clock::duration used{};  // Of the slots' time, while others wanted them. See `floor_`.
  };

  // False if the turn has its slot at once.
  bool Wait(Turn& turn, std::coroutine_handle<> coroutine);
  void End(Turn& turn);
  void KeepTime(const std::stop_token& stop);

  // The rest is called with the lock held.
  void Sweep();
  bool MayStart(const Turn& turn);
  void ChargeUntil(Clock::time_point now);
  void Dispatch();
  // Null if no turn may start.
  Turn* FirstOf(const Share& share, const Line& line);
  Turn* NextOf(const Share& share);
  void Start(Turn& turn, bool takes_slot);
  void StopWaiting(Turn& turn);
  void FreeSlot(Turn& turn);
  bool IsStuck() const;

  ThreadPool& threads_;
  const Options options_;
  std::mutex mutex_;
  std::map<std::string, Share> shares_;  // By tenant.
  std::atomic<int64_t> waiting_ = 0;
  int running_ = 0;
  // The time used by the tenant that was served last. No tenant counts as having used less, so none
  // saves up a claim while it asks for nothing.
  Clock::duration floor_{};
  Clock::time_point charged_until_;
  Clock::time_point last_start_;
  Clock::time_point wake_at_;  // When the timer next sweeps and dispatches.
  std::condition_variable_any wakes_sooner_;
  std::jthread timer_;  // Last, so that it stops first.
};

// One piece of work's claim on a slot. For one coroutine.
class FairQueue::Turn {
 public:
  // The references outlive it. A tenant's turns with the same `key`, if any, go one at a time.
  Turn(FairQueue& queue, const Caller& caller, std::string key = "")
      : queue_(queue), caller_(caller), key_(std::move(key)) {}
  Turn(const Turn&) = delete;
  ~Turn() { End(); }

  // Waits for a slot. Call it again between the steps of long work, which then yields to others.
  // Gives the caller's error if it has gone.
  Task<absl::Status> Take();
  // The same, from inside a step: it holds the thread meanwhile.
  absl::Status Checkpoint();
  // Frees the slot, and lets the followers go on. Take() may follow.
  void End();

  // For the next Take() alone. `group` lasts until End().
  void Join(Group& group) { group_ = &group; }
  // After that Take(): false if another turn has done the work, and this has no slot.
  bool has_begun() const { return has_begun_; }
  // The turns whose work this one must do too.
  const std::vector<Turn*>& followers() const { return followers_; }

  const Caller& caller() const { return caller_; }

 private:
  friend class FairQueue;

  Line& line() const { return share_->lines[static_cast<int>(caller_.priority)]; }
  bool MayGoOn() const;

  FairQueue& queue_;
  const Caller& caller_;
  const std::string key_;
  // While it waits or runs, the queue's lock guards the rest.
  Group* group_ = nullptr;
  Share* share_ = nullptr;
  std::list<Turn*>::iterator place_;
  std::coroutine_handle<> coroutine_;
  std::vector<Turn*> followers_;
  absl::Status refusal_;
  Clock::time_point since_;
  bool has_begun_ = false;
  bool is_running_ = false;
  bool has_slot_ = false;
  bool is_in_step_ = false;
};

}  // namespace kiln
