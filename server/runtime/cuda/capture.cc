#include "server/runtime/cuda/capture.h"

#include <algorithm>

#include "kernels/cuda_status.h"

namespace kiln::cuda {

absl::StatusOr<GraphExec> Capture(cudaStream_t stream,
                                  const std::function<absl::Status()>& enqueue) {
  // Relaxed, so that other threads may allocate and libraries may load kernels meanwhile.
  KILN_RETURN_IF_CUDA_ERROR(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  absl::Status status = enqueue();
  cudaGraph_t captured = nullptr;
  status.Update(KILN_CUDA_STATUS(cudaStreamEndCapture(stream, &captured)));
  const Owned<cudaGraph_t, cudaGraphDestroy> graph(captured);
  KILN_RETURN_IF_ERROR(status);
  cudaGraphExec_t instance = nullptr;
  KILN_RETURN_IF_CUDA_ERROR(cudaGraphInstantiate(&instance, graph.get(), 0));
  return GraphExec(instance);
}

absl::StatusOr<TimedGraph> TimedGraph::Record(
    cudaStream_t stream, const std::function<absl::Status(const Mark&)>& enqueue) {
  TimedGraph timed;
  timed.stream_ = stream;
  const Mark mark = [&]() -> absl::Status {
    KILN_ASSIGN_OR_RETURN(timed.marks_.emplace_back(), CreateEvent(cudaEventDefault));
    // Only an external event becomes a node of the graph, with a time that the host can read.
    return KILN_CUDA_STATUS(
        cudaEventRecordWithFlags(timed.marks_.back().get(), stream, cudaEventRecordExternal));
  };
  KILN_ASSIGN_OR_RETURN(timed.graph_, Capture(stream, [&] { return enqueue(mark); }));
  return timed;
}

absl::StatusOr<std::vector<double>> TimedGraph::Run(absl::Mutex& timing) const {
  const absl::WriterMutexLock alone(&timing);
  KILN_RETURN_IF_CUDA_ERROR(cudaGraphLaunch(graph_.get(), stream_));
  KILN_RETURN_IF_CUDA_ERROR(cudaStreamSynchronize(stream_));
  std::vector<double> parts;
  for (size_t i = 1; i < marks_.size(); ++i) {
    float milliseconds = 0;
    KILN_RETURN_IF_CUDA_ERROR(
        cudaEventElapsedTime(&milliseconds, marks_[i - 1].get(), marks_[i].get()));
    parts.push_back(1000.0 * milliseconds);
  }
  return parts;
}

double Median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace kiln::cuda
