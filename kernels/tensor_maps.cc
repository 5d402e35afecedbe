#include "kernels/tensor_maps.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <bit>

#include "absl/strings/str_cat.h"

namespace kiln::cuda {
namespace {

// Kiln starts without a driver too, so it is not linked to one.
template <typename Function>
Function* DriverFunction(const char* name) {
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion(name, &function, /*cudaVersion=*/12000, cudaEnableDefault);
  return reinterpret_cast<Function*>(function);
}

CUtensorMapDataType ElementType(const plan::TensorMap& map) {
  if (map.rounds_to_tf32()) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  const int64_t bytes = map.axes(0).byte_stride();
  return bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
         : bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                      : CU_TENSOR_MAP_DATA_TYPE_UINT32;
}

}  // namespace

absl::StatusOr<std::array<uint64_t, 16>> EncodeTensorMap(const plan::TensorMap& map,
                                                         void* operand) {
  static auto* const encode_box =
      DriverFunction<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  static auto* const encode_windows =
      DriverFunction<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col");
  if (encode_box == nullptr || encode_windows == nullptr)
    return absl::InternalError("the driver has no tensor maps");

  constexpr int kMaxRank = 5;
  std::array<cuuint64_t, kMaxRank> sizes = {}, strides = {};
  std::array<cuuint32_t, kMaxRank> box = {}, steps = {};
  std::array<int, kMaxRank> first = {}, last = {};
  for (int i = 0; i < map.axes_size(); ++i) {
    const plan::TensorMap::Axis& axis = map.axes(i);
    sizes[i] = axis.size();
    strides[i] = axis.byte_stride();
    box[i] = i == 0 ? 128 / axis.byte_stride() : i == map.row_axis() ? map.rows() : 1;
    steps[i] = std::max(axis.step(), 1);
    first[i] = axis.first();
    last[i] = axis.last();
  }
  CUtensorMap encoded;
  const auto encode = [&](auto* function, auto... tile) {
    return function(&encoded, ElementType(map), map.axes_size(),
                    static_cast<std::byte*>(operand) + map.byte_offset(), sizes.data(), &strides[1],
                    tile..., steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                    CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                    CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  const CUresult result = map.row_axis() > 0
                              ? encode(encode_box, box.data())
                              : encode(encode_windows, &first[1], &last[1], box[0], map.rows());
  if (result != CUDA_SUCCESS)
    return absl::InternalError(
        absl::StrCat("the driver refuses a tensor map, with error ", result));
  return std::bit_cast<std::array<uint64_t, 16>>(encoded);
}

}  // namespace kiln::cuda
