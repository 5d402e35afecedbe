#include "server/runtime/cuda/profiler.h"

#include <algorithm>
#include <numeric>

#include "core/status.h"
#include "kernels/operand.h"
#include "server/runtime/cuda/capture.h"
#include "server/runtime/cuda/plan_launcher.h"

namespace kiln::cuda {
namespace {

// The median time of each of the graph's parts.
absl::StatusOr<std::vector<double>> MedianParts(const TimedGraph& graph) {
  constexpr int kMinRuns = 5;
  constexpr int kMaxRuns = 101;
  constexpr double kBudgetUs = 100'000;
  std::vector<std::vector<double>> samples;
  double spent_us = 0;
  for (int run = 0; run < kMinRuns || (run < kMaxRuns && spent_us < kBudgetUs); ++run) {
    KILN_ASSIGN_OR_RETURN(const std::vector<double> parts, graph.Run());
    samples.resize(parts.size());
    for (size_t i = 0; i < parts.size(); ++i) samples[i].push_back(parts[i]);
    spent_us += std::reduce(parts.begin(), parts.end());
  }
  std::vector<double> medians(samples.size());
  std::ranges::transform(samples, medians.begin(), Median);
  return medians;
}

absl::StatusOr<std::vector<double>> TimeParts(Gpu& gpu, const LoadedPlan& loaded,
                                              const LaunchContext& context, bool mark_each_step) {
  const auto enqueue = [&](const TimedGraph::Mark& mark) {
    for (int index = 0; index < loaded.plan.steps_size(); ++index) {
      const bool marked = mark_each_step || index == 0;
      if (marked) KILN_RETURN_IF_ERROR(mark());
      KILN_RETURN_IF_ERROR(loaded.EnqueueStep(index, marked ? context.WithoutOverlap() : context));
    }
    return mark();
  };
  KILN_ASSIGN_OR_RETURN(const TimedGraph graph,
                        TimedGraph::Record(gpu.timing, context.stream, enqueue));
  return MedianParts(graph);
}

}  // namespace

absl::StatusOr<std::vector<double>> TimeSteps(Gpu& gpu, const LoadedPlan& loaded,
                                              const LaunchContext& context) {
  if (loaded.plan.steps().empty()) return std::vector<double>();
  KILN_ASSIGN_OR_RETURN(std::vector<double> times, TimeParts(gpu, loaded, context, true));
  KILN_ASSIGN_OR_RETURN(const std::vector<double> whole, TimeParts(gpu, loaded, context, false));
  // An event between two steps takes time and keeps them from overlapping, by about as much as a
  // small kernel lasts. That cost is what the marked run takes beyond the unmarked one.
  const double excess = std::reduce(times.begin(), times.end()) - whole.front();
  const double per_mark = std::max(excess, 0.0) / static_cast<double>(times.size());
  for (double& time : times) time = std::max(time - per_mark, time / 10);
  return times;
}

absl::StatusOr<double> TimePlan(Gpu& gpu, const LoadedPlan& loaded, const LaunchContext& context) {
  const auto enqueue = [&](const TimedGraph::Mark& mark) {
    LaunchContext own = context.WithoutOverlap();
    KILN_RETURN_IF_ERROR(mark());
    KILN_RETURN_IF_ERROR(EnqueuePlan(loaded, own));
    return mark();
  };
  KILN_ASSIGN_OR_RETURN(const TimedGraph graph,
                        TimedGraph::Record(gpu.timing, context.stream, enqueue));
  KILN_ASSIGN_OR_RETURN(const std::vector<double> whole, MedianParts(graph));
  return whole.front();
}

double FloorTime(const GpuProperties& gpu, const plan::Step& step) {
  if (gpu.bytes_per_us <= 0 || gpu.flops_per_us <= 0 || step.reads().empty()) return 0;
  // TF32 has half the rate, and a float32 takes three products of those.
  const bool narrow = ByteSize(DTypeOf(step.reads(0))) <= 2;
  const int cost = narrow                                                          ? 1
                   : step.gemm().tf32() || step.conv().tf32() || step.has_launch() ? 2
                                                                                   : 6;
  return std::max(static_cast<double>(step.bytes()) / gpu.bytes_per_us,
                  static_cast<double>(step.flops()) * cost / gpu.flops_per_us);
}

}  // namespace kiln::cuda
