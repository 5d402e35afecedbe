#include "server/scheduler/fair_queue.h"

#include <algorithm>
#include <utility>

namespace kiln {
namespace {

// How soon waiting work leaves once its caller has gone.
constexpr std::chrono::milliseconds kSweepPeriod(20);
// Work that has yielded keeps its memory, and inside a step its thread. So a line begins only this
// many pieces of work for each slot.
constexpr int kBegunPerSlot = 2;
// Those in the slots may be waiting for that very memory. If no slot changes hands for this long,
// the work that has yielded inside a step goes on without one.
constexpr std::chrono::seconds kStuckAfter(1);

}  // namespace

Task<absl::Status> FairQueue::Turn::Take() {
  KILN_CO_RETURN_IF_ERROR(caller_.Check());
  if (MayGoOn()) co_return absl::OkStatus();
  const bool is_first = !has_begun_;
  co_await Suspend([this](std::coroutine_handle<> self) { return queue_.Wait(*this, self); });
  since_ = Clock::now();
  KILN_CO_RETURN_IF_ERROR(std::exchange(refusal_, absl::OkStatus()));
  co_return is_first && !followers_.empty() ? absl::OkStatus() : caller_.Check();
}

absl::Status FairQueue::Turn::Checkpoint() {
  if (MayGoOn()) return caller_.Check();
  is_in_step_ = true;
  absl::Status status = BlockOn(Take());
  is_in_step_ = false;
  return status;
}

void FairQueue::Turn::End() {
  if (has_begun_) queue_.End(*this);
  for (Turn* follower : std::exchange(followers_, {})) queue_.threads_.Resume(follower->coroutine_);
}

bool FairQueue::Turn::MayGoOn() const {
  return is_running_ && (queue_.waiting_ == 0 || Clock::now() - since_ < queue_.options_.quantum);
}

FairQueue::FairQueue(ThreadPool& threads, const Options& options)
    : threads_(threads),
      options_(options),
      timer_([this](const std::stop_token& stop) { KeepTime(stop); }) {}

bool FairQueue::Wait(Turn& turn, std::coroutine_handle<> coroutine) {
  const std::lock_guard lock(mutex_);
  ChargeUntil(Clock::now());
  if (turn.is_running_ && !turn.has_slot_ && IsStuck()) return false;
  if (turn.has_begun_) {
    FreeSlot(turn);
  } else {
    turn.share_ = &shares_[turn.caller_.tenant.name];
    turn.share_->used = std::max(turn.share_->used, floor_);
  }
  turn.place_ = turn.line().waiting.insert(turn.line().waiting.end(), &turn);
  ++waiting_;
  if (turn.group_ != nullptr) turn.group_->Add(turn);
  turn.coroutine_ = nullptr;
  Dispatch();
  turn.coroutine_ = coroutine;
  return !turn.is_running_;
}

void FairQueue::End(Turn& turn) {
  const std::lock_guard lock(mutex_);
  if (waiting_ > 0) ChargeUntil(Clock::now());
  FreeSlot(turn);
  turn.has_begun_ = false;
  --turn.line().begun;
  if (!turn.key_.empty()) turn.share_->keys.erase(turn.key_);
  Dispatch();
}

void FairQueue::KeepTime(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  Clock::time_point next_sweep = wake_at_ = Clock::now() + kSweepPeriod;
  while (!stop.stop_requested()) {
    const Clock::time_point until = wake_at_;
    if (wakes_sooner_.wait_until(lock, stop, until, [&] { return wake_at_ < until; })) continue;
    CatchingAll([&] {
      if (Clock::now() >= next_sweep) {
        wake_at_ = next_sweep = Clock::now() + kSweepPeriod;
        Sweep();
      }
      wake_at_ = next_sweep;
      ChargeUntil(Clock::now());
      Dispatch();
      return absl::OkStatus();
    }).IgnoreError();  // Without memory, the next time may do better.
  }
}

bool FairQueue::MayStart(const Turn& turn) {
  if (turn.group_ == nullptr) return true;
  if (!turn.group_->MayStart(turn)) return false;
  const Clock::time_point time = turn.group_->NotBefore();
  if (time == Clock::time_point() || time <= Clock::now()) return true;
  if (time < wake_at_) {
    wake_at_ = time;
    wakes_sooner_.notify_one();
  }
  return false;
}

void FairQueue::Sweep() {
  ChargeUntil(Clock::now());
  const bool is_stuck = IsStuck();
  for (auto& [tenant, share] : shares_) {
    for (Line& line : share.lines) {
      for (auto next = line.waiting.begin(); next != line.waiting.end();) {
        Turn& turn = **next++;
        turn.refusal_ = turn.caller_.Check();
        if (!turn.refusal_.ok()) {
          if (turn.group_ != nullptr) turn.group_->Remove(turn);
          turn.group_ = nullptr;
          StopWaiting(turn);
          threads_.Resume(turn.coroutine_);
        } else if (is_stuck && turn.is_in_step_) {
          Start(turn, /*takes_slot=*/false);
        }
      }
    }
    // With nobody kept waiting, nobody is owed anything.
    if (waiting_ == 0) share.used = floor_;
  }
  std::erase_if(shares_, [this](const auto& entry) {
    const auto is_empty = [](const Line& line) { return line.waiting.empty() && line.begun == 0; };
    return entry.second.used <= floor_ && std::ranges::all_of(entry.second.lines, is_empty);
  });
}

void FairQueue::ChargeUntil(Clock::time_point now) {
  const Clock::duration elapsed = now - std::exchange(charged_until_, now);
  if (waiting_ == 0 || shares_.size() == 1) return;
  for (auto& [tenant, share] : shares_) share.used += share.running * elapsed;
}

void FairQueue::Dispatch() {
  while (running_ < options_.slots && waiting_ > 0) {
    Turn* next = nullptr;
    for (auto& [tenant, share] : shares_) {
      if (next != nullptr && std::pair(share.used, share.running) >=
                                 std::pair(next->share_->used, next->share_->running)) {
        continue;
      }
      if (Turn* const candidate = NextOf(share)) next = candidate;
    }
    if (next == nullptr) return;

    floor_ = next->share_->used;
    for (auto& [tenant, share] : shares_) share.used = std::max(share.used, floor_);
    for (Line* lower = next->share_->lines.data(); lower != &next->line(); ++lower) {
      lower->times_passed = lower->waiting.empty() ? 0 : lower->times_passed + 1;
    }
    next->line().times_passed = 0;
    Start(*next, /*takes_slot=*/true);
  }
}

FairQueue::Turn* FairQueue::FirstOf(const Share& share, const Line& line) {
  const bool may_begin = line.begun < kBegunPerSlot * options_.slots;
  const auto first = std::ranges::find_if(line.waiting, [&](const Turn* turn) {
    return turn->has_begun_ || (may_begin && !share.keys.contains(turn->key_) && MayStart(*turn));
  });
  return first == line.waiting.end() ? nullptr : *first;
}

FairQueue::Turn* FairQueue::NextOf(const Share& share) {
  if (share.running >= options_.slots_per_tenant) return nullptr;
  Turn* next = nullptr;
  for (const Line& line : share.lines) {
    Turn* const first = FirstOf(share, line);
    if (first == nullptr) continue;
    next = first;
    if (line.times_passed >= kMaxTimesPassed) break;
  }
  return next;
}

void FairQueue::Start(Turn& turn, bool takes_slot) {
  StopWaiting(turn);
  if (!std::exchange(turn.has_begun_, true)) {
    ++turn.line().begun;
    if (!turn.key_.empty()) turn.share_->keys.insert(turn.key_);
    if (turn.group_ != nullptr) turn.followers_ = turn.group_->Start(turn);
    for (Turn* follower : turn.followers_) {
      follower->group_ = nullptr;
      StopWaiting(*follower);
    }
  }
  turn.is_running_ = true;
  turn.has_slot_ = takes_slot;
  if (takes_slot) {
    ++running_;
    ++turn.share_->running;
    last_start_ = charged_until_;
  }
  if (turn.coroutine_) threads_.Resume(turn.coroutine_);
}

void FairQueue::StopWaiting(Turn& turn) {
  turn.line().waiting.erase(turn.place_);
  --waiting_;
}

void FairQueue::FreeSlot(Turn& turn) {
  if (turn.group_ != nullptr) std::exchange(turn.group_, nullptr)->End(turn);
  turn.is_running_ = false;
  if (!std::exchange(turn.has_slot_, false)) return;
  --running_;
  --turn.share_->running;
}

bool FairQueue::IsStuck() const { return charged_until_ - last_start_ > kStuckAfter; }

}  // namespace kiln
