#pragma once

#include <atomic>
#include <chrono>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace kiln::cuda {

// Keeps other work off the GPU while a run is timed. What runs under it waits for nothing but the
// GPU. Thread-safe.
class TimingLock {
 public:
  using Work = absl::FunctionRef<absl::Status()>;

  // Runs beside any other shared work.
  absl::Status Shared(Work work);
  // The same for the tuner's own untimed work, which its trials need not make room for.
  absl::Status Untimed(Work work);
  absl::Status Alone(Work work);
  // As Alone(), for one of the tuner's many trials. While there is shared work, trials leave it
  // most of the GPU's time.
  absl::Status Trial(Work work);

 private:
  using Clock = std::chrono::steady_clock;

  absl::Mutex mutex_;
  std::atomic<int> sharers_ = 0;          // Those that wait included.
  std::atomic<bool> was_shared_ = false;  // Since the last trial.
  std::atomic<Clock::time_point> next_trial_;
};

}  // namespace kiln::cuda
