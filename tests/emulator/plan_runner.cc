#include "tests/emulator/plan_runner.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "core/status.h"
#include "kernels/device/abi.h"
#include "lowering/ir/serialize.h"
#include "lowering/plan/target.h"
#include "tests/emulator/kernel_cache.h"
#include "tests/emulator/library_steps.h"
#include "tests/emulator/operands.h"
#include "tests/emulator/parameter.h"

namespace kiln::emulator {
namespace {

using OperandList = google::protobuf::RepeatedPtrField<plan::Operand>;

constexpr int kBufferAlignment = 256;
constexpr size_t kMaxParameterBytes = 32764;

absl::Status CheckBuffers(const plan::Plan& plan, std::span<const GuardedMemory> weights) {
  for (int i = 0; i < plan.buffers_size(); ++i) {
    const plan::Buffer& buffer = plan.buffers(i);
    const int64_t start = buffer.arena_offset();
    const bool placed = buffer.has_weight()
                            ? buffer.bytes() <= std::ssize(weights[buffer.weight()].bytes())
                            : start >= int64_t{sizeof(Status)} && start % kBufferAlignment == 0 &&
                                  start + RoundUp(buffer.bytes(), 16) <= plan.arena_bytes();
    if (!placed && buffer.bytes() > 0) {
      return absl::InternalError(absl::StrCat("buffer ", i, " is misplaced"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

// One run, with its arena.
class PlanRunner::Execution {
 public:
  Execution(const PlanRunner& runner, Schedule schedule, int variant,
            const std::function<absl::Status()>& checkpoint)
      : runner_(runner),
        plan_(runner.plan_),
        schedule_(schedule),
        variant_(variant),
        checkpoint_(checkpoint),
        arena_(plan_.arena_bytes()) {}

  absl::Status WriteInputs(std::span<const HostTensor> inputs);
  absl::Status RunSteps(int first, int count);
  absl::Status CheckInputsKept(std::span<const HostTensor> inputs) const;
  absl::StatusOr<ir::Evaluation> ReadResults() const;

 private:
  absl::Status RunLoop(int index);
  // `action` is `step` or one of its alternatives.
  absl::Status RunStep(const plan::Step& step, const plan::Step& action);
  absl::StatusOr<bool> ReadCondition(const plan::Step& step) const;
  Status ReadStatus() const;
  std::span<std::byte> Bytes(int buffer) const;
  BoundOperand Bind(const plan::Operand& operand) const;
  absl::StatusOr<std::vector<BoundOperand>> BindAll(const OperandList& operands) const;
  absl::Status Launch(const plan::Launch& launch, std::span<const BoundOperand> reads,
                      std::span<const BoundOperand> writes) const;
  absl::Status CheckOnlyWritesChanged(const plan::Step& step);
  absl::StatusOr<HostTensor> ReadOutput(const plan::Output& output) const;

  const PlanRunner& runner_;
  const plan::Plan& plan_;
  const Schedule schedule_;
  const int variant_;
  const std::function<absl::Status()>& checkpoint_;
  GuardedMemory arena_;
  std::vector<std::byte> expected_;  // The arena as the last step left it.
};

std::span<std::byte> PlanRunner::Execution::Bytes(int buffer) const {
  const plan::Buffer& place = plan_.buffers(buffer);
  if (place.has_weight()) return runner_.weights_[place.weight()].bytes();
  return {arena_.bytes().data() + place.arena_offset(), static_cast<size_t>(place.bytes())};
}

BoundOperand PlanRunner::Execution::Bind(const plan::Operand& operand) const {
  return {&operand, Bytes(operand.buffer()).data() + operand.byte_offset()};
}

absl::StatusOr<std::vector<BoundOperand>> PlanRunner::Execution::BindAll(
    const OperandList& operands) const {
  std::vector<BoundOperand> bound;
  for (const plan::Operand& operand : operands) {
    if (Extent(operand) > plan_.buffers(operand.buffer()).bytes()) {
      return absl::InternalError(absl::StrCat("an operand overruns buffer ", operand.buffer()));
    }
    bound.push_back(Bind(operand));
  }
  return bound;
}

absl::Status PlanRunner::Execution::WriteInputs(std::span<const HostTensor> inputs) {
  KILN_ASSIGN_OR_RETURN(const std::vector<BoundOperand> places, BindAll(plan_.inputs()));
  if (!std::ranges::equal(places, inputs, {}, &BoundOperand::type, &HostTensor::type)) {
    return absl::InternalError("the inputs are not those that the plan was made for");
  }
  for (size_t i = 0; i < inputs.size(); ++i) places[i].Write(inputs[i]);
  std::ranges::fill(arena_.bytes().first(sizeof(Status)), std::byte{0});
  expected_.assign(arena_.bytes().begin(), arena_.bytes().end());
  return absl::OkStatus();
}

absl::Status PlanRunner::Execution::Launch(const plan::Launch& launch,
                                           std::span<const BoundOperand> reads,
                                           std::span<const BoundOperand> writes) const {
  std::vector<std::byte*> addresses;
  for (const auto& operands : {reads, writes}) {
    for (const BoundOperand& x : operands) addresses.push_back(x.data);
  }
  KILN_ASSIGN_OR_RETURN(const std::vector<uint64_t> parameter,
                        ParameterOf(launch, arena_.bytes().data(), addresses));
  if (launch.shared_bytes() > Target().shared_bytes_per_block ||
      std::span(parameter).size_bytes() > kMaxParameterBytes) {
    return absl::InternalError("too much shared memory or too many arguments for a GPU");
  }
  const plan::Kernel& kernel = plan_.kernels(launch.kernel());
  const absl::Status status = RunGrid({.entry = runner_.module_.entry(kernel),
                                       .blocks = launch.blocks(),
                                       .threads = launch.threads(),
                                       .dynamic_shared_bytes = launch.shared_bytes(),
                                       .cluster_blocks = std::max(launch.cluster_blocks(), 1),
                                       .static_shared = runner_.module_.StaticShared(),
                                       .parameter = parameter},
                                      schedule_);
  if (status.ok()) return status;
  return absl::InternalError(absl::StrCat(kernel.name(), ": ", status.message()));
}

absl::Status PlanRunner::Execution::CheckOnlyWritesChanged(const plan::Step& step) {
  const std::span<std::byte> arena = arena_.bytes();
  std::ranges::copy(arena.first(sizeof(Status)), expected_.begin());
  for (const plan::Operand& write : step.writes()) {
    const plan::Buffer& buffer = plan_.buffers(write.buffer());
    if (buffer.has_weight()) return absl::InternalError("it writes to a weight");
    std::ranges::copy(Bytes(write.buffer()), expected_.data() + buffer.arena_offset());
  }
  if (!arena_.GuardsIntact()) return absl::InternalError("it wrote outside the arena");
  if (std::memcmp(arena.data(), expected_.data(), arena.size()) == 0) return absl::OkStatus();
  const auto offset = std::ranges::mismatch(arena, expected_).in1 - arena.begin();
  return absl::InternalError(
      absl::StrCat("it wrote to arena offset ", offset, ", outside the buffers that it declares"));
}

absl::Status PlanRunner::Execution::RunStep(const plan::Step& step, const plan::Step& action) {
  KILN_ASSIGN_OR_RETURN(const std::vector<BoundOperand> reads, BindAll(step.reads()));
  KILN_ASSIGN_OR_RETURN(const std::vector<BoundOperand> writes, BindAll(step.writes()));
  // The tuner repeats a step that has alternatives, which must make no difference.
  for (int runs = step.alternatives().empty() ? 1 : 2; runs > 0; --runs) {
    KILN_RETURN_IF_ERROR(action.has_launch() ? Launch(action.launch(), reads, writes)
                                             : RunLibraryStep(action, reads, writes));
  }
  return CheckOnlyWritesChanged(step);
}

Status PlanRunner::Execution::ReadStatus() const {
  Status status{};
  std::memcpy(&status, arena_.bytes().data(), sizeof(status));
  return status;
}

absl::StatusOr<bool> PlanRunner::Execution::ReadCondition(const plan::Step& step) const {
  if (step.has_loop() && step.reads().empty()) return true;
  const bool in_arena = !plan_.buffers(step.reads(0).buffer()).has_weight();
  const auto byte = static_cast<int>(*Bind(step.reads(0)).data);
  if (in_arena && (byte <= 1 || ReadStatus().site != 0)) return byte != 0;
  return absl::InternalError(absl::StrCat(step.summary(), ": no bool in the arena was set for it"));
}

absl::Status PlanRunner::Execution::RunLoop(int index) {
  const plan::Step& step = plan_.steps(index);
  std::byte* const counter = Bind(step.writes(0)).data;
  for (int64_t turn = 0; turn < step.loop().max_turns() && ReadStatus().site == 0; ++turn) {
    KILN_ASSIGN_OR_RETURN(const bool goes_on, ReadCondition(step));
    if (!goes_on) break;
    if (checkpoint_) KILN_RETURN_IF_ERROR(checkpoint_());
    std::memcpy(counter, &turn, sizeof(turn));
    std::memcpy(&expected_[counter - arena_.bytes().data()], &turn, sizeof(turn));
    KILN_RETURN_IF_ERROR(RunSteps(index + 1, step.loop().body_steps()));
  }
  return absl::OkStatus();
}

absl::Status PlanRunner::Execution::RunSteps(int first, int count) {
  for (int index = first; index < first + count; ++index) {
    const plan::Step& step = plan_.steps(index);
    if (step.has_loop()) {
      KILN_RETURN_IF_ERROR(RunLoop(index));
      index += step.loop().body_steps();
    } else if (step.has_branch()) {
      const int then_steps = step.branch().then_steps();
      KILN_ASSIGN_OR_RETURN(const bool taken, ReadCondition(step));
      KILN_RETURN_IF_ERROR(taken ? RunSteps(index + 1, then_steps)
                                 : RunSteps(index + 1 + then_steps, step.branch().else_steps()));
      index += then_steps + step.branch().else_steps();
    } else {
      const int choice = variant_ % (step.alternatives_size() + 1);
      const absl::Status status = RunStep(step, choice == 0 ? step : step.alternatives(choice - 1));
      if (status.ok()) continue;
      return absl::InternalError(
          absl::StrCat("step ", index, " (", step.summary(), "): ", status.message()));
    }
  }
  return absl::OkStatus();
}

absl::Status PlanRunner::Execution::CheckInputsKept(std::span<const HostTensor> inputs) const {
  for (int i = 0; i < plan_.inputs_size(); ++i) {
    const auto takes_its_place = [&](const plan::Output& output) {
      return output.tensor().buffer() == plan_.inputs(i).buffer();
    };
    const auto end = plan_.outputs().end();
    if (std::any_of(end - plan_.state_outputs(), end, takes_its_place)) continue;
    if (!std::ranges::equal(Bind(plan_.inputs(i)).Read().bytes(), inputs[i].bytes())) {
      return absl::InternalError(absl::StrCat("the plan overwrote input ", i));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<HostTensor> PlanRunner::Execution::ReadOutput(const plan::Output& output) const {
  const BoundOperand tensor = Bind(output.tensor());
  if (!tensor.dense()) return absl::InternalError("an output is not dense");
  Shape shape = tensor.type().shape;
  for (int axis = 0; axis < output.count_buffers_size(); ++axis) {
    const int buffer = output.count_buffers(axis);
    if (buffer < 0) continue;
    if (plan_.buffers(buffer).has_weight() ||
        plan_.buffers(buffer).arena_offset() + int64_t{sizeof(int64_t)} > plan_.fetch_bytes()) {
      return absl::InternalError("a count lies outside the part of the arena that is fetched");
    }
    int64_t count = 0;
    std::memcpy(&count, Bytes(buffer).data(), sizeof(count));
    if (count < 0 || count > shape[axis]) {
      return absl::InternalError(absl::StrCat("a count is ", count, " of at most ", shape[axis]));
    }
    shape[axis] = count;
  }
  return LeadingCorner(tensor.Read(), shape);
}

absl::StatusOr<ir::Evaluation> PlanRunner::Execution::ReadResults() const {
  const Status status = ReadStatus();
  if (status.site < 0 || status.site > plan_.check_sites_size()) {
    return absl::InternalError(absl::StrCat("the status names no check: ", status.site));
  }
  if (status.site != 0) {
    const plan::CheckSite& site = plan_.check_sites(status.site - 1);
    return site.is_index() ? ir::IndexError(status.index, status.size, site.text())
                           : absl::InvalidArgumentError(site.text());
  }
  ir::Evaluation results;
  for (const plan::Output& output : plan_.outputs()) {
    KILN_ASSIGN_OR_RETURN(HostTensor tensor, ReadOutput(output));
    results.outputs.push_back(std::move(tensor));
  }
  for (const plan::Operand& carried : plan_.carried()) {
    results.carried.push_back(Bind(carried).Read());
  }
  return results;
}

absl::StatusOr<PlanRunner> PlanRunner::Make(plan::Plan plan, const BlobReader* weights) {
  PlanRunner runner;
  if (!plan.kernels().empty()) {
    const std::span kernels(plan.kernels().data(), plan.kernels_size());
    KILN_RETURN_IF_ERROR(CompileForGpu(plan, Target()));
    KILN_ASSIGN_OR_RETURN(runner.module_, HostModule::Compile(kernels));
  }
  if (!plan.weight_keys().empty()) {
    KILN_ASSIGN_OR_RETURN(const ir::Graph graph, ir::Deserialize(plan.weight_graph()));
    KILN_ASSIGN_OR_RETURN(const ir::Evaluation prepared, ir::Evaluate(graph, {}, weights));
    for (const HostTensor& weight : prepared.outputs) {
      GuardedMemory& memory = runner.weights_.emplace_back(weight.bytes().size());
      std::ranges::copy(weight.bytes(), memory.bytes().begin());
      memory.MakeReadOnly();
    }
  }
  KILN_RETURN_IF_ERROR(CheckBuffers(plan, runner.weights_));
  runner.plan_ = std::move(plan);
  return runner;
}

int PlanRunner::variants() const {
  int most = 0;
  for (const plan::Step& step : plan_.steps()) most = std::max(most, step.alternatives_size());
  return most + 1;
}

absl::StatusOr<ir::Evaluation> PlanRunner::Run(
    std::span<const HostTensor> inputs, Schedule schedule, int variant,
    const std::function<absl::Status()>& checkpoint) const {
  Execution execution(*this, schedule, variant, checkpoint);
  KILN_RETURN_IF_ERROR(execution.WriteInputs(inputs));
  KILN_RETURN_IF_ERROR(execution.RunSteps(0, plan_.steps_size()));
  KILN_RETURN_IF_ERROR(execution.CheckInputsKept(inputs));
  return execution.ReadResults();
}

}  // namespace kiln::emulator
