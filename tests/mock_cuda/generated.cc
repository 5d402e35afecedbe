// Generated kernels, which are compiled for the host and found again by their names.

#include <map>
#include <mutex>
#include <vector>

#include "kernels/jit/kernel_compiler.h"
#include "tests/emulator/grid.h"
#include "tests/emulator/host_module.h"
#include "tests/mock_cuda/stream.h"

// NOLINTBEGIN(readability-identifier-naming) The names are CUDA's.

struct CUkern_st {
  kiln::emulator::HostModule module;
  kiln::emulator::Entry entry;
  size_t parameter_bytes;
  int shared_limit = 48 << 10;
};

namespace {

std::mutex kernels_mutex;
auto& kernels_by_name = *new std::map<std::string, CUkern_st>;

CUkern_st& KernelAt(const void* function) {
  return *static_cast<CUkern_st*>(const_cast<void*>(function));
}

}  // namespace

namespace kiln::jit {

std::vector<KernelCompiler::Result> KernelCompiler::Compile(
    std::span<const plan::Kernel* const> kernels) {
  const std::lock_guard lock(kernels_mutex);
  const auto add = [&](std::span<const plan::Kernel* const> group) {
    const absl::StatusOr<emulator::HostModule> module = emulator::HostModule::Compile(group);
    for (size_t i = 0; module.ok() && i < group.size(); ++i, ++kernels_compiled_) {
      kernels_by_name.try_emplace(group[i]->name(), CUkern_st{*module, module->entry(*group[i]),
                                                              module->ParameterBytes(*group[i])});
    }
    return module.status();
  };
  const auto is_new = [](const plan::Kernel* x) { return !kernels_by_name.contains(x->name()); };
  std::vector<const plan::Kernel*> missing;
  std::ranges::copy_if(kernels, std::back_inserter(missing), is_new);
  if (!missing.empty()) add(missing).IgnoreError();  // The kernel at fault is found below.

  std::vector<Result> results;
  for (const plan::Kernel* const& kernel : kernels) {
    const absl::Status status = is_new(kernel) ? add({&kernel, 1}) : absl::OkStatus();
    results.push_back(status.ok() ? Result(std::make_shared<const Cubin>()) : status);
  }
  return results;
}

}  // namespace kiln::jit

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void*, cudaJitOption*, void**,
                                unsigned, cudaLibraryOption*, void**, unsigned) {
  *library = reinterpret_cast<cudaLibrary_t>(&kernels_by_name);
  return cudaSuccess;
}

cudaError_t cudaLibraryUnload(cudaLibrary_t) { return cudaSuccess; }

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t, const char* name) {
  const std::lock_guard lock(kernels_mutex);
  *kernel = &kernels_by_name.at(name);
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  *attributes = {};
  attributes->maxDynamicSharedSizeBytes = KernelAt(function).shared_limit;
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute, int shared_limit) {
  KernelAt(function).shared_limit = shared_limit;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function,
                                void** arguments) {
  const CUkern_st* kernel = &KernelAt(function);
  if (config->dynamicSmemBytes > kernel->shared_limit) return cudaErrorInvalidValue;
  const auto* words = static_cast<const uint64_t*>(arguments[0]);
  const std::vector<uint64_t> parameter(words, words + kernel->parameter_bytes / sizeof *words);
  int cluster = 1;
  for (const cudaLaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
    if (attribute.id == cudaLaunchAttributeClusterDimension)
      cluster = static_cast<int>(attribute.val.clusterDim.x);
  }
  return kiln::mock_cuda::Submit(config->stream, [kernel, parameter, cluster, launch = *config] {
    return RunGrid({.entry = kernel->entry,
                    .blocks = launch.gridDim.x,
                    .threads = static_cast<int>(launch.blockDim.x),
                    .dynamic_shared_bytes = static_cast<int>(launch.dynamicSmemBytes),
                    .cluster_blocks = cluster,
                    .static_shared = kernel->module.StaticShared(),
                    .parameter = parameter},
                   kiln::emulator::Schedule::kForward);
  });
}

// NOLINTEND(readability-identifier-naming)
