#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

// Kernels that copy a little data from and to pinned host memory. Addresses and sizes are multiples
// of 16. They never wait, and can be captured.

namespace kiln::cuda {

// A generated kernel may be launched to overlap it.
cudaError_t CopyFromHost(void* to, const void* pinned, int64_t bytes, cudaStream_t stream);

// Sets the pinned `*done` to 1 once the host can read the copy. `overlap` is as LaunchContext's.
cudaError_t CopyToHost(void* pinned, const void* from, int64_t bytes, uint32_t* done, bool overlap,
                       cudaStream_t stream);

}  // namespace kiln::cuda
