#pragma once

#include <atomic>
#include <cstdint>

namespace kiln::cuda {

// A mutex that is given in the order in which it was asked for.
class TicketLock {
 public:
  void lock() {  // NOLINT(readability-identifier-naming): for std::unique_lock.
    const uint32_t ticket = next_++;
    for (uint32_t now = serving_; now != ticket; now = serving_) serving_.wait(now);
  }
  void unlock() {  // NOLINT(readability-identifier-naming)
    ++serving_;
    serving_.notify_all();
  }

 private:
  std::atomic<uint32_t> next_ = 0;
  std::atomic<uint32_t> serving_ = 0;
};

}  // namespace kiln::cuda
