#include <cuda_runtime.h>

#include <algorithm>

#include "kernels/host_copies.h"

namespace kiln::cuda {
namespace {

using Word = uint4;

constexpr int kReadThreads = 256;
constexpr int kMostWriteThreads = 1024;
constexpr int kWarp = 32;

// A thread for each word, so that all the reads cross the bus at once.
__global__ void ReadHost(Word* to, const Word* pinned, int words) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < words) to[index] = __ldcv(pinned + index);
}

// One block, so that one thread can tell when all have written.
__global__ void WriteHost(Word* pinned, const Word* from, int words, volatile uint32_t* done) {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
  for (unsigned index = threadIdx.x; index < words; index += blockDim.x) {
    pinned[index] = __ldcg(from + index);
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence_system();
    *done = 1;
  }
}

// A newer GPU may be running the code of an older one, which would not wait.
bool WriteHostWaits() {
  static const bool kWaits = [] {
    cudaFuncAttributes attributes = {};
    return cudaFuncGetAttributes(&attributes, WriteHost) == cudaSuccess &&
           attributes.ptxVersion >= 90;
  }();
  return kWaits;
}

}  // namespace

cudaError_t CopyFromHost(void* to, const void* pinned, int64_t bytes, cudaStream_t stream) {
  const auto words = static_cast<int>(bytes / sizeof(Word));
  const cudaLaunchConfig_t config = {.gridDim = dim3((words + kReadThreads - 1) / kReadThreads),
                                     .blockDim = dim3(kReadThreads),
                                     .stream = stream};
  return cudaLaunchKernelEx(&config, ReadHost, static_cast<Word*>(to),
                            static_cast<const Word*>(pinned), words);
}

cudaError_t CopyToHost(void* pinned, const void* from, int64_t bytes, uint32_t* done, bool overlap,
                       cudaStream_t stream) {
  const auto words = static_cast<int>(bytes / sizeof(Word));
  cudaLaunchAttribute early = {};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {
      .gridDim = dim3(1),
      .blockDim = dim3(std::clamp((words + kWarp - 1) / kWarp * kWarp, kWarp, kMostWriteThreads)),
      .stream = stream,
      .attrs = &early,
      .numAttrs = overlap && WriteHostWaits() ? 1U : 0U};
  return cudaLaunchKernelEx(&config, WriteHost, static_cast<Word*>(pinned),
                            static_cast<const Word*>(from), words, done);
}

}  // namespace kiln::cuda
