// Streams, events and graphs.

#include "tests/mock_cuda/stream.h"

#include <atomic>
#include <chrono>
#include <deque>
#include <iostream>
#include <memory>
#include <mutex>
#include <queue>
#include <vector>

#include "core/status.h"

// NOLINTBEGIN(readability-identifier-naming) The names are CUDA's.

struct CUgraphNode_st {
  size_t number;
  kiln::mock_cuda::Work work;
  std::vector<cudaGraphNode_t> follows;
};

struct CUgraph_st {
  struct Contents {
    std::deque<CUgraphNode_st> nodes;
    std::deque<bool> conditions;

    cudaGraphNode_t Add(kiln::mock_cuda::Work work, std::vector<cudaGraphNode_t> follows) {
      return &nodes.emplace_back(CUgraphNode_st{nodes.size(), std::move(work), std::move(follows)});
    }

    // The latest node that is ready runs first, so that a missing edge changes the result.
    absl::Status Run() const {
      std::vector<size_t> waits(nodes.size());
      std::vector<std::vector<size_t>> followers(nodes.size());
      std::priority_queue<size_t> ready;
      for (const CUgraphNode_st& node : nodes) {
        waits[node.number] = node.follows.size();
        if (node.follows.empty()) ready.push(node.number);
        for (cudaGraphNode_t earlier : node.follows)
          followers[earlier->number].push_back(node.number);
      }
      while (!ready.empty()) {
        const size_t next = ready.top();
        ready.pop();
        KILN_RETURN_IF_ERROR(nodes[next].work());
        for (const size_t follower : followers[next]) {
          if (--waits[follower] == 0) ready.push(follower);
        }
      }
      return absl::OkStatus();
    }
  };
  std::shared_ptr<Contents> contents = std::make_shared<Contents>();
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  cudaGraph_t capture = nullptr;
  std::vector<cudaGraphNode_t> ends;  // What the next node follows.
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
    stream->ends = {stream->capture->contents->Add(std::move(work), stream->ends)};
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
                                          const cudaGraphNode_t* nodes, const cudaGraphEdgeData*,
                                          size_t count, cudaStreamCaptureMode) {
  if (IsCapturing(stream)) return cudaErrorIllegalState;
  stream->capture = graph;
  stream->ends.assign(nodes, nodes + count);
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
                                     const cudaGraphNode_t** nodes, const cudaGraphEdgeData**,
                                     size_t* count) {
  *status = IsCapturing(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  if (graph != nullptr) *graph = stream->capture;
  if (nodes != nullptr) *nodes = stream->ends.data();
  if (count != nullptr) *count = stream->ends.size();
  return cudaSuccess;
}

cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t stream, cudaGraphNode_t* nodes,
                                                const cudaGraphEdgeData*, size_t count, unsigned) {
  stream->ends.assign(nodes, nodes + count);
  return cudaSuccess;
}

cudaError_t cudaGraphConditionalHandleCreate(cudaGraphConditionalHandle* handle, cudaGraph_t graph,
                                             unsigned, unsigned) {
  *handle = reinterpret_cast<uintptr_t>(&graph->contents->conditions.emplace_back());
  return cudaSuccess;
}

cudaError_t cudaGraphAddNode(cudaGraphNode_t* node, cudaGraph_t graph,
                             const cudaGraphNode_t* follows, const cudaGraphEdgeData*, size_t count,
                             cudaGraphNodeParams* settings) {
  if (settings->type != cudaGraphNodeTypeConditional) return cudaErrorNotSupported;
  struct Bodies {
    CUgraph_st graphs[2];
    cudaGraph_t handles[2] = {&graphs[0], &graphs[1]};
  };
  const auto bodies = std::make_shared<Bodies>();
  settings->conditional.phGraph_out = bodies->handles;
  const bool repeats = settings->conditional.type == cudaGraphCondTypeWhile;
  const bool* condition = &kiln::mock_cuda::ConditionOf(settings->conditional.handle);
  const auto work = [=] {
    if (!repeats) return bodies->graphs[*condition ? 0 : 1].contents->Run();
    while (*condition) KILN_RETURN_IF_ERROR(bodies->graphs[0].contents->Run());
    return absl::OkStatus();
  };
  *node = graph->contents->Add(work, {follows, follows + count});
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
