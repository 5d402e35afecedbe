#include "server/scheduler/batch.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/resized.h"

namespace kiln {

namespace {

// What a run of its own costs a small model, in bytes that a GPU could copy meanwhile.
constexpr int64_t kBytesCopiedPerRun = int64_t{16} << 20;

const DeviceTensor* InputOnDevice(const Request& request, size_t input) {
  if (input >= request.on_device.size()) return nullptr;
  const std::optional<DeviceTensor>& tensor = request.on_device[input];
  return tensor ? &*tensor : nullptr;
}

bool IsState(const Signature& signature, size_t input) {
  return std::ranges::count(signature.state_inputs, static_cast<int>(input)) != 0;
}

// Alone, a request works on large device tensors where they lie. If a batch copies them in and out,
// that must take less time than reading the weights once more.
bool IsWorthCopying(const Signature& signature, int64_t bytes) {
  return 4 * bytes <= signature.weight_bytes + kBytesCopiedPerRun;
}

// With `state`, of the session's own tensors. Otherwise of the rest.
int64_t BytesOnDevice(const Request& request, bool state) {
  int64_t bytes = 0;
  for (size_t i = 0; i < request.on_device.size(); ++i) {
    const DeviceTensor* tensor = InputOnDevice(request, i);
    if (tensor != nullptr && IsState(request.graph->program->signature(), i) == state)
      bytes += ByteSize(tensor->type);
  }
  return bytes;
}

Shape ShapeForMember(const BatchPlan& plan, std::span<const Shape> shapes, size_t output,
                     const BatchMember& member) {
  const auto& bucket = plan.stage.bucket;
  return bucket ? bucket->OutputShape(output, member.placement->instance) : shapes[output];
}

std::optional<DeviceRows> JoinDeviceRows(const BatchPlan& plan, std::span<const Shape> shapes,
                                         std::span<const Request* const> requests,
                                         std::span<const BatchMember* const> members) {
  const Request& first = *requests[0];
  const size_t states = first.graph->program->signature().state_inputs.size();
  if (first.on_device.empty() && states == 0) return std::nullopt;
  DeviceRows rows{plan.requests};
  rows.inputs.resize(first.on_device.size());
  for (size_t i = 0; i < rows.inputs.size(); ++i) {
    if (InputOnDevice(first, i) == nullptr) continue;
    rows.inputs[i].reserve(requests.size());
    for (const Request* request : requests) rows.inputs[i].push_back(*InputOnDevice(*request, i));
  }
  for (size_t place = 0; place < members.size(); ++place) {
    DeviceRows::Member& member = rows.members.emplace_back();
    member.donates = requests[place]->donates;
    if (place > 0 && !plan.stage.bucket) {
      member.state_shapes = rows.members[0].state_shapes;
      continue;
    }
    std::vector<Shape> own;
    for (size_t i = shapes.size() - states; i < shapes.size(); ++i) {
      own.push_back(ShapeForMember(plan, shapes, i, *members[place]));
    }
    member.state_shapes = std::make_shared<const std::vector<Shape>>(std::move(own));
  }
  return rows;
}

}  // namespace

bool MayBatch(const Request& request) {
  const Signature& signature = request.graph->program->signature();
  // Another batch size may round differently.
  return !request.options.deterministic && !request.tune && !request.own_plan &&
         !request.keeps_outputs && request.inputs.size() == signature.inputs.size() &&
         IsWorthCopying(signature, BytesOnDevice(request, /*state=*/false));
}

absl::Status CheckStateIsWorthCopying(const Request& request, int64_t uncopied_bytes) {
  const int64_t bytes = BytesOnDevice(request, /*state=*/true) - uncopied_bytes;
  if (IsWorthCopying(request.graph->program->signature(), bytes)) return absl::OkStatus();
  return absl::FailedPreconditionError("a batch would take too long to copy the state");
}

BatchMember::BatchMember(Engine& engine, const Request& request)
    : stage{.graph = request.graph, .options = request.options} {
  std::string places;
  stage.input_types.reserve(request.inputs.size());
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    const DeviceTensor* const tensor = InputOnDevice(request, i);
    stage.input_types.push_back(tensor != nullptr ? tensor->type : request.inputs[i].type());
    places.push_back(tensor != nullptr ? 'd' : 'h');
  }
  key = stage.Key();
  group_key = stage.KeyOfAllSizes() + places;
  if (stage.SizesVary()) placement = engine.sharing().Find(key);
}

int64_t BatchPlan::MaxRequests(const Stage& stage, int64_t uncopied_state_bytes) {
  const Signature& signature = stage.graph->program->signature();
  const std::vector<TensorSpec>& specs = signature.inputs;
  int64_t rows = 1;
  int64_t bytes = 1;
  int64_t state_bytes = -uncopied_state_bytes;
  for (size_t i = 0; i < specs.size(); ++i) {
    const TensorType& type = stage.bucket ? stage.bucket->inputs[i] : stage.input_types[i];
    if (IsState(signature, i)) {
      state_bytes += std::min(ByteSize(type), kMaxBatchStateBytes);
      continue;
    }
    bytes += std::min(ByteSize(type), kMaxBatchBytes);
    // A request that is a large batch already gains nothing.
    if (type.shape.size() > 1 && !specs[i].axes.empty() && !specs[i].axes[0].expression.empty()) {
      rows = std::max(rows, type.shape[0]);
    }
  }
  return std::max<int64_t>(1, std::min({kMaxBatchRows / rows, (kMaxBatchBytes + 1) / bytes,
                                        kMaxBatchStateBytes / std::max<int64_t>(state_bytes, 1)}));
}

std::pair<std::vector<HostTensor>, MoreRows> JoinHostInputs(
    const Device& device, const BatchPlan& plan, std::span<const Request* const> requests,
    std::span<const BatchMember* const> members) {
  std::vector<HostTensor> first;
  MoreRows more;
  std::vector<bool> on_device;
  for (const auto& tensor : requests[0]->on_device) on_device.push_back(tensor.has_value());
  for (size_t place = 0; place < requests.size(); ++place) {
    // A decoder has dozens of inputs on the device, whose places here are not worth copying.
    const Request& request = *requests[place];
    std::vector<HostTensor> changed;
    std::span<const HostTensor> inputs = request.inputs;
    if (request.graph->program->signature().takes_seed) inputs = changed = InputsWithSeed(request);
    if (const auto& bucket = plan.stage.bucket) {
      inputs = changed =
          bucket->Pad(inputs, on_device, members[place]->placement->instance, device.padding());
    }
    more.resize(inputs.size());
    first.resize(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (i < on_device.size() && on_device[i]) continue;
      HostTensor& rows = place == 0 ? first[i] : more[i].emplace_back();
      rows = inputs[i].shape().empty() ? HostTensor({inputs[i].dtype(), {1}}, inputs[i].storage())
                                       : inputs[i];
    }
  }
  for (size_t i = 0; i < first.size(); ++i) {
    if (InputOnDevice(*requests[0], i) == nullptr) more[i].resize(plan.requests - 1, first[i]);
  }
  return {std::move(first), std::move(more)};
}

Execution JoinRequests(Engine& engine, const BatchPlan& plan, std::span<const Shape> shapes,
                       std::span<const Request* const> requests,
                       std::span<const BatchMember* const> members) {
  auto [first, more] = JoinHostInputs(engine.device(), plan, requests, members);
  Stage stage = plan.stage;
  stage.requests = plan.requests;
  return {engine, std::move(stage), std::move(first), std::move(more),
          JoinDeviceRows(plan, shapes, requests, members)};
}

std::vector<RunResult> TakeShares(RunResult whole, const BatchPlan& plan,
                                  std::span<const Shape> shapes,
                                  std::span<const BatchMember* const> members) {
  std::vector<DeviceTensor> state = std::exchange(whole.state, {});
  const size_t states = state.size() / members.size();
  whole.batch_size = static_cast<int>(members.size());
  std::vector<RunResult> shares(members.size(), whole);
  for (size_t place = 0; place < members.size(); ++place) {
    const std::span own = std::span(state).subspan(place * states, states);
    shares[place].state.assign(std::move_iterator(own.begin()), std::move_iterator(own.end()));
    for (size_t i = 0; i < whole.outputs.size(); ++i) {
      const HostTensor& all = whole.outputs[i];
      const size_t bytes = all.bytes().size() / plan.requests;
      const HostTensor padded({all.dtype(), shapes[i]},
                              {all.bytes().subspan(place * bytes, bytes), all.storage().owner});
      shares[place].outputs[i] =
          Resized(padded, ShapeForMember(plan, shapes, i, *members[place]), {});
    }
  }
  return shares;
}

}  // namespace kiln
