// The driver's encoders of tensor maps, which here give the emulator's form.

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <string_view>

#include "tests/emulator/parameter.h"

namespace {

using kiln::plan::TensorMap;

TensorMap MapOfAxes(CUtensorMapDataType type, unsigned rank, const cuuint64_t* sizes,
                    const cuuint64_t* strides) {
  const unsigned bytes = type == CU_TENSOR_MAP_DATA_TYPE_UINT8    ? 1
                         : type == CU_TENSOR_MAP_DATA_TYPE_UINT16 ? 2
                                                                  : 4;
  TensorMap map;
  map.set_rounds_to_tf32(type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32);
  for (unsigned i = 0; i < rank; ++i) {
    TensorMap::Axis& axis = *map.add_axes();
    axis.set_size(static_cast<int64_t>(sizes[i]));
    axis.set_byte_stride(static_cast<int64_t>(i == 0 ? bytes : strides[i - 1]));
  }
  return map;
}

CUresult Encode(CUtensorMap* to, const TensorMap& map, const void* start, unsigned row_length,
                CUtensorMapSwizzle swizzle) {
  const auto words = kiln::emulator::EncodeMap(map, start);
  if (!words.ok() || row_length * map.axes(0).byte_stride() != 128 ||
      swizzle != CU_TENSOR_MAP_SWIZZLE_128B) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  std::ranges::copy(*words, to->opaque);
  return CUDA_SUCCESS;
}

CUresult EncodeTiled(CUtensorMap* to, CUtensorMapDataType type, unsigned rank, void* start,
                     const cuuint64_t* sizes, const cuuint64_t* strides, const unsigned* box,
                     const unsigned* /*steps*/, CUtensorMapInterleave /*interleave*/,
                     CUtensorMapSwizzle swizzle, CUtensorMapL2promotion /*promotion*/,
                     CUtensorMapFloatOOBfill /*fill*/) {
  TensorMap map = MapOfAxes(type, rank, sizes, strides);
  map.set_row_axis(static_cast<int>(std::max_element(box + 1, box + rank) - box));
  map.set_rows(static_cast<int>(box[map.row_axis()]));
  return Encode(to, map, start, box[0], swizzle);
}

CUresult EncodeIm2col(CUtensorMap* to, CUtensorMapDataType type, unsigned rank, void* start,
                      const cuuint64_t* sizes, const cuuint64_t* strides, const int* lower,
                      const int* upper, unsigned channels, unsigned pixels, const unsigned* steps,
                      CUtensorMapInterleave /*interleave*/, CUtensorMapSwizzle swizzle,
                      CUtensorMapL2promotion /*promotion*/, CUtensorMapFloatOOBfill /*fill*/) {
  TensorMap map = MapOfAxes(type, rank, sizes, strides);
  map.set_rows(static_cast<int>(pixels));
  for (int i = 1; i + 1 < map.axes_size(); ++i) {
    map.mutable_axes(i)->set_first(lower[i - 1]);
    map.mutable_axes(i)->set_last(upper[i - 1]);
    map.mutable_axes(i)->set_step(static_cast<int>(steps[i]));
  }
  return Encode(to, map, start, channels, swizzle);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming) The name is CUDA's.
cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned,
                                             unsigned long long, cudaDriverEntryPointQueryResult*) {
  const std::string_view name = symbol;
  *function = name == "cuTensorMapEncodeTiled"    ? reinterpret_cast<void*>(&EncodeTiled)
              : name == "cuTensorMapEncodeIm2col" ? reinterpret_cast<void*>(&EncodeIm2col)
                                                  : nullptr;
  return cudaSuccess;
}
