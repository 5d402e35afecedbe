#include "kernels/generated.h"

#include <cstdint>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "core/shape.h"
#include "kernels/cuda_status.h"
#include "kernels/handles.h"
#include "kernels/tensor_maps.h"

namespace kiln::cuda {
namespace {

struct LoadedKernel {
  std::shared_ptr<const void> module;
  const void* function = nullptr;
};

class KernelLaunch final : public Operation {
 public:
  KernelLaunch(LoadedKernel kernel, plan::Launch launch, bool programmatic)
      : kernel_(std::move(kernel)), launch_(std::move(launch)), programmatic_(programmatic) {}

  absl::Status Enqueue(std::span<void* const> operands,
                       const LaunchContext& context) const override {
    if (launch_.blocks() == 0) return absl::OkStatus();
    absl::InlinedVector<uint64_t, 32> fields = {reinterpret_cast<uint64_t>(context.status)};
    for (void* operand : operands) fields.push_back(reinterpret_cast<uint64_t>(operand));
    fields.insert(fields.end(), launch_.words().begin(), launch_.words().end());
    for (const plan::TensorMap& map : launch_.maps()) {
      KILN_ASSIGN_OR_RETURN(const auto encoded, EncodeTensorMap(map, operands[map.read()]));
      fields.resize(RoundUp(std::ssize(fields), 8));
      fields.insert(fields.end(), encoded.begin(), encoded.end());
    }
    void* parameter = fields.data();

    absl::InlinedVector<cudaLaunchAttribute, 2> attributes;
    // The kernel may start while the one before it drains: it waits before it touches the arena.
    if (programmatic_ && context.overlap) {
      attributes.push_back({.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                            .val = {.programmaticStreamSerializationAllowed = 1}});
    }
    if (const auto blocks = static_cast<unsigned>(launch_.cluster_blocks()); blocks > 1) {
      attributes.push_back(
          {.id = cudaLaunchAttributeClusterDimension, .val = {.clusterDim = {blocks, 1, 1}}});
    }
    const cudaLaunchConfig_t config = {
        .gridDim = dim3(static_cast<unsigned>(launch_.blocks())),
        .blockDim = dim3(launch_.threads()),
        .dynamicSmemBytes = static_cast<size_t>(launch_.shared_bytes()),
        .stream = context.stream,
        .attrs = attributes.data(),
        .numAttrs = static_cast<unsigned>(attributes.size()),
    };
    return KILN_CUDA_STATUS(cudaLaunchKernelExC(&config, kernel_.function, &parameter));
  }

 private:
  const LoadedKernel kernel_;
  const plan::Launch launch_;
  const bool programmatic_;
};

// Plans share a kernel, so its limit is raised all the way rather than to what one launch needs.
absl::Status AllowSharedMemory(const void* function, int64_t dynamic_bytes, const Target& target) {
  cudaFuncAttributes attributes = {};
  KILN_RETURN_IF_CUDA_ERROR(cudaFuncGetAttributes(&attributes, function));
  const auto most = static_cast<int>(target.shared_bytes_per_block - attributes.sharedSizeBytes);
  if (dynamic_bytes > most) return absl::InternalError("it needs more shared memory than there is");
  if (dynamic_bytes <= attributes.maxDynamicSharedSizeBytes) return absl::OkStatus();
  return KILN_CUDA_STATUS(
      cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
}

}  // namespace

GeneratedKernels::GeneratedKernels(const Target& target, jit::CubinStore store, bool as_ptx)
    : target_(target), compiler_({target.architecture, as_ptx}, std::move(store)) {}

std::vector<absl::StatusOr<OperationPtr>> GeneratedKernels::Prepare(
    const plan::Plan& plan, std::span<const plan::Launch* const> launches) {
  std::vector<const plan::Kernel*> sources;
  std::map<int, size_t> places;  // Of each of the plan's kernels among the sources.
  for (const plan::Launch* launch : launches) {
    if (places.try_emplace(launch->kernel(), sources.size()).second) {
      sources.push_back(&plan.kernels(launch->kernel()));
    }
  }
  const std::vector<jit::KernelCompiler::Result> cubins = compiler_.Compile(sources);
  std::vector<absl::StatusOr<OperationPtr>> operations;
  for (const plan::Launch* launch : launches) {
    const size_t place = places.at(launch->kernel());
    operations.push_back(Prepare(*sources[place], *launch, cubins[place]));
  }
  return operations;
}

absl::StatusOr<OperationPtr> GeneratedKernels::Prepare(const plan::Kernel& kernel,
                                                       const plan::Launch& launch,
                                                       const jit::KernelCompiler::Result& cubin) {
  KILN_RETURN_IF_ERROR(cubin.status());
  if (launch.blocks() > INT32_MAX) {
    return absl::InternalError(absl::StrCat("a launch has ", launch.blocks(), " blocks"));
  }
  KILN_ASSIGN_OR_RETURN(const Module module, Load(**cubin));
  cudaKernel_t function = nullptr;
  KILN_RETURN_IF_CUDA_ERROR(cudaLibraryGetKernel(&function, module.get(), kernel.name().c_str()));
  KILN_RETURN_IF_ERROR(AllowSharedMemory(function, launch.shared_bytes(), target_));
  return std::make_shared<KernelLaunch>(LoadedKernel{module, function}, launch,
                                        target_.architecture >= 90);
}

absl::StatusOr<GeneratedKernels::Module> GeneratedKernels::Load(const jit::Cubin& cubin) {
  const std::lock_guard lock(mutex_);
  if (Module module = modules_[cubin.digest].lock()) return module;
  std::erase_if(modules_, [](const auto& entry) { return entry.second.expired(); });
  cudaLibrary_t library = nullptr;
  KILN_RETURN_IF_CUDA_ERROR(
      cudaLibraryLoadData(&library, cubin.image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  const Module module(library, Destroyer<cudaLibraryUnload>());
  modules_[cubin.digest] = module;
  return module;
}

}  // namespace kiln::cuda
