#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "core/host_tensor.h"
#include "core/resized.h"
#include "server/runtime/device_tensor.h"

namespace kiln {

// For each input of a batch, the tensors that go on from it along its first axis. They stay apart,
// so that a GPU can take each from where it lies. Empty for a request that runs alone.
using MoreRows = std::vector<std::vector<HostTensor>>;

// What a batch has on the device. Each request has an equal share of a tensor's first axis.
struct DeviceRows {
  // One request's share of `joined`.
  TensorType ShareOf(TensorType joined) const {
    joined.shape[0] /= requests;
    return joined;
  }

  struct Member {
    std::shared_ptr<const std::vector<Shape>> state_shapes;  // Of its outputs.
    bool donates = false;
  };

  int64_t requests = 1;
  std::vector<Member> members;  // The first requests. The others repeat the very first.
  // For each input, every member's tensor. Empty for an input that comes from the host.
  std::vector<std::vector<DeviceTensor>> inputs;
};

// NaN as a float and -1 as an index, so that a result that depended on padding would show it.
inline constexpr std::byte kConspicuousPadding{0xff};

// A tensor on the device may be longer or shorter on any axis than the plan's input, since one of
// the two may be padded. The plan gets the leading corner that they have in common.
struct StageInputs {
  std::span<const HostTensor> tensors;
  std::span<const DeviceTensor> carried;  // What earlier stages left. They come after the tensors.
  std::span<const std::vector<HostTensor>> more_rows;
  // May be empty. A device calls it every few milliseconds of a loop, and an error ends the run.
  std::function<absl::Status()> checkpoint;
  // Empty, or for each of the first tensors the one on the device that stands in for it, if any.
  std::span<const std::optional<DeviceTensor>> on_device;
  bool keeps_outputs = false;  // They stay on the device.
  // As Signature::state_inputs, for the last stage. Those outputs always stay on the device.
  std::span<const int> state_inputs;
  // The run may overwrite those inputs. If it fails with OutOfDeviceMemory(), it has not.
  bool donates = false;
  const DeviceRows* device_rows = nullptr;  // Only for a batch, in place of `on_device`.

  size_t size() const { return tensors.size() + carried.size(); }
  bool has_device_tensors() const { return !carried.empty() || !on_device.empty() || device_rows; }
  bool has_donations() const {
    if (device_rows == nullptr) return donates;
    return std::ranges::any_of(device_rows->members, &DeviceRows::Member::donates);
  }

  // Null for an input that comes from the host.
  const DeviceTensor* OnDevice(size_t input) const {
    if (input >= tensors.size()) return &carried[input - tensors.size()];
    if (input >= on_device.size()) return nullptr;
    const std::optional<DeviceTensor>& tensor = on_device[input];
    return tensor ? &*tensor : nullptr;
  }

  std::span<const HostTensor> MoreRowsOf(size_t input) const {
    return input < more_rows.size() ? more_rows[input] : std::span<const HostTensor>();
  }

  std::span<const DeviceTensor> DeviceRowsOf(size_t input) const {
    if (device_rows == nullptr || input >= device_rows->inputs.size()) return {};
    return device_rows->inputs[input];
  }

  // With all its rows on the host.
  TensorType TypeOf(size_t input) const {
    if (const DeviceTensor* tensor = OnDevice(input)) return tensor->type;
    TensorType type = tensors[input].type();
    for (const HostTensor& rows : MoreRowsOf(input)) type.shape[0] += rows.shape()[0];
    return type;
  }

  // Every input, with all its rows, for a device whose memory is the host's. A batch with device
  // tensors needs the `planned` types.
  std::vector<HostTensor> Joined(std::span<const TensorType> planned = {}) const;
};

// StageOutputs::state from a run's state outputs, for a device whose memory is the host's.
std::vector<DeviceTensor> StateOnHost(const StageInputs& inputs,
                                      std::span<const HostTensor> outputs);

}  // namespace kiln
