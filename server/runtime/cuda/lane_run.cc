#include "server/runtime/cuda/lane_run.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <new>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/cuda_status.h"
#include "kernels/operand.h"
#include "server/runtime/cuda/corner.h"
#include "server/runtime/cuda/plan_launcher.h"
#include "server/runtime/cuda/uploader.h"

namespace kiln::cuda {
namespace {

// Up to this size, copying a counted output's whole bound is quicker than a second round trip.
constexpr int64_t kMaxSpeculativeBytes = int64_t{512} << 10;
constexpr int64_t kMaxSeparateDownloads = 256;
// An H100 copies this in about the microsecond that a step loses outside a CUDA graph.
constexpr int64_t kBytesCopiedPerLaunch = 1'500'000;
constexpr char kKeeping[] = "a tensor that stays on the device";

bool IsCounted(const plan::Output& output) {
  return std::ranges::any_of(output.count_buffers(), [](int buffer) { return buffer >= 0; });
}

// Whether one of the two is padded.
bool NeedsResizing(const DeviceTensor& tensor, const plan::Operand& input) {
  const Shape planned = TypeOf(input).shape;
  return planned.size() == tensor.type.shape.size() && planned != tensor.type.shape;
}

}  // namespace

absl::StatusOr<LaneRun> LaneRun::Begin(Gpu& gpu, const LoadedPlan& loaded,
                                       const StageInputs& inputs, std::optional<MailRoute> route) {
  if (std::cmp_not_equal(inputs.size(), loaded.plan.inputs_size())) {
    return absl::InternalError(
        absl::StrCat("a plan of ", loaded.plan.inputs_size(), " inputs was given ", inputs.size()));
  }
  KILN_RETURN_IF_ERROR(gpu.Enter());
  LaneRun run(gpu, loaded, inputs);
  if (route) {
    run.route_ = *route;
    if (run.CopiesDeviceInputs()) run.route_.input_bytes = 0;  // It would overwrite them.
    KILN_RETURN_IF_ERROR(run.ChooseTensorsInPlace());
  }
  KILN_RETURN_IF_ERROR(run.TakeLane());
  if (!std::exchange(run.lane_->status_is_clear, false)) {
    KILN_RETURN_IF_CUDA_ERROR(
        cudaMemsetAsync(run.context_.status, 0, sizeof(Status), run.context_.stream));
  }
  KILN_RETURN_IF_ERROR(route ? run.FindShares() : run.MakeUpShares());
  KILN_RETURN_IF_ERROR(run.SendInputs());
  return run;
}

absl::Status LaneRun::TakeLane() {
  KILN_ASSIGN_OR_RETURN(lane_, gpu_.lanes.Acquire(loaded_.memory_bytes()));
  context_ = loaded_.ContextOn(*lane_, lane_->memory.get());
  return absl::OkStatus();
}

int LaneRun::InputUpdatedBy(int output) const {
  const plan::Plan& plan = loaded_.plan;
  if (std::ssize(inputs_.state_inputs) != plan.state_outputs()) return -1;
  const int input = inputs_.state_inputs[output - FirstStateOutput()];
  const bool shares =
      input >= 0 && plan.inputs(input).buffer() == plan.outputs(output).tensor().buffer();
  return shares ? input : -1;
}

bool LaneRun::CopiesDeviceInputs() const {
  for (int i = 0; i < loaded_.plan.inputs_size(); ++i) {
    const bool is_on_device = inputs_.OnDevice(i) != nullptr || !inputs_.DeviceRowsOf(i).empty();
    if (is_on_device && !BufferOf(loaded_.plan.inputs(i)).has_table()) return true;
  }
  return false;
}

// State that is not donated, or not of the planned shape, is updated in a copy.
absl::Status LaneRun::FindShares() {
  const plan::Plan& plan = loaded_.plan;
  const DeviceRows* const batch = inputs_.device_rows;
  const size_t members = batch != nullptr ? batch->members.size() : 1;
  shares_.resize(plan.tables() * plan.shares());
  state_is_in_place_ = plan.tables() > 0 && plan.tables() == plan.state_outputs();
  for (int i = 0; i < plan.inputs_size(); ++i) {
    if (!BufferOf(plan.inputs(i)).has_table()) continue;
    const TensorType whole = TypeOf(plan.inputs(i));
    const TensorType type = batch != nullptr ? batch->ShareOf(whole) : whole;
    const std::span shares = SharesOf(plan.inputs(i));
    for (size_t place = 0; place < members; ++place) {
      const DeviceTensor* tensor =
          batch != nullptr ? &inputs_.DeviceRowsOf(i)[place] : inputs_.OnDevice(i);
      if (tensor == nullptr) return absl::InternalError("a session's state is not on the device");
      const bool fits = tensor->type == type;
      shares[place] = tensor->data;
      if (fits && (batch != nullptr ? batch->members[place].donates : inputs_.donates)) continue;
      KILN_ASSIGN_OR_RETURN(const DeviceBytes copy, gpu_.memory.Allocate(ByteSize(type), kKeeping));
      shares[place] = copy;
      state_is_in_place_ = false;
      KILN_RETURN_IF_ERROR(
          CopyCorner(copy.get(), type, tensor->data.get(), tensor->type.shape, context_.stream));
    }
    std::ranges::fill(shares.subspan(members), shares[0]);
  }
  return absl::OkStatus();
}

// A plan that is only timed leaves the sessions' state alone. The tables take turns in two regions
// of zeros, so that a layer's keys and values lie apart.
absl::Status LaneRun::MakeUpShares() {
  const plan::Plan& plan = loaded_.plan;
  if (plan.tables() == 0) return absl::OkStatus();
  int64_t bytes = 0;
  for (const plan::Buffer& buffer : plan.buffers()) {
    if (buffer.has_table()) bytes = std::max(bytes, RoundUp(buffer.bytes(), kBufferAlignment));
  }
  KILN_ASSIGN_OR_RETURN(const DeviceBytes zeros, gpu_.memory.Allocate(2 * bytes, "tuning"));
  shares_.resize(plan.tables() * plan.shares());
  for (const plan::Buffer& buffer : plan.buffers()) {
    for (int64_t place = 0; buffer.has_table() && place < plan.shares(); ++place) {
      const int64_t offset = buffer.table() % 2 * bytes + place * buffer.bytes() / plan.shares();
      shares_[buffer.table() * plan.shares() + place] = {zeros, zeros.get() + offset};
    }
  }
  return KILN_CUDA_STATUS(cudaMemsetAsync(zeros.get(), 0, 2 * bytes, context_.stream));
}

std::span<LaneRun::Share> LaneRun::SharesOf(const plan::Operand& operand) {
  const int64_t count = loaded_.plan.shares();
  return std::span(shares_).subspan(BufferOf(operand).table() * count, count);
}

// A CUDA graph has its addresses built in, so it needs the tensors copied to and from the arena.
// Where that would take longer than launching the steps one by one, they stay where they are.
absl::Status LaneRun::ChooseTensorsInPlace() {
  if (!inputs_.has_device_tensors() && !inputs_.keeps_outputs) return absl::OkStatus();
  const plan::Plan& plan = loaded_.plan;
  std::map<int, const std::byte*> places;  // By buffer. Null for an output.
  const auto consider = [&](const plan::Operand& operand, const std::byte* place) {
    const plan::Buffer& buffer = BufferOf(operand);
    if (buffer.bytes() > kStagingBytes && !buffer.has_table()) places[operand.buffer()] = place;
  };
  for (int i = 0; i < plan.inputs_size(); ++i) {
    const DeviceTensor* tensor = inputs_.OnDevice(i);
    if (tensor != nullptr && !NeedsResizing(*tensor, plan.inputs(i))) {
      consider(plan.inputs(i), tensor->data.get());
    }
  }
  for (const plan::Output& output : plan.outputs()) {
    if (inputs_.keeps_outputs && !IsCounted(output)) consider(output.tensor(), nullptr);
  }
  // The plan writes to such an input, and such an output needs memory of its own.
  for (int i = FirstStateOutput(); i < plan.outputs_size(); ++i) {
    if (!inputs_.donates || InputUpdatedBy(i) < 0) places.erase(plan.outputs(i).tensor().buffer());
  }
  int64_t bytes = 0;
  for (const auto& [buffer, place] : places) bytes += plan.buffers(buffer).bytes();
  if (loaded_.control.has_decisions() ||
      bytes < kBytesCopiedPerLaunch * loaded_.control.launches()) {
    return absl::OkStatus();
  }
  for (auto [buffer, place] : places) {
    if (place == nullptr) {
      KILN_ASSIGN_OR_RETURN(kept_[buffer],
                            gpu_.memory.Allocate(plan.buffers(buffer).bytes(), kKeeping));
      place = kept_[buffer].get();
    }
    moved_.push_back({buffer, const_cast<std::byte*>(place)});
  }
  return absl::OkStatus();
}

absl::Status LaneRun::Copy(std::byte* to, const std::byte* from, int64_t bytes) const {
  if (bytes == 0 || to == from) return absl::OkStatus();
  return KILN_CUDA_STATUS(
      cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, context_.stream));
}

absl::Status LaneRun::SendDeviceRows(const plan::Operand& input,
                                     std::span<const DeviceTensor> tensors) const {
  const TensorType share = inputs_.device_rows->ShareOf(TypeOf(input));
  std::byte* to = loaded_.Address(input, context_);
  for (int64_t place = 0; place < inputs_.device_rows->requests; ++place) {
    const DeviceTensor& tensor = tensors[place < std::ssize(tensors) ? place : 0];
    // A scalar has a share of one element.
    const Shape& shape = tensor.type.shape.empty() ? share.shape : tensor.type.shape;
    KILN_RETURN_IF_ERROR(CopyCorner(to, share, tensor.data.get(), shape, context_.stream));
    to += ByteSize(share);
  }
  return absl::OkStatus();
}

absl::Status LaneRun::SendInputs() {
  Uploader uploader(gpu_, *lane_, route_);
  std::vector<const std::byte*> tables;
  for (const Share& share : shares_) tables.push_back(share.get());
  const std::span table_bytes = std::as_bytes(std::span(tables));
  KILN_RETURN_IF_ERROR(uploader.Send({lane_->memory.get() + loaded_.plan.tables_offset(),
                                      table_bytes.data(), std::ssize(table_bytes)}));
  for (int i = 0; i < loaded_.plan.inputs_size(); ++i) {
    const plan::Operand& input = loaded_.plan.inputs(i);
    if (BufferOf(input).has_table()) continue;
    if (!inputs_.DeviceRowsOf(i).empty()) {
      KILN_RETURN_IF_ERROR(SendDeviceRows(input, inputs_.DeviceRowsOf(i)));
      continue;
    }
    if (const DeviceTensor* tensor = inputs_.OnDevice(i);
        tensor != nullptr && NeedsResizing(*tensor, input)) {
      KILN_RETURN_IF_ERROR(CopyCorner(loaded_.Address(input, context_), TypeOf(input),
                                      tensor->data.get(), tensor->type.shape, context_.stream));
      continue;
    }
    if (const TensorType given = inputs_.TypeOf(i); ByteSize(given) != ByteSize(TypeOf(input))) {
      return absl::InternalError(absl::StrCat("input ", i, " is ", ToString(given),
                                              " but was planned as ", ToString(TypeOf(input))));
    }
    std::byte* to = loaded_.Address(input, context_, moved_);
    if (const DeviceTensor* tensor = inputs_.OnDevice(i)) {
      KILN_RETURN_IF_ERROR(Copy(to, tensor->data.get(), ByteSize(tensor->type)));
      continue;
    }
    const auto send = [&](const HostTensor& rows) {
      const std::span<const std::byte> bytes = rows.bytes();
      return uploader.Send({std::exchange(to, to + bytes.size()), bytes.data(), std::ssize(bytes),
                            rows.dtype() == DType::kBool});
    };
    KILN_RETURN_IF_ERROR(send(inputs_.tensors[i]));
    for (const HostTensor& rows : inputs_.MoreRowsOf(i)) KILN_RETURN_IF_ERROR(send(rows));
  }
  return uploader.Finish();
}

absl::Status LaneRun::Enqueue() const {
  KILN_RETURN_IF_ERROR(lane_->mailbox.EnqueueCollection(route_, context_));
  // Kernels read the tables before they wait.
  const bool overlaps = collects_inputs() && shares_.empty();
  LaunchContext context = overlaps ? context_ : context_.WithoutOverlap();
  KILN_RETURN_IF_ERROR(EnqueuePlan(loaded_, context, moved_));
  return lane_->mailbox.EnqueueDelivery(route_, context);
}

absl::Status LaneRun::RunToEnd(absl::FunctionRef<absl::Status()> launch,
                               absl::FunctionRef<absl::Status()> on_pause) {
  while (true) {
    lane_->status_is_clear = lane_->has_finished = false;
    lane_->mailbox.ExpectDelivery();
    KILN_RETURN_IF_ERROR(gpu_.timing.Shared([&] {
      std::unique_lock turn(gpu_.conditional_graph, std::defer_lock);
      if (loaded_.control.has_decisions()) turn.lock();
      KILN_RETURN_IF_ERROR(launch());
      KILN_RETURN_IF_ERROR(StartFetch());
      ++gpu_.waits;
      return AwaitResults();
    }));
    const Status status = *reinterpret_cast<const Status*>(fetched_);
    lane_->status_is_clear = status.site == 0;
    if (!IsPaused(status)) return loaded_.ErrorFrom(status);
    KILN_RETURN_IF_ERROR(on_pause());
  }
}

absl::Status LaneRun::Yield() {
  if (!inputs_.checkpoint) return absl::OkStatus();
  const int64_t bytes = loaded_.state_bytes();
  if (aside_ == nullptr) aside_ = gpu_.memory.Allocate(bytes, "a paused request").value_or(nullptr);
  if (aside_ == nullptr)
    return inputs_.checkpoint();  // With no room, others must do without this lane.
  const auto copy = [&](std::byte* to, const std::byte* from) {
    KILN_RETURN_IF_ERROR(Copy(to, from, bytes));
    return KILN_CUDA_STATUS(cudaStreamSynchronize(context_.stream));
  };
  KILN_RETURN_IF_ERROR(copy(aside_.get(), lane_->memory.get()));
  const std::vector<std::byte> inbox(lane_->mailbox.inbox(),
                                     lane_->mailbox.inbox() + route_.input_bytes);
  lane_.reset();
  KILN_RETURN_IF_ERROR(inputs_.checkpoint());
  KILN_RETURN_IF_ERROR(TakeLane());
  lane_->status_is_clear = false;
  std::ranges::copy(inbox, lane_->mailbox.inbox());
  return copy(lane_->memory.get(), aside_.get());
}

absl::Status LaneRun::AwaitResults() {
  if (route_.result_bytes == 0) return KILN_CUDA_STATUS(cudaStreamSynchronize(context_.stream));
  KILN_RETURN_IF_ERROR(lane_->mailbox.AwaitDelivery(context_.stream));
  lane_->has_finished = true;
  return absl::OkStatus();
}

// The staging memory is free again: in stream order, the inputs have left it.
absl::Status LaneRun::StartFetch() {
  auto* const arena = static_cast<const std::byte*>(context_.status);
  std::byte* const staging = lane_->staging.get();
  fetched_bytes_ = std::clamp<int64_t>(loaded_.plan.fetch_bytes(), sizeof(Status), kStagingBytes);
  fetched_ = route_.result_bytes > 0 ? lane_->mailbox.outbox() : staging;
  if (route_.result_bytes == 0) {
    KILN_RETURN_IF_CUDA_ERROR(
        cudaMemcpyAsync(staging, arena, fetched_bytes_, cudaMemcpyDeviceToHost, context_.stream));
  }

  int64_t used = RoundUp(fetched_bytes_, kBufferAlignment);
  staged_.clear();
  if (inputs_.keeps_outputs) return absl::OkStatus();
  for (int index = 0; index < FirstStateOutput(); ++index) {
    const plan::Output& output = loaded_.plan.outputs(index);
    const std::byte* const address = loaded_.Address(output.tensor(), context_);
    const int64_t bytes = ByteSize(TypeOf(output.tensor()));
    const int64_t most = IsCounted(output) ? kMaxSpeculativeBytes : kStagingBytes;
    if (bytes == 0) {
      staged_.push_back(staging);
    } else if (address >= arena && address + bytes <= arena + fetched_bytes_) {
      staged_.push_back(fetched_ + (address - arena));
    } else if (bytes <= std::min(most, kStagingBytes - used)) {
      KILN_RETURN_IF_CUDA_ERROR(
          cudaMemcpyAsync(staging + used, address, bytes, cudaMemcpyDeviceToHost, context_.stream));
      staged_.push_back(staging + used);
      used += RoundUp(bytes, kBufferAlignment);
    } else {
      staged_.push_back(nullptr);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Shape> LaneRun::RealShape(const plan::Output& output) const {
  Shape shape = TypeOf(output.tensor()).shape;
  for (int axis = 0; axis < output.count_buffers_size(); ++axis) {
    if (output.count_buffers(axis) < 0) continue;
    const plan::Buffer& buffer = loaded_.plan.buffers(output.count_buffers(axis));
    int64_t count = 0;
    if (!buffer.has_arena_offset() || buffer.arena_offset() + 8 > fetched_bytes_) {
      return absl::InternalError("an output's count lies outside the plan's fetched bytes");
    }
    std::memcpy(&count, fetched_ + buffer.arena_offset(), sizeof count);
    if (count < 0 || count > shape[axis]) {
      return absl::InternalError(
          absl::StrCat("an output's count is ", count, " but its bound is ", shape[axis]));
    }
    shape[axis] = count;
  }
  return shape;
}

absl::StatusOr<HostTensor> LaneRun::TakeOutput(int index, std::vector<Transfer>& downloads) {
  const plan::Output& output = loaded_.plan.outputs(index);
  const TensorType bounds = TypeOf(output.tensor());
  KILN_ASSIGN_OR_RETURN(const Shape shape, RealShape(output));
  const Corner corner(bounds, shape);
  const std::byte* const on_device = loaded_.Address(output.tensor(), context_);
  if (staged_[index] == nullptr && corner.stretch_count() > kMaxSeparateDownloads) {
    HostTensor whole = HostTensor::Uninitialized(bounds);
    const Transfer all = {whole.mutable_bytes().data(), on_device, ByteSize(bounds)};
    KILN_RETURN_IF_ERROR(gpu_.copies.Download({&all, 1}));
    return LeadingCorner(whole, shape);
  }
  HostTensor tensor = staged_[index] == nullptr ? gpu_.pinned.NewTensor({bounds.dtype, shape})
                                                : HostTensor::Uninitialized({bounds.dtype, shape});
  if (corner.stretch_count() == 1 && gpu_.pinned.Holds(tensor.bytes().data())) {
    KILN_RETURN_IF_CUDA_ERROR(cudaMemcpyAsync(tensor.mutable_bytes().data(), on_device,
                                              tensor.bytes().size(), cudaMemcpyDeviceToHost,
                                              context_.stream));
    KILN_RETURN_IF_CUDA_ERROR(cudaStreamSynchronize(context_.stream));
    return tensor;
  }
  for (int64_t i = 0; i < corner.stretch_count(); ++i) {
    if (staged_[index] == nullptr) {
      downloads.push_back(corner.Stretch(i, on_device, tensor.mutable_bytes().data()));
    } else {
      const Transfer stretch = corner.Stretch(i, staged_[index], tensor.mutable_bytes().data());
      std::memcpy(stretch.to, stretch.from, stretch.bytes);
    }
  }
  return tensor;
}

// The leading corner of `operand`. The copy may still be on its way, in stream order.
absl::StatusOr<DeviceTensor> LaneRun::Keep(const plan::Operand& operand, const Shape& shape) {
  const TensorType bounds = TypeOf(operand);
  const bool whole = shape == bounds.shape;
  if (whole && kept_.contains(operand.buffer())) {
    return DeviceTensor{bounds, kept_[operand.buffer()]};
  }
  const TensorType type = {bounds.dtype, shape};
  KILN_ASSIGN_OR_RETURN(const DeviceBytes memory,
                        AllocateKept(ByteSize(type), whole ? operand.buffer() : -1));
  KILN_RETURN_IF_ERROR(CopyCorner(memory.get(), type, loaded_.Address(operand, context_, moved_),
                                  bounds.shape, context_.stream));
  return DeviceTensor{type, memory};
}

absl::StatusOr<DeviceBytes> LaneRun::AllocateKept(int64_t bytes, int buffer) {
  KILN_ASSIGN_OR_RETURN(const DeviceBytes memory, gpu_.memory.Allocate(bytes, kKeeping));
  // Even one that serves no other result is held until its copy has ended.
  kept_[buffer >= 0 ? buffer : -1 - static_cast<int>(kept_.size())] = memory;
  lane_->has_finished = false;
  return memory;
}

// What has not been updated where it lies is copied into one allocation: a decoder has dozens of
// caches, and each allocation takes as long as a small run.
absl::Status LaneRun::KeepState(size_t request, std::span<const TensorType> bounds,
                                std::vector<DeviceTensor>& state) {
  struct Copy {
    size_t place;
    const std::byte* from;
    int64_t offset;
  };
  const DeviceRows* const batch = inputs_.device_rows;
  std::vector<Copy> copies;
  int64_t bytes = 0;
  for (size_t i = 0; i < bounds.size(); ++i) {
    const int index = FirstStateOutput() + static_cast<int>(i);
    const plan::Output& output = loaded_.plan.outputs(index);
    DeviceTensor& tensor = state.emplace_back(DeviceTensor{{bounds[i].dtype}});
    if (batch != nullptr) {
      tensor.type.shape = (*batch->members[request].state_shapes)[i];
    } else {
      KILN_ASSIGN_OR_RETURN(tensor.type.shape, RealShape(output));
    }
    const std::byte* from = nullptr;
    if (BufferOf(output.tensor()).has_table()) {
      const Share& share = SharesOf(output.tensor())[request];
      from = share.get();
      if (tensor.type.shape == bounds[i].shape) tensor.data = share;
    } else {
      from = loaded_.Address(output.tensor(), context_, moved_) + request * ByteSize(bounds[i]);
      const int input = InputUpdatedBy(index);
      const DeviceTensor* donated = input < 0 ? nullptr : inputs_.OnDevice(input);
      if (donated != nullptr && donated->data.get() == from) tensor.data = donated->data;
    }
    if (tensor.data != nullptr) continue;
    copies.push_back({i, from, bytes});
    bytes += RoundUp(ByteSize(tensor.type), kBufferAlignment);
  }
  if (copies.empty()) return absl::OkStatus();
  KILN_ASSIGN_OR_RETURN(const DeviceBytes memory, AllocateKept(bytes));
  for (const Copy& copy : copies) {
    DeviceTensor& tensor = std::span(state).last(bounds.size())[copy.place];
    tensor.data = {memory, memory.get() + copy.offset};
    // In a batch, a scalar has a share of one element.
    const TensorType& whole = tensor.type.shape.empty() ? tensor.type : bounds[copy.place];
    KILN_RETURN_IF_ERROR(CopyCorner(memory.get() + copy.offset, tensor.type, copy.from, whole.shape,
                                    context_.stream));
  }
  return absl::OkStatus();
}

absl::Status LaneRun::KeepAllState(std::vector<DeviceTensor>& state) {
  const DeviceRows* const batch = inputs_.device_rows;
  std::vector<TensorType> bounds;  // Of one request's.
  for (int index = FirstStateOutput(); index < loaded_.plan.outputs_size(); ++index) {
    TensorType whole = TypeOf(loaded_.plan.outputs(index).tensor());
    bounds.push_back(batch != nullptr ? batch->ShareOf(std::move(whole)) : std::move(whole));
  }
  for (size_t request = 0; request < (batch != nullptr ? batch->members.size() : 1); ++request) {
    KILN_RETURN_IF_ERROR(KeepState(request, bounds, state));
  }
  return absl::OkStatus();
}

absl::StatusOr<StageOutputs> LaneRun::TakeOutputs() try {
  StageOutputs outputs;
  for (const plan::Operand& operand : loaded_.plan.carried()) {
    KILN_ASSIGN_OR_RETURN(outputs.carried.emplace_back(), Keep(operand, TypeOf(operand).shape));
  }
  outputs.state_is_in_place = state_is_in_place_;
  if (!state_is_in_place_) KILN_RETURN_IF_ERROR(KeepAllState(outputs.state));
  std::vector<Transfer> downloads;
  for (int index = 0; index < FirstStateOutput(); ++index) {
    if (inputs_.keeps_outputs) {
      const plan::Output& output = loaded_.plan.outputs(index);
      KILN_ASSIGN_OR_RETURN(const Shape shape, RealShape(output));
      KILN_ASSIGN_OR_RETURN(outputs.kept.emplace_back(), Keep(output.tensor(), shape));
    } else {
      KILN_ASSIGN_OR_RETURN(outputs.tensors.emplace_back(), TakeOutput(index, downloads));
    }
  }
  if (!kept_.empty()) KILN_RETURN_IF_CUDA_ERROR(cudaStreamSynchronize(context_.stream));
  KILN_RETURN_IF_ERROR(gpu_.copies.Download(downloads));
  return outputs;
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError("the host has no memory for this request's outputs");
}

}  // namespace kiln::cuda
