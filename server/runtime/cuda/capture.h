#pragma once

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kernels/handles.h"

namespace kiln::cuda {

// What `enqueue` puts on `stream`, as a graph that is ready to launch. Nothing runs.
absl::StatusOr<GraphExec> Capture(cudaStream_t stream,
                                  const std::function<absl::Status()>& enqueue);

// A captured graph that times its own parts on the GPU, so that no launch overhead is counted.
class TimedGraph {
 public:
  // Ends one part and begins the next. What precedes the first mark is not timed.
  using Mark = std::function<absl::Status()>;

  static absl::StatusOr<TimedGraph> Record(cudaStream_t stream,
                                           const std::function<absl::Status(const Mark&)>& enqueue);

  // Runs it, waits, and gives the microseconds from each mark to the next. See Gpu::timing.
  absl::StatusOr<std::vector<double>> Run(absl::Mutex& timing) const;

 private:
  cudaStream_t stream_ = nullptr;
  std::vector<Event> marks_;
  GraphExec graph_;
};

double Median(std::vector<double> values);

}  // namespace kiln::cuda
