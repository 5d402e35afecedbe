#include "server/runtime/cuda/cuda_device.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/status.h"
#include "kernels/cuda_status.h"
#include "kernels/handles.h"
#include "server/runtime/cuda/executable.h"
#include "server/runtime/cuda/gpu.h"
#include "server/runtime/cuda/plan_loader.h"
#include "server/runtime/cuda/rung_trials.h"
#include "server/runtime/cuda/trace.h"

namespace kiln {
namespace {

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(std::unique_ptr<cuda::Gpu> gpu) : gpu_(std::move(gpu)) {}
  ~CudaDevice() override { gpu_->Enter().IgnoreError(); }

  std::string name() const override { return absl::StrCat("cuda:", gpu_->properties.ordinal); }
  std::string description() const override { return gpu_->properties.name; }
  std::string cache_key() const override { return gpu_->CacheKey(); }
  bool has_tiers() const override { return true; }
  // The tuner compares its candidates' results bit for bit, and NaN has many patterns.
  std::byte padding() const override { return {}; }

  DeviceStats stats() const override {
    return {.memory_used_bytes = gpu_->memory.used_bytes(),
            .memory_limit_bytes = gpu_->memory.limit_bytes(),
            .kernels_compiled = gpu_->generated.compiler().kernels_compiled()};
  }

  // Every call gives a sticky error. A new stream has no work to wait for, and is in no capture.
  absl::Status CheckHealth() override {
    const absl::Status status = [this]() -> absl::Status {
      KILN_RETURN_IF_ERROR(gpu_->Enter());
      KILN_ASSIGN_OR_RETURN(const cuda::Stream stream, cuda::CreateStream());
      return KILN_CUDA_STATUS(cudaStreamSynchronize(stream.get()));
    }();
    return absl::IsResourceExhausted(status) ? absl::OkStatus() : status;
  }

  HostTensor NewHostTensor(TensorType type) override {
    if (!cuda::PinnedPool::Suits(ByteSize(type)) || !gpu_->Enter().ok()) {
      return HostTensor::Uninitialized(std::move(type));
    }
    return gpu_->pinned.NewTensor(std::move(type));
  }

  absl::StatusOr<DeviceTensor> Upload(const HostTensor& tensor) override {
    KILN_RETURN_IF_ERROR(gpu_->Enter());
    const int64_t bytes = std::ssize(tensor.bytes());
    KILN_ASSIGN_OR_RETURN(const cuda::DeviceBytes memory, gpu_->memory.Allocate(bytes, "a handle"));
    const cuda::Transfer all = {memory.get(), tensor.bytes().data(), bytes,
                                tensor.dtype() == DType::kBool};
    KILN_RETURN_IF_ERROR(gpu_->copies.Upload({&all, 1}));
    return DeviceTensor{tensor.type(), memory};
  }

  absl::StatusOr<HostTensor> Download(const DeviceTensor& tensor) override {
    KILN_RETURN_IF_ERROR(gpu_->Enter());
    HostTensor copy = HostTensor::Uninitialized(tensor.type);
    const cuda::Transfer all = {copy.mutable_bytes().data(), tensor.data.get(),
                                ByteSize(tensor.type)};
    KILN_RETURN_IF_ERROR(gpu_->copies.Download({&all, 1}));
    return copy;
  }

  CudaCounters counters() const {
    return {gpu_->direct_runs, gpu_->graph_captures, gpu_->graph_launches, gpu_->waits};
  }

  absl::StatusOr<std::unique_ptr<Executable>> Compile(const ir::Graph& graph,
                                                      const CompileOptions& options, Tier tier,
                                                      std::shared_ptr<const BlobReader> weights,
                                                      const StageInputs& sample) override {
    const cuda::TraceRange range("compile");
    KILN_RETURN_IF_ERROR(gpu_->Enter());
    PlanRequest request{.options = options, .tier = tier};
    request.state_inputs.assign(sample.state_inputs.begin(), sample.state_inputs.end());
    request.shares = sample.device_rows != nullptr ? sample.device_rows->requests : 1;
    KILN_ASSIGN_OR_RETURN(cuda::LoadedPlan loaded,
                          tier == Tier::kTuned && !options.deterministic
                              ? cuda::FindFastestPlan(*gpu_, graph, request, weights.get(), sample)
                              : cuda::PlanAndLoad(*gpu_, graph, request, weights.get()));
    return cuda::MakeExecutable(*gpu_, std::move(loaded));
  }

  absl::StatusOr<std::unique_ptr<Executable>> Load(
      std::string_view serialized, std::shared_ptr<const BlobReader> weights) override {
    const cuda::TraceRange range("load");
    plan::Plan plan;
    if (serialized.size() > INT32_MAX ||
        !plan.ParseFromArray(serialized.data(), static_cast<int>(serialized.size()))) {
      return absl::DataLossError("a cached plan cannot be parsed");
    }
    KILN_RETURN_IF_ERROR(gpu_->Enter());
    KILN_ASSIGN_OR_RETURN(cuda::LoadedPlan loaded,
                          cuda::LoadPlan(*gpu_, std::move(plan), weights.get()));
    return cuda::MakeExecutable(*gpu_, std::move(loaded));
  }

 private:
  const std::unique_ptr<cuda::Gpu> gpu_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(const CudaDeviceOptions& options) {
  KILN_ASSIGN_OR_RETURN(std::unique_ptr<cuda::Gpu> gpu, cuda::Gpu::Open(options));
  return std::make_unique<CudaDevice>(std::move(gpu));
}

CudaCounters CountersOf(const Device& device) {
  return dynamic_cast<const CudaDevice&>(device).counters();
}

}  // namespace kiln
