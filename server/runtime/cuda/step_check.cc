#include "server/runtime/cuda/step_check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "kernels/cuda_status.h"
#include "kernels/operand.h"
#include "kernels/step_reference.h"
#include "server/runtime/cuda/libraries.h"

namespace kiln::cuda {
namespace {

// What reordering a sum in float32 can do to it, as a share of its size.
constexpr float kReordering = 1e-5;
// NaN in every float, so that a result that was never written shows.
constexpr int kPoison = 0xff;

// Two values, of which each element takes one.
struct Values {
  float low = -1;
  float high = 1;
};

// One set of inputs, and how far a result may be from the expected one. Beyond a rounding or two of
// each float, that is `absolute` plus `of_rms` times the root mean square of the result.
struct Trial {
  // For the first four reads; later ones take the last. Without them, and where a read is not a
  // float, the step reads its real values.
  std::optional<std::array<Values, 4>> values;
  float absolute = 0;
  float of_rms = 0;
};

bool IsReferenceFloat(DType dtype) {
  return ByteSize(RealDType(dtype)) > 1 && IsFloat(RealDType(dtype));
}

// Whether the step is checked on made-up values in an operand of this dtype.
bool TakesTrialValues(const plan::Step& step, DType dtype) {
  return IsReferenceFloat(dtype) || step.has_gemm();
}

// Two units in the last place.
float Rounding(DType dtype) {
  if (dtype == DType::kBF16) return 0x1p-6;
  return dtype == DType::kF16 ? 0x1p-9F : kReordering;
}

bool Includes(const plan::Plan& plan, const plan::Step& step, std::string_view header) {
  return step.has_launch() &&
         std::ranges::count(plan.kernels(step.launch().kernel()).headers(), header) > 0;
}

std::vector<Trial> TrialsFor(const plan::Plan& plan, const plan::Step& step) {
  constexpr Values kSigns;
  constexpr Values kZero = {0, 0};
  constexpr Values kPositive = {1, 2};
  if (step.has_attention() || Includes(plan, step, "kernels/device/attention.h")) {
    // Queries of zero weigh all keys alike, and large ones pick a few.
    const auto keys = static_cast<float>(step.reads(1).shape(1));
    return {{.values = {{kZero, kSigns, kSigns, kZero}}, .absolute = 0.25F / keys},
            {.values = {{Values{-8, 8}, kSigns, kSigns, kSigns}},
             .absolute = 2 * Rounding(DTypeOf(step.reads(0)))}};
  }
  if (IsLibraryStep(step))
    return {{.values = {{kSigns, kSigns, kSigns, kSigns}}, .absolute = 0.25}};
  if (Includes(plan, step, "kernels/device/persistent.h")) {
    // Each turn feeds its roundings to the next, and only small weights keep them from growing.
    constexpr Values kSmall = {-0x1p-5, 0x1p-5};
    Trial trial = {.values = {{kSmall, kSmall, kSmall, kSmall}}};
    for (const plan::Operand& read : step.reads())
      trial.of_rms = std::max(trial.of_rms, Rounding(DTypeOf(read)));
    return {trial};
  }
  if (Includes(plan, step, "kernels/device/reduce.h") ||
      Includes(plan, step, "kernels/device/product.h") ||
      Includes(plan, step, "kernels/device/product_pipeline.h") ||
      Includes(plan, step, "kernels/device/thin_product.h")) {
    // Signs keep sums small, but a root or a logarithm turns them into NaN.
    return {{.values = {{kSigns, kSigns, kSigns, kSigns}}, .of_rms = kReordering},
            {.values = {{kPositive, kPositive, kPositive, kPositive}}, .of_rms = kReordering}};
  }
  return {{}};  // It adds nothing up, so every schedule gives the same bits.
}

// A part of the scratch memory, from an aligned `start`.
struct Region {
  int64_t start = 0;
  int64_t bytes = 0;
  int64_t origin = 0;  // Where the operand's first element is, from the start.
};

// How the scratch memory is divided.
struct Layout {
  Layout(const plan::Plan& plan, const plan::Step& step, std::span<const OperationPtr> candidates) {
    status = Take(sizeof(Status));
    differences = Take(step.writes_size() * int64_t{sizeof(reference::Difference)});
    workspace =
        Take(std::ranges::max(candidates, {}, &Operation::workspace_bytes)->workspace_bytes());
    const bool makes_up_reads = TrialsFor(plan, step).front().values.has_value();
    for (const plan::Operand& read : step.reads()) {
      // The float8 tensor cores add real values too roughly to compare, but small integers exactly.
      const bool is_made_up =
          TakesTrialValues(step, DTypeOf(read)) || DTypeOf(read) == DType::kF8E4M3;
      reads.push_back(makes_up_reads && is_made_up ? Place(read) : Region());
      tables.push_back(plan.buffers(read.buffer()).has_table() ? Take(8 * plan.shares())
                                                               : Region());
    }
    for (const plan::Operand& write : step.writes()) {
      writes.push_back(Place(write));
      expected.push_back(IsLibraryStep(step)
                             ? Take(ReferenceSample(step).count * ByteSize(DTypeOf(write)))
                             : Place(write));
    }
  }

  Region Take(int64_t bytes) {
    const Region region = {total_bytes, RoundUp(bytes, kBufferAlignment)};
    total_bytes += region.bytes;
    return region;
  }

  // Keeps the operand's strides and alignment, which decide what a library does.
  Region Place(const plan::Operand& operand) {
    const int64_t width = ByteSize(DTypeOf(operand));
    int64_t before = 0;
    int64_t after = width;
    for (int axis = 0; axis < operand.shape_size(); ++axis) {
      const int64_t reach = std::max<int64_t>(operand.shape(axis) - 1, 0) * operand.strides(axis);
      (reach < 0 ? before : after) += std::abs(reach) * width;
    }
    const int64_t origin =
        RoundUp(before, kBufferAlignment) + operand.byte_offset() % kBufferAlignment;
    Region region = Take(origin + after);
    region.origin = origin;
    return region;
  }

  int64_t total_bytes = 0;
  Region status, differences, workspace;
  std::vector<Region> reads;   // Empty where the real values are read.
  std::vector<Region> tables;  // For each read. Empty unless it is reached through one.
  std::vector<Region> writes, expected;
};

class Checker {
 public:
  Checker(const LoadedPlan& loaded, const plan::Step& step, const Layout& layout,
          const LaunchContext& context, std::byte* scratch)
      : plan_(loaded.plan),
        step_(step),
        layout_(layout),
        scratch_(scratch),
        operands_(loaded.Addresses(step, context)),
        context_(context.WithoutOverlap()) {
    // Made-up values may fail the program's own checks, which must not fail the request.
    context_.status = Address(layout.status);
    context_.workspace = Address(layout.workspace);
    for (int i = 0; i < step.reads_size(); ++i) {
      if (layout.reads[i].bytes == 0) continue;
      operands_[i] = Address(layout.tables[i].bytes > 0 ? layout.tables[i] : layout.reads[i]);
    }
  }

  // Makes up the reads, and computes what they should give.
  absl::Status Begin(const Trial& trial, const Operation& first) {
    KILN_RETURN_IF_ERROR(Set(layout_.status, 0));
    for (int i = 0; i < step_.reads_size(); ++i) {
      const Region& region = layout_.reads[i];
      if (region.bytes == 0) continue;
      const DType dtype = RealDType(DTypeOf(step_.reads(i)));
      const auto [low, high] = trial.values.value()[std::min(i, 3)];
      KILN_RETURN_IF_CUDA_ERROR(reference::Fill(scratch_ + region.start, dtype,
                                                region.bytes / ByteSize(dtype), low, high, i,
                                                context_.stream));
      if (layout_.tables[i].bytes > 0) KILN_RETURN_IF_ERROR(FillTable(i));
    }
    if (!IsLibraryStep(step_)) return Launch(first, layout_.expected);
    return EnqueueReference(step_, operands_, Address(layout_.expected[0]), context_.stream);
  }

  absl::Status Launch(const Operation& operation, const std::vector<Region>& results) {
    for (int i = 0; i < step_.writes_size(); ++i) {
      KILN_RETURN_IF_ERROR(Set(results[i], kPoison));
      operands_[step_.reads_size() + i] = Address(results[i]);
    }
    return operation.Enqueue(operands_, context_);
  }

  // Whether the last launch wrote what was expected.
  absl::StatusOr<bool> Agrees(const Trial& trial) {
    KILN_RETURN_IF_ERROR(Set(layout_.differences, 0));
    auto* const on_device = reinterpret_cast<reference::Difference*>(Address(layout_.differences));
    std::vector<float> counts;
    for (int i = 0; i < step_.writes_size(); ++i) {
      const TensorType type = TypeOf(step_.writes(i));
      const bool rounds = trial.values && TakesTrialValues(step_, type.dtype);
      const DType dtype = rounds ? RealDType(type.dtype) : DType::kU8;
      const int64_t all = ByteSize(type) / ByteSize(dtype);
      const auto sample =
          IsLibraryStep(step_) ? ReferenceSample(step_) : reference::Sample{all, all};
      counts.push_back(static_cast<float>(std::max<int64_t>(sample.count, 1)));
      KILN_RETURN_IF_CUDA_ERROR(
          reference::Compare(Address(layout_.writes[i]), Address(layout_.expected[i]), dtype,
                             sample, rounds ? Rounding(dtype) : 0, on_device + i, context_.stream));
    }
    std::vector<reference::Difference> differences(counts.size());
    KILN_RETURN_IF_CUDA_ERROR(cudaMemcpyAsync(differences.data(), on_device,
                                              std::span(differences).size_bytes(),
                                              cudaMemcpyDeviceToHost, context_.stream));
    KILN_RETURN_IF_CUDA_ERROR(cudaStreamSynchronize(context_.stream));
    return std::ranges::equal(differences, counts, [&](reference::Difference found, float count) {
      // Squares that overflow give no scale.
      const float rms =
          std::isinf(found.sum_of_squares) ? 0 : std::sqrt(found.sum_of_squares / count);
      return found.excess <= trial.absolute + trial.of_rms * rms;
    });
  }

 private:
  std::byte* Address(const Region& region) const { return scratch_ + region.start + region.origin; }

  absl::Status FillTable(int read) const {
    const int64_t share_bytes = plan_.buffers(step_.reads(read).buffer()).bytes() / plan_.shares();
    std::vector<std::byte*> table;
    for (int64_t share = 0; share < plan_.shares(); ++share) {
      table.push_back(Address(layout_.reads[read]) + share * share_bytes);
    }
    KILN_RETURN_IF_CUDA_ERROR(cudaMemcpyAsync(Address(layout_.tables[read]), table.data(),
                                              std::span(table).size_bytes(), cudaMemcpyHostToDevice,
                                              context_.stream));
    return KILN_CUDA_STATUS(cudaStreamSynchronize(context_.stream));
  }

  absl::Status Set(const Region& region, int byte) const {
    return KILN_CUDA_STATUS(
        cudaMemsetAsync(scratch_ + region.start, byte, region.bytes, context_.stream));
  }

  const plan::Plan& plan_;
  const plan::Step& step_;
  const Layout& layout_;
  std::byte* const scratch_;
  std::vector<void*> operands_;
  LaunchContext context_;
};

}  // namespace

int64_t CheckBytes(const plan::Plan& plan, const plan::Step& step,
                   std::span<const OperationPtr> candidates) {
  return Layout(plan, step, candidates).total_bytes;
}

absl::StatusOr<std::vector<absl::Status>> CheckCandidates(const LoadedPlan& loaded,
                                                          const plan::Step& step,
                                                          std::span<const OperationPtr> candidates,
                                                          const LaunchContext& context,
                                                          std::byte* scratch) {
  const Layout layout(loaded.plan, step, candidates);
  Checker checker(loaded, step, layout, context, scratch);
  std::vector<absl::Status> verdicts(candidates.size());
  for (const Trial& trial : TrialsFor(loaded.plan, step)) {
    KILN_RETURN_IF_ERROR(checker.Begin(trial, *candidates.front()));
    for (size_t i = IsLibraryStep(step) ? 0 : 1; i < candidates.size(); ++i) {
      if (verdicts[i].ok()) verdicts[i] = checker.Launch(*candidates[i], layout.writes);
      if (!verdicts[i].ok()) {
        cudaGetLastError();  // A library may leave its failure behind.
        continue;
      }
      KILN_ASSIGN_OR_RETURN(const bool agrees, checker.Agrees(trial));
      if (!agrees) verdicts[i] = absl::DataLossError("it gave a wrong result when it was checked");
    }
  }
  KILN_RETURN_IF_CUDA_ERROR(cudaStreamSynchronize(context.stream));
  return verdicts;
}

}  // namespace kiln::cuda
