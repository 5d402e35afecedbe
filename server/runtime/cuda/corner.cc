#include "server/runtime/cuda/corner.h"

#include <algorithm>

#include "kernels/cuda_status.h"

namespace kiln::cuda {

absl::Status CopyCorner(std::byte* to, const TensorType& planned, const DeviceTensor& from,
                        cudaStream_t stream) {
  Shape common = planned.shape;
  for (size_t axis = 0; axis < common.size(); ++axis) {
    common[axis] = std::min(common[axis], from.type.shape[axis]);
  }
  if (ElementCount(common) == 0) return absl::OkStatus();
  // One call takes a row from each index of the axes [first, last), and loops cover those before.
  const auto differs = [&](size_t axis) { return planned.shape[axis] != from.type.shape[axis]; };
  size_t last = common.size() - 1;
  while (last > 0 && !differs(last)) --last;
  size_t first = last > 0 ? last - 1 : 0;
  while (first > 0 && !differs(first)) --first;
  const int64_t width = ByteSize(planned.dtype);
  const auto row_bytes = [&](const Shape& shape) {
    return ElementCount(std::span(shape).subspan(last)) * width;
  };
  const int64_t rows = ElementCount(std::span(common).subspan(first, last - first));
  const Shape to_strides = RowMajorStrides(planned.shape);
  const Shape from_strides = RowMajorStrides(from.type.shape);
  for (int64_t plane = 0; plane < ElementCount(std::span(common).first(first)); ++plane) {
    std::byte* target = to;
    const std::byte* source = from.data.get();
    int64_t rest = plane;
    for (size_t axis = first; axis-- > 0; rest /= common[axis]) {
      target += rest % common[axis] * to_strides[axis] * width;
      source += rest % common[axis] * from_strides[axis] * width;
    }
    KILN_RETURN_IF_CUDA_ERROR(
        rows == 1
            ? cudaMemcpyAsync(target, source, row_bytes(common), cudaMemcpyDeviceToDevice, stream)
            : cudaMemcpy2DAsync(target, row_bytes(planned.shape), source,
                                row_bytes(from.type.shape), row_bytes(common), rows,
                                cudaMemcpyDeviceToDevice, stream));
  }
  return absl::OkStatus();
}

absl::Status CopyOutCorner(std::byte* to, const Shape& shape, const std::byte* from,
                           const TensorType& whole, cudaStream_t stream) {
  const Corner corner(whole, shape);
  for (int64_t i = 0; i < corner.stretch_count(); i += corner.stretches_per_plane()) {
    const Transfer first = corner.Stretch(i, from, to);
    KILN_RETURN_IF_CUDA_ERROR(
        corner.stretches_per_plane() == 1
            ? cudaMemcpyAsync(first.to, first.from, first.bytes, cudaMemcpyDeviceToDevice, stream)
            : cudaMemcpy2DAsync(first.to, first.bytes, first.from,
                                corner.Stretch(i + 1, from, to).from - first.from, first.bytes,
                                corner.stretches_per_plane(), cudaMemcpyDeviceToDevice, stream));
  }
  return absl::OkStatus();
}

}  // namespace kiln::cuda
