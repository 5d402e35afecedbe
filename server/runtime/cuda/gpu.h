#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/generated.h"
#include "lowering/plan/target.h"
#include "server/runtime/cuda/copy_engine.h"
#include "server/runtime/cuda/cuda_device.h"
#include "server/runtime/cuda/lane.h"
#include "server/runtime/cuda/libraries.h"
#include "server/runtime/cuda/memory.h"
#include "server/runtime/cuda/pinned_pool.h"
#include "server/runtime/cuda/ticket_lock.h"
#include "server/runtime/cuda/timing_lock.h"
#include "server/runtime/cuda/weight_store.h"

namespace kiln::cuda {

struct GpuProperties {
  int ordinal = 0;
  std::string name;
  int architecture = 0;  // 90 is sm_90.
  Target target;         // What plans are made for: this GPU, unless $KILN_PLAN_AS names an older.
  int64_t l2_bytes = 0;
  // At the highest clocks: of the memory, and of the tensor cores on dense 16-bit factors.
  double bytes_per_us = 0;
  double flops_per_us = 0;
};

// What all the plans on one GPU share. Every member is thread-safe.
struct Gpu {
  // Creates the context and warms the libraries.
  static absl::StatusOr<std::unique_ptr<Gpu>> Open(const CudaDeviceOptions& options);

  Gpu(GpuProperties properties, ArtifactCache* cache);

  // Makes this the calling thread's device.
  absl::Status Enter() const;
  // Names the GPU's model and the libraries' versions.
  std::string CacheKey() const;

  const GpuProperties properties;
  ArtifactCache* const cache;  // May be null.
  DeviceMemory memory;
  Libraries libraries;
  GeneratedKernels generated;
  CopyEngine copies;
  PinnedPool pinned;
  LanePool lanes;
  WeightStore weights;
  TimingLock timing;
  // Held while a graph with conditional nodes runs. With driver 580, two of those at once fail with
  // cudaErrorLaunchFailure within seconds if another process also uses the GPU.
  TicketLock conditional_graph;

  // See CudaCounters.
  std::atomic<int64_t> direct_runs = 0;
  std::atomic<int64_t> graph_captures = 0;
  std::atomic<int64_t> graph_launches = 0;
  std::atomic<int64_t> waits = 0;
};

}  // namespace kiln::cuda
