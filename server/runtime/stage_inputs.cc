#include "server/runtime/stage_inputs.h"

#include <algorithm>

namespace kiln {
namespace {

HostTensor AsPlanned(const DeviceTensor& tensor, const Shape& planned) {
  if (planned.size() != tensor.type.shape.size()) return tensor.AsHostTensor();
  return Resized(tensor.AsHostTensor(), planned, kConspicuousPadding);
}

HostTensor JoinRows(const TensorType& type, std::span<const HostTensor> parts) {
  HostTensor joined = HostTensor::Uninitialized(type);
  std::byte* end = joined.mutable_bytes().data();
  for (const HostTensor& rows : parts) end = std::ranges::copy(rows.bytes(), end).out;
  return joined;
}

}  // namespace

std::vector<HostTensor> StageInputs::Joined(std::span<const TensorType> planned) const {
  std::vector<HostTensor> joined(tensors.begin(), tensors.end());
  joined.resize(size());
  for (size_t input = 0; input < joined.size(); ++input) {
    std::vector<HostTensor> parts;
    if (const DeviceTensor* tensor = OnDevice(input)) {
      joined[input] =
          AsPlanned(*tensor, input < planned.size() ? planned[input].shape : tensor->type.shape);
    } else if (!DeviceRowsOf(input).empty()) {
      const Shape share = device_rows->ShareOf(planned[input]).shape;
      for (const DeviceTensor& rows : DeviceRowsOf(input)) parts.push_back(AsPlanned(rows, share));
      parts.resize(device_rows->requests, HostTensor(parts[0]));
      joined[input] = JoinRows(planned[input], parts);
    } else if (!MoreRowsOf(input).empty()) {
      parts.push_back(tensors[input]);
      parts.insert(parts.end(), MoreRowsOf(input).begin(), MoreRowsOf(input).end());
      joined[input] = JoinRows(TypeOf(input), parts);
    }
  }
  return joined;
}

std::vector<DeviceTensor> StateOnHost(const StageInputs& inputs,
                                      std::span<const HostTensor> outputs) {
  std::vector<DeviceTensor> state;
  if (inputs.device_rows == nullptr) {
    for (const HostTensor& output : outputs) state.push_back(DeviceTensor::OnHost(output));
    return state;
  }
  const DeviceRows& batch = *inputs.device_rows;
  for (size_t place = 0; place < batch.members.size(); ++place) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Shape& shape = (*batch.members[place].state_shapes)[i];
      TensorType type = batch.ShareOf(outputs[i].type());
      if (shape.empty()) type.shape.clear();
      const size_t bytes = ByteSize(type);
      // A copy, or one idle session would hold the whole batch's memory.
      const HostTensor share =
          HostTensor::FromValues(type, outputs[i].bytes().subspan(place * bytes, bytes));
      state.push_back(DeviceTensor::OnHost(Resized(share, shape, {})));
    }
  }
  return state;
}

}  // namespace kiln
