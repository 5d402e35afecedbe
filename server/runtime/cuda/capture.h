#pragma once

#include <functional>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/handles.h"
#include "server/runtime/cuda/timing_lock.h"

namespace kiln::cuda {

// What `enqueue` puts on `stream`, as a graph that is ready to launch. Nothing runs.
absl::StatusOr<GraphExec> Capture(cudaStream_t stream,
                                  const std::function<absl::Status()>& enqueue);

// Adds a conditional node to what `stream` is capturing, and captures each of its bodies in turn.
absl::Status CaptureConditional(cudaStream_t stream, cudaGraphConditionalNodeType type,
                                cudaGraphConditionalHandle handle,
                                std::span<const std::function<absl::Status()>> bodies);

// The nodes that the next work on a capturing stream will follow. Nothing if it is not capturing.
using GraphNodes = std::set<cudaGraphNode_t>;
absl::StatusOr<std::optional<GraphNodes>> CapturedEnds(cudaStream_t stream);
absl::Status CaptureAfter(cudaStream_t stream, const GraphNodes& nodes);

// A captured graph that times its own parts on the GPU, so that no launch overhead is counted.
class TimedGraph {
 public:
  // Ends one part and begins the next. What precedes the first mark is not timed.
  using Mark = std::function<absl::Status()>;

  static absl::StatusOr<TimedGraph> Record(TimingLock& timing, cudaStream_t stream,
                                           const std::function<absl::Status(const Mark&)>& enqueue);

  // Runs it, waits, and gives the microseconds from each mark to the next.
  absl::StatusOr<std::vector<double>> Run() const;

 private:
  TimingLock* timing_ = nullptr;
  cudaStream_t stream_ = nullptr;
  std::vector<Event> marks_;
  GraphExec graph_;
};

double Median(std::vector<double> values);

}  // namespace kiln::cuda
