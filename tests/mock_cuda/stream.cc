// Streams, events and graphs.

#include "tests/mock_cuda/stream.h"

#include <atomic>
#include <chrono>
#include <deque>
#include <iostream>
#include <memory>
#include <mutex>
#include <vector>

#include "core/status.h"

// NOLINTBEGIN(readability-identifier-naming) The names are CUDA's.

struct CUgraph_st {
  struct Contents {
    std::vector<kiln::mock_cuda::Work> nodes;
    std::deque<bool> conditions;

    absl::Status Run() const {
      for (const kiln::mock_cuda::Work& node : nodes) KILN_RETURN_IF_ERROR(node());
      return absl::OkStatus();
    }
  };
  std::shared_ptr<Contents> contents = std::make_shared<Contents>();
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  cudaGraph_t capture = nullptr;
};

struct CUevent_st {
  std::chrono::steady_clock::time_point time;
};

namespace kiln::mock_cuda {
namespace {

std::atomic<bool> has_failed = false;

bool& ConditionOf(cudaGraphConditionalHandle handle) { return *reinterpret_cast<bool*>(handle); }

bool IsCapturing(cudaStream_t stream) { return stream != nullptr && stream->capture != nullptr; }

}  // namespace

cudaError_t StickyError() { return has_failed ? cudaErrorLaunchFailure : cudaSuccess; }

cudaError_t Submit(cudaStream_t stream, Work work) {
  if (has_failed) return StickyError();
  if (IsCapturing(stream)) {
    stream->capture->contents->nodes.push_back(std::move(work));
  } else if (const absl::Status status = work(); !status.ok()) {
    std::cerr << "the mock GPU has failed: " << status.message() << "\n";
    has_failed = true;
  }
  return cudaSuccess;
}

void SetCondition(cudaGraphConditionalHandle handle, bool value) { ConditionOf(handle) = value; }

}  // namespace kiln::mock_cuda

using kiln::mock_cuda::IsCapturing;
using kiln::mock_cuda::StickyError;
using kiln::mock_cuda::Submit;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return IsCapturing(stream) ? cudaErrorStreamCaptureUnsupported : StickyError();
}
cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }
cudaError_t cudaDeviceSynchronize() { return StickyError(); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return Submit(stream, [event] {
    event->time = std::chrono::steady_clock::now();
    return absl::OkStatus();
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return cudaEventRecordWithFlags(event, stream, 0);
}

cudaError_t cudaEventSynchronize(cudaEvent_t) { return StickyError(); }

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
  return StickyError();
}

cudaError_t cudaStreamBeginCaptureToGraph(cudaStream_t stream, cudaGraph_t graph,
                                          const cudaGraphNode_t*, const cudaGraphEdgeData*, size_t,
                                          cudaStreamCaptureMode) {
  if (IsCapturing(stream)) return cudaErrorIllegalState;
  stream->capture = graph;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return cudaStreamBeginCaptureToGraph(stream, new CUgraph_st, nullptr, nullptr, 0, mode);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = std::exchange(stream->capture, nullptr);
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long*, cudaGraph_t* graph,
                                     const cudaGraphNode_t**, const cudaGraphEdgeData**, size_t*) {
  *status = IsCapturing(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  *graph = stream->capture;
  return cudaSuccess;
}

// A graph's nodes run in the order in which they were added.
cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t, cudaGraphNode_t*,
                                                const cudaGraphEdgeData*, size_t, unsigned) {
  return cudaSuccess;
}

cudaError_t cudaGraphConditionalHandleCreate(cudaGraphConditionalHandle* handle, cudaGraph_t graph,
                                             unsigned, unsigned) {
  *handle = reinterpret_cast<uintptr_t>(&graph->contents->conditions.emplace_back());
  return cudaSuccess;
}

cudaError_t cudaGraphAddNode(cudaGraphNode_t*, cudaGraph_t graph, const cudaGraphNode_t*,
                             const cudaGraphEdgeData*, size_t, cudaGraphNodeParams* settings) {
  if (settings->type != cudaGraphNodeTypeConditional) return cudaErrorNotSupported;
  struct Bodies {
    CUgraph_st graphs[2];
    cudaGraph_t handles[2] = {&graphs[0], &graphs[1]};
  };
  const auto bodies = std::make_shared<Bodies>();
  settings->conditional.phGraph_out = bodies->handles;
  const bool repeats = settings->conditional.type == cudaGraphCondTypeWhile;
  const bool* condition = &kiln::mock_cuda::ConditionOf(settings->conditional.handle);
  graph->contents->nodes.emplace_back([=] {
    if (!repeats) return bodies->graphs[*condition ? 0 : 1].contents->Run();
    while (*condition) KILN_RETURN_IF_ERROR(bodies->graphs[0].contents->Run());
    return absl::OkStatus();
  });
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph, unsigned long long) {
  *instance = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  return Submit(stream, [instance] {
    if (instance->contents->conditions.empty()) return instance->contents->Run();
    // The real driver fails at this too, though only now and then.
    static std::mutex one_at_a_time;
    const std::unique_lock lock(one_at_a_time, std::try_to_lock);
    return lock ? instance->contents->Run() : absl::InternalError("two conditional graphs overlap");
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  delete instance;
  return cudaSuccess;
}

// NOLINTEND(readability-identifier-naming)
