#include "lowering/plan/streams.h"

#include <algorithm>
#include <set>

#include "lowering/plan/memory.h"

namespace kiln {
namespace {

// About what a step loses by waiting for another stream.
constexpr double kCrossingUs = 1.5;
// Two steps that are this near their floors gain nothing by sharing the GPU.
constexpr double kFillsGpu = 0.4;
constexpr double kMustPromise = 0.97;
// Streams share no memory, and so may double the arena and add this.
constexpr int64_t kSpareArenaBytes = int64_t{16} << 20;

// For each step, the earlier ones that write what it touches, or read what it writes.
std::vector<std::set<int>> FindDependencies(const plan::Plan& plan) {
  std::vector<std::set<int>> dependencies(plan.steps_size());
  std::vector<int> writer(plan.buffers_size(), -1);
  std::vector<std::vector<int>> readers(plan.buffers_size());
  for (int index = 0; index < plan.steps_size(); ++index) {
    std::set<int>& found = dependencies[index];
    for (const plan::Operand& read : plan.steps(index).reads()) {
      found.insert(writer[read.buffer()]);
      readers[read.buffer()].push_back(index);
    }
    for (const plan::Operand& write : plan.steps(index).writes()) {
      found.insert(std::exchange(writer[write.buffer()], index));
      for (const int reader : std::exchange(readers[write.buffer()], {})) found.insert(reader);
    }
    found.erase(-1);
    found.erase(index);
  }
  return dependencies;
}

// Gives each step in turn the stream on which it can start soonest.
class StreamScheduler {
 public:
  explicit StreamScheduler(plan::Plan& plan) : plan_(plan) {}

  void Add(const std::set<int>& dependencies, StepCost cost) {
    const bool fills_gpu = cost.floor_us >= kFillsGpu * cost.time_us;
    Choice best = Try(0, dependencies, fills_gpu);
    for (int stream = 1; stream < kMaxStreams; ++stream) {
      Choice other = Try(stream, dependencies, fills_gpu);
      if (other.start_us < best.start_us) best = std::move(other);
    }
    const auto index = static_cast<int>(end_us_.size());
    plan::Step& step = *plan_.mutable_steps(index);
    step.set_stream(best.stream);
    step.mutable_follows()->Assign(best.follows.begin(), best.follows.end());
    plan_.set_extra_streams(std::max(plan_.extra_streams(), best.stream));
    last_[best.stream] = best.ended[best.stream] = index;
    ended_with_.push_back(best.ended);
    end_us_.push_back(best.start_us + cost.time_us);
    if (fills_gpu) filled_until_us_ = end_us_.back();
  }

  double total_us() const { return std::ranges::max(end_us_); }

 private:
  struct Choice {
    int stream = 0;
    std::vector<int> follows;
    StreamMarks ended;
    double start_us = 0;
  };

  Choice Try(int stream, std::set<int> earlier, bool fills_gpu) const {
    Choice choice{.stream = stream, .start_us = fills_gpu ? filled_until_us_ : 0};
    if (last_[stream] >= 0) earlier.insert(last_[stream]);
    for (auto step = earlier.rbegin(); step != earlier.rend(); ++step) {
      if (choice.ended.Covers(ended_with_[*step])) continue;
      choice.follows.push_back(*step);
      choice.ended.Add(ended_with_[*step]);
      choice.start_us = std::max(choice.start_us, end_us_[*step]);
    }
    const bool goes_on = end_us_.empty() || choice.follows == std::vector{last_[stream]};
    if (!goes_on) choice.start_us += kCrossingUs;
    return choice;
  }

  plan::Plan& plan_;
  StreamMarks last_;
  std::vector<StreamMarks> ended_with_;  // Each step itself, and all that it follows.
  std::vector<double> end_us_;
  double filled_until_us_ = 0;
};

}  // namespace

bool StreamMarks::Covers(const StreamMarks& other) const {
  return std::ranges::equal(*this, other, std::greater_equal());
}

void StreamMarks::Add(const StreamMarks& other) {
  std::ranges::transform(*this, other, begin(), std::ranges::max);
}

std::vector<StreamMarks> EndedBefore(const plan::Plan& plan) {
  std::vector<StreamMarks> ended(plan.steps_size());
  for (int index = 0; index < plan.steps_size(); ++index) {
    if (plan.extra_streams() == 0) ended[index][0] = index - 1;
    for (const int earlier : plan.steps(index).follows()) {
      StreamMarks marks = ended[earlier];
      marks[plan.steps(earlier).stream()] = earlier;
      ended[index].Add(marks);
    }
  }
  return ended;
}

bool HasIndependentSteps(const plan::Plan& plan) {
  const auto is_control = [](const plan::Step& step) {
    return step.has_branch() || step.has_loop();
  };
  if (std::ranges::any_of(plan.steps(), is_control)) return false;
  const std::vector<std::set<int>> dependencies = FindDependencies(plan);
  for (int index = 1; index < plan.steps_size(); ++index) {
    if (!dependencies[index].contains(index - 1)) return true;
  }
  return false;
}

bool AssignStreams(plan::Plan& plan, std::span<const StepCost> costs) {
  plan::Plan spread = plan;
  StreamScheduler scheduler(spread);
  const std::vector<std::set<int>> dependencies = FindDependencies(plan);
  double in_order_us = 0;
  for (int index = 0; index < plan.steps_size(); ++index) {
    scheduler.Add(dependencies[index], costs[index]);
    in_order_us += costs[index].time_us;
  }
  if (scheduler.total_us() >= kMustPromise * in_order_us) return false;
  LayOutArena(spread);
  if (spread.arena_bytes() > 2 * plan.arena_bytes() + kSpareArenaBytes) return false;
  plan = std::move(spread);
  return true;
}

}  // namespace kiln
