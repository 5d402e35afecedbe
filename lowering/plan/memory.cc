#include "lowering/plan/memory.h"

#include <algorithm>
#include <map>
#include <vector>

#include "core/shape.h"
#include "kernels/device/abi.h"
#include "lowering/ir/budget.h"
#include "lowering/ir/error.h"
#include "lowering/plan/streams.h"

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

// Each stream has a part of the arena, for the buffers that its steps are the first to write.
class StreamArenas {
 public:
  explicit StreamArenas(plan::Plan& plan)
      : plan_(plan), owners_(plan.buffers_size()), users_(plan.buffers_size()) {
    for (plan::Buffer& buffer : *plan.mutable_buffers()) buffer.clear_arena_offset();
  }

  Arena& first() { return arenas_[0]; }

  void Place(int id, int stream = 0) {
    plan::Buffer& buffer = *plan_.mutable_buffers(id);
    if (buffer.place_case() != plan::Buffer::PLACE_NOT_SET) return;
    buffer.set_arena_offset(arenas_[stream].Take(buffer.bytes()));
    owners_[id] = stream;
  }

  void PlaceWrites(int index, const StreamMarks& ended) {
    const plan::Step& step = plan_.steps(index);
    std::erase_if(dead_[step.stream()], [&](int id) {
      if (!ended.Covers(users_[id])) return false;
      arenas_[step.stream()].Release(plan_.buffers(id).arena_offset(), plan_.buffers(id).bytes());
      return true;
    });
    for (const auto* operands : {&step.reads(), &step.writes()}) {
      for (const plan::Operand& operand : *operands)
        users_[operand.buffer()][step.stream()] = index;
    }
    for (const plan::Operand& write : step.writes()) Place(write.buffer(), step.stream());
  }

  // No later step uses it, though earlier ones of other streams may still be running.
  void Retire(int id) {
    if (plan_.buffers(id).has_arena_offset()) dead_[owners_[id]].push_back(id);
  }

  void Finish() {
    std::array<int64_t, kMaxStreams + 1> starts = {};
    for (int i = 0; i < kMaxStreams; ++i) starts[i + 1] = starts[i] + arenas_[i].size();
    for (int id = 0; id < plan_.buffers_size(); ++id) {
      plan::Buffer& buffer = *plan_.mutable_buffers(id);
      if (buffer.has_arena_offset())
        buffer.set_arena_offset(starts[owners_[id]] + buffer.arena_offset());
    }
    plan_.set_arena_bytes(starts.back());
  }

 private:
  plan::Plan& plan_;
  std::array<Arena, kMaxStreams> arenas_;
  std::array<std::vector<int>, kMaxStreams> dead_;
  std::vector<int> owners_;
  std::vector<StreamMarks> users_;  // The last of each buffer.
};

}  // namespace

void LayOutArena(plan::Plan& plan) {
  StreamArenas arenas(plan);
  Arena& arena = arenas.first();
  std::vector<int> last_use = LastUses(plan);
  const auto keep = [&](int id) { last_use[id] = plan.steps_size(); };

  arena.Take(sizeof(Status));
  for (const plan::Output& output : plan.outputs()) {
    for (const int count : output.count_buffers()) {
      if (count < 0) continue;
      arenas.Place(count);
      keep(count);
    }
  }
  for (int i = 0; i < plan.outputs_size(); ++i) {
    const int id = plan.outputs(i).tensor().buffer();
    const bool is_fetched = i < plan.outputs_size() - plan.state_outputs();
    if (is_fetched && arena.size() + plan.buffers(id).bytes() <= kMaxFetchBytes) arenas.Place(id);
    keep(id);
  }
  plan.set_fetch_bytes(arena.size());
  if (plan.tables() > 0) plan.set_tables_offset(arena.Take(plan.tables() * plan.shares() * 8));
  for (const plan::Operand& input : plan.inputs()) {
    arenas.Place(input.buffer());
    keep(input.buffer());
  }
  for (const plan::Operand& carried : plan.carried()) keep(carried.buffer());

  std::vector<std::vector<int>> dying(plan.steps_size() + 1);
  for (int id = 0; id < plan.buffers_size(); ++id) {
    if (last_use[id] >= 0) dying[last_use[id]].push_back(id);
  }
  const std::vector<StreamMarks> ended = EndedBefore(plan);
  for (int index = 0; index < plan.steps_size(); ++index) {
    arenas.PlaceWrites(index, ended[index]);
    for (const int id : dying[index]) arenas.Retire(id);
  }
  // What is left has no elements, so no step writes it.
  for (int id = 0; id < plan.buffers_size(); ++id) arenas.Place(id);
  arenas.Finish();
}

}  // namespace kiln
