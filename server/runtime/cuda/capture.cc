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

// If a body's capture is spoilt, the driver frees that body under its node, and crashes when the
// graph around it is next touched. So that graph's capture is ended first, and is resumed only if
// every body is whole. Otherwise the graph is leaked.
absl::Status CaptureConditional(cudaStream_t stream, cudaGraphConditionalNodeType type,
                                cudaGraphConditionalHandle handle,
                                std::span<const std::function<absl::Status()>> bodies) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  const cudaGraphNode_t* before = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  size_t count = 0;
  KILN_RETURN_IF_CUDA_ERROR(
      cudaStreamGetCaptureInfo(stream, &capture, nullptr, &graph, &before, &edges, &count));
  cudaGraphNodeParams settings = {cudaGraphNodeTypeConditional};
  settings.conditional.handle = handle;
  settings.conditional.type = type;
  settings.conditional.size = bodies.size();
  cudaGraphNode_t node = nullptr;
  KILN_RETURN_IF_CUDA_ERROR(cudaGraphAddNode(&node, graph, before, edges, count, &settings));
  KILN_RETURN_IF_ERROR(CaptureAfter(stream, {node}));
  KILN_RETURN_IF_CUDA_ERROR(cudaStreamEndCapture(stream, &graph));

  absl::Status status;
  for (size_t i = 0; i < bodies.size() && status.ok(); ++i) {
    cudaGraph_t body = settings.conditional.phGraph_out[i];
    KILN_RETURN_IF_CUDA_ERROR(cudaStreamBeginCaptureToGraph(stream, body, nullptr, nullptr, 0,
                                                            cudaStreamCaptureModeRelaxed));
    status = bodies[i]();
    KILN_RETURN_IF_CUDA_ERROR(cudaStreamEndCapture(stream, &body));
  }
  status.Update(KILN_CUDA_STATUS(cudaStreamBeginCaptureToGraph(stream, graph, &node, nullptr, 1,
                                                               cudaStreamCaptureModeRelaxed)));
  return status;
}

absl::StatusOr<std::optional<GraphNodes>> CapturedEnds(cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  size_t count = 0;
  KILN_RETURN_IF_CUDA_ERROR(
      cudaStreamGetCaptureInfo(stream, &capture, nullptr, nullptr, &nodes, &edges, &count));
  if (capture != cudaStreamCaptureStatusActive) return std::nullopt;
  return GraphNodes(nodes, nodes + count);
}

absl::Status CaptureAfter(cudaStream_t stream, const GraphNodes& nodes) {
  std::vector<cudaGraphNode_t> list(nodes.begin(), nodes.end());
  return KILN_CUDA_STATUS(cudaStreamUpdateCaptureDependencies(
      stream, list.data(), nullptr, list.size(), cudaStreamSetCaptureDependencies));
}

absl::StatusOr<TimedGraph> TimedGraph::Record(
    TimingLock& timing, cudaStream_t stream,
    const std::function<absl::Status(const Mark&)>& enqueue) {
  TimedGraph timed;
  timed.timing_ = &timing;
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

absl::StatusOr<std::vector<double>> TimedGraph::Run() const {
  KILN_RETURN_IF_ERROR(timing_->Trial([&] {
    KILN_RETURN_IF_CUDA_ERROR(cudaGraphLaunch(graph_.get(), stream_));
    return KILN_CUDA_STATUS(cudaStreamSynchronize(stream_));
  }));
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
