#pragma once

#include <coroutine>
#include <deque>
#include <mutex>
#include <utility>

#include "server/base/task.h"
#include "server/base/thread_pool.h"

namespace kiln {

// Resumes coroutines one after another on one of a pool's threads, so that a burst of brief work
// costs whoever starts it a single wake-up. Thread-safe.
class Strand {
 public:
  // `threads` outlives it.
  explicit Strand(ThreadPool& threads) : threads_(threads) {}

  // co_await it. The coroutine holds the others up until it next waits.
  auto Enter() {
    return Suspend([this](std::coroutine_handle<> coroutine) {
      std::unique_lock lock(mutex_);
      ready_.push_back(coroutine);
      if (std::exchange(is_draining_, true)) return true;
      lock.unlock();
      drains_.Spawn(Drain());
      return true;
    });
  }

 private:
  Task<absl::Status> Drain() {
    co_await threads_.Enter();
    while (const std::coroutine_handle<> next = TakeNext()) next.resume();
    co_return absl::OkStatus();
  }

  std::coroutine_handle<> TakeNext() {
    const std::lock_guard lock(mutex_);
    is_draining_ = !ready_.empty();
    if (ready_.empty()) return nullptr;
    const std::coroutine_handle<> next = ready_.front();
    ready_.pop_front();
    return next;
  }

  ThreadPool& threads_;
  std::mutex mutex_;
  std::deque<std::coroutine_handle<>> ready_;
  bool is_draining_ = false;
  TaskGroup drains_;  // Last, so that it ends before what it uses goes.
};

}  // namespace kiln
