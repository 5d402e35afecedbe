#include "lowering/plan/memory.h"

#include <algorithm>
#include <map>
#include <vector>

#include "core/shape.h"
#include "kernels/device/abi.h"
#include "lowering/ir/budget.h"
#include "lowering/ir/error.h"

namespace kiln {
namespace {

constexpr int64_t kAlignment = 256;
// Copying this much takes about as long as one more wait would.
constexpr int64_t kMaxFetchBytes = 1 << 20;
constexpr int64_t kMaxArenaBytes = int64_t{1} << 56;

// Hands out ranges, best fit first, and grows when none fits.
class Arena {
 public:
  int64_t Take(int64_t bytes) {
    ir::CheckCompileTime();
    bytes = Padded(bytes);
    auto best = free_.end();
    for (auto gap = free_.begin(); gap != free_.end(); ++gap) {
      if (gap->second >= bytes && (best == free_.end() || gap->second < best->second)) best = gap;
    }
    if (best == free_.end()) {
      // A gap at the end is extended, not skipped.
      if (free_.empty() || free_.rbegin()->first + free_.rbegin()->second != size_)
        free_[size_] = 0;
      best = std::prev(free_.end());
      best->second = bytes;
      size_ = best->first + bytes;
    }
    const auto [offset, length] = *best;
    free_.erase(best);
    if (length > bytes) free_[offset + bytes] = length - bytes;
    return offset;
  }

  void Release(int64_t offset, int64_t bytes) {
    auto gap = free_.emplace(offset, Padded(bytes)).first;
    if (gap != free_.begin() && std::prev(gap)->first + std::prev(gap)->second == offset) --gap;
    for (auto next = std::next(gap);
         next != free_.end() && next->first == gap->first + gap->second;) {
      gap->second += next->second;
      next = free_.erase(next);
    }
  }

  int64_t size() const { return size_; }

 private:
  int64_t Padded(int64_t bytes) const {
    if (bytes > kMaxArenaBytes || size_ > kMaxArenaBytes) {
      throw ir::Error(absl::StatusCode::kResourceExhausted,
                      "the program needs more memory than any GPU has");
    }
    return RoundUp(std::max<int64_t>(bytes, 1), kAlignment);
  }

  std::map<int64_t, int64_t> free_;  // Offset to length.
  int64_t size_ = 0;
};

// For each buffer, the last step that needs it, or -1. What a loop finds in a buffer is needed
// until the end of its body, since another turn may follow.
std::vector<int> LastUses(const plan::Plan& plan) {
  struct Loop {
    int step = 0;
    int end = 0;  // The last step of its body.
  };
  std::vector<Loop> loops;  // The outermost is first.
  std::vector<int> first_use(plan.buffers_size(), plan.steps_size());
  std::vector<int> last_use(plan.buffers_size(), -1);
  for (int index = 0; index < plan.steps_size(); ++index) {
    const plan::Step& step = plan.steps(index);
    while (!loops.empty() && loops.back().end < index) loops.pop_back();
    if (step.has_loop()) loops.push_back({index, index + step.loop().body_steps()});
    for (const auto* operands : {&step.reads(), &step.writes()}) {
      for (const plan::Operand& operand : *operands) {
        const int id = operand.buffer();
        first_use[id] = std::min(first_use[id], index);
        const auto loop = std::ranges::lower_bound(loops, first_use[id], {}, &Loop::step);
        last_use[id] = std::max(last_use[id], loop == loops.end() ? index : loop->end);
      }
    }
  }
  return last_use;
}

}  // namespace

void LayOutArena(plan::Plan& plan) {
  Arena arena;
  const auto place = [&](int id) {
    plan::Buffer& buffer = *plan.mutable_buffers(id);
    if (buffer.place_case() == plan::Buffer::PLACE_NOT_SET)
      buffer.set_arena_offset(arena.Take(buffer.bytes()));
  };
  std::vector<int> last_use = LastUses(plan);
  const auto keep = [&](int id) { last_use[id] = plan.steps_size(); };

  arena.Take(sizeof(Status));
  for (const plan::Output& output : plan.outputs()) {
    for (const int count : output.count_buffers()) {
      if (count < 0) continue;
      place(count);
      keep(count);
    }
  }
  for (int i = 0; i < plan.outputs_size(); ++i) {
    const int id = plan.outputs(i).tensor().buffer();
    const bool is_fetched = i < plan.outputs_size() - plan.state_outputs();
    if (is_fetched && arena.size() + plan.buffers(id).bytes() <= kMaxFetchBytes) place(id);
    keep(id);
  }
  plan.set_fetch_bytes(arena.size());
  if (plan.tables() > 0) plan.set_tables_offset(arena.Take(plan.tables() * plan.shares() * 8));
  for (const plan::Operand& input : plan.inputs()) {
    place(input.buffer());
    keep(input.buffer());
  }
  for (const plan::Operand& carried : plan.carried()) keep(carried.buffer());

  std::vector<std::vector<int>> dying(plan.steps_size() + 1);
  for (int id = 0; id < plan.buffers_size(); ++id) {
    if (last_use[id] >= 0) dying[last_use[id]].push_back(id);
  }
  for (int index = 0; index < plan.steps_size(); ++index) {
    for (const plan::Operand& operand : plan.steps(index).writes()) place(operand.buffer());
    for (const int id : dying[index]) {
      const plan::Buffer& buffer = plan.buffers(id);
      if (buffer.has_arena_offset()) arena.Release(buffer.arena_offset(), buffer.bytes());
    }
  }
  // What is left has no elements, so no step writes it.
  for (int id = 0; id < plan.buffers_size(); ++id) place(id);
  plan.set_arena_bytes(arena.size());
}

}  // namespace kiln
