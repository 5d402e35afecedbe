#include "server/runtime/cuda/timing_lock.h"

#include <algorithm>
#include <thread>

namespace kiln::cuda {
namespace {

// The time that a trial takes from others includes waiting for their runs to end, since those then
// overlap nothing. But one long run is no reason for a long pause.
constexpr int kPausePerTrial = 7;
constexpr std::chrono::milliseconds kLongestPause(20);

}  // namespace

absl::Status TimingLock::Shared(Work work) {
  ++sharers_;
  absl::Status status = Untimed(work);
  was_shared_ = true;
  --sharers_;
  return status;
}

absl::Status TimingLock::Untimed(Work work) {
  const absl::ReaderMutexLock lock(&mutex_);
  return work();
}

absl::Status TimingLock::Alone(Work work) {
  const absl::WriterMutexLock lock(&mutex_);
  return work();
}

absl::Status TimingLock::Trial(Work work) {
  if (was_shared_.exchange(false) || sharers_ > 0)
    std::this_thread::sleep_until(next_trial_.load());
  const Clock::time_point start = Clock::now();
  absl::Status status = Alone(work);
  const Clock::time_point end = Clock::now();
  next_trial_ = end + std::min<Clock::duration>(kPausePerTrial * (end - start), kLongestPause);
  return status;
}

}  // namespace kiln::cuda
