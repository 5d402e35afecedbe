#include "tests/emulator/grid.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <ctime>
#include <deque>
#include <mutex>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/status.h"
#include "tests/emulator/fiber.h"
#include "tests/emulator/guarded_memory.h"

namespace kiln::emulator {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kMaxCpuSecondsPerLaunch = 60;

enum class State : uint8_t { kNew, kReady, kAtExchange, kAtBarrier, kAwaitsChange, kExited };

struct Thread {
  Fiber* fiber = nullptr;
  State state = State::kNew;
  int barrier_line = 0;
  unsigned mask = 0;
  unsigned long long offered = 0;
  unsigned partners = 0;
  const unsigned char* watched = nullptr;
  int old_value = 0;

  bool CanRun() const {
    return state == State::kNew || state == State::kReady ||
           (state == State::kAwaitsChange && *watched != old_value);
  }
};

// Schedules the threads of one launch. Its static members are what kernels call.
class Scheduler {
 public:
  Scheduler(const Grid& grid, Schedule schedule);
  ~Scheduler() { active = nullptr; }

  absl::Status Run();
  static void Fail(const char* reason, int line);
  static bool InKernel() { return active != nullptr && active->running_ != nullptr; }

 private:
  static void ThreadMain();
  static void Barrier(int line);
  static Exchange ExchangeValues(unsigned mask, unsigned long long value);
  static void AwaitChange(const unsigned char* byte, int value);
  static void Wait(State state);

  int64_t InTurn(int64_t turn, int64_t count) const { return reverse_ ? count - 1 - turn : turn; }
  absl::Status RunCluster();
  absl::Status RunWarp(int first);
  bool CompleteExchanges(std::span<Thread> warp);
  absl::StatusOr<bool> CompleteBarrier();

  static inline thread_local Scheduler* active = nullptr;

  const Grid& grid_;
  const bool reverse_;
  Machine machine_;
  std::deque<GuardedMemory> dynamic_shared_;  // For each block of the cluster.
  std::vector<unsigned char*> shared_starts_;
  int64_t first_block_ = 0;
  std::vector<Thread> threads_;
  std::array<unsigned long long, kWarpSize> exchanged_{};
  Thread* running_ = nullptr;
  const char* failure_ = nullptr;
  int failure_line_ = 0;
};

Scheduler::Scheduler(const Grid& grid, Schedule schedule)
    : grid_(grid),
      reverse_(schedule == Schedule::kReverse),
      threads_(int64_t{grid.threads} * grid.cluster_blocks) {
  static auto& fibers = *new std::deque<Fiber>;
  while (fibers.size() < threads_.size()) fibers.emplace_back(&ThreadMain);
  for (size_t i = 0; i < threads_.size(); ++i) threads_[i].fiber = &fibers[i];
  for (int block = 0; block < grid.cluster_blocks; ++block) {
    const GuardedMemory& memory = dynamic_shared_.emplace_back(grid.dynamic_shared_bytes, 128);
    shared_starts_.push_back(reinterpret_cast<unsigned char*>(memory.bytes().data()));
  }
  machine_.block_size.x = grid.threads;
  machine_.grid_size.x = grid.blocks;
  machine_.cluster_shared = shared_starts_.data();
  machine_.barrier = &Barrier;
  machine_.exchange = &ExchangeValues;
  machine_.await_change = &AwaitChange;
  machine_.fail = &Fail;
  active = this;
}

void Scheduler::ThreadMain() {
  const Grid& grid = active->grid_;
  grid.entry(&active->machine_, grid.parameter.data(), grid.parameter.size_bytes());
  active->running_->state = State::kExited;
}

void Scheduler::Wait(State state) {
  active->running_->state = state;
  active->running_->fiber->Yield();
}

void Scheduler::Fail(const char* reason, int line) {
  active->failure_ = reason;
  active->failure_line_ = line;
  Wait(State::kExited);
}

void Scheduler::Barrier(int line) {
  active->running_->barrier_line = line;
  Wait(State::kAtBarrier);
}

void Scheduler::AwaitChange(const unsigned char* byte, int value) {
  if (*byte != value) return;
  active->running_->watched = byte;
  active->running_->old_value = value;
  Wait(State::kAwaitsChange);
}

Exchange Scheduler::ExchangeValues(unsigned mask, unsigned long long value) {
  if ((mask >> (active->machine_.thread.x % kWarpSize) & 1) == 0) {
    Fail("a lane is not in the mask that it passed", 0);
  }
  Thread& self = *active->running_;
  self.mask = mask;
  self.offered = value;
  Wait(State::kAtExchange);
  return {self.partners, active->exchanged_.data()};
}

// Releases each group of lanes whose live members have all arrived. False if there is none.
bool Scheduler::CompleteExchanges(std::span<Thread> warp) {
  bool progress = false;
  for (const Thread& leader : warp) {
    if (leader.state != State::kAtExchange) continue;
    unsigned live = 0;
    unsigned arrived = 0;
    for (size_t lane = 0; lane < warp.size(); ++lane) {
      const Thread& thread = warp[lane];
      if (thread.state != State::kExited) live |= 1U << lane;
      if (thread.state == State::kAtExchange && thread.mask == leader.mask) arrived |= 1U << lane;
    }
    if (arrived != (live & leader.mask)) continue;
    for (size_t lane = 0; lane < warp.size(); ++lane) {
      if ((arrived >> lane & 1) == 0) continue;
      exchanged_[lane] = warp[lane].offered;
      warp[lane].partners = arrived;
      warp[lane].state = State::kReady;
    }
    progress = true;
  }
  return progress;
}

// Runs the warp that starts at thread `first` until each lane has exited or waits for other warps.
absl::Status Scheduler::RunWarp(int first) {
  const int lanes = std::min(kWarpSize, static_cast<int>(threads_.size()) - first);
  machine_.block.x = first_block_ + first / grid_.threads;
  machine_.dynamic_shared = shared_starts_[first / grid_.threads];
  const std::span<Thread> warp = std::span(threads_).subspan(first, lanes);
  do {
    for (int turn = 0; turn < lanes; ++turn) {
      const int64_t lane = InTurn(turn, lanes);
      Thread& thread = warp[lane];
      if (!thread.CanRun()) continue;
      machine_.thread.x = first % grid_.threads + lane;
      running_ = &thread;
      thread.state == State::kNew ? thread.fiber->Start() : thread.fiber->Resume();
      running_ = nullptr;
      if (failure_ == nullptr) continue;
      return absl::InternalError(
          absl::StrCat("thread ", first + lane, ": ", failure_,
                       failure_line_ != 0 ? absl::StrCat(" at line ", failure_line_) : ""));
    }
  } while (CompleteExchanges(warp));
  const auto has = [&](State state) { return std::ranges::count(warp, state, &Thread::state) > 0; };
  if (!has(State::kAtExchange) || has(State::kAwaitsChange)) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("warp ", first / kWarpSize, ": not every lane in the mask reaches a shuffle"));
}

// Releases the threads that wait at a barrier. False if all have exited.
absl::StatusOr<bool> Scheduler::CompleteBarrier() {
  const Thread* first = nullptr;
  for (Thread& thread : threads_) {
    if (thread.state == State::kAwaitsChange)
      return absl::InternalError("a wait at an arrival counter never ends");
    if (thread.state != State::kAtBarrier) continue;
    if (first == nullptr) first = &thread;
    if (thread.barrier_line != first->barrier_line) {
      return absl::InternalError(absl::StrCat("threads wait at different barriers, on lines ",
                                              first->barrier_line, " and ", thread.barrier_line));
    }
    thread.state = State::kReady;
  }
  return first != nullptr;
}

absl::Status Scheduler::RunCluster() {
  Poison(grid_.static_shared);
  for (const GuardedMemory& memory : dynamic_shared_) Poison(memory.bytes());
  for (Thread& thread : threads_) thread.state = State::kNew;
  const int warps = (static_cast<int>(threads_.size()) + kWarpSize - 1) / kWarpSize;
  for (bool live = true; live;) {
    for (int turn = 0; turn < warps; ++turn) {
      KILN_RETURN_IF_ERROR(RunWarp(static_cast<int>(InTurn(turn, warps)) * kWarpSize));
    }
    if (std::ranges::any_of(threads_, &Thread::CanRun)) continue;
    KILN_ASSIGN_OR_RETURN(live, CompleteBarrier());
  }
  if (std::ranges::all_of(dynamic_shared_, &GuardedMemory::GuardsIntact)) return absl::OkStatus();
  return absl::InternalError("a write outside its dynamic shared memory");
}

absl::Status Scheduler::Run() {
  const int64_t clusters = grid_.blocks / grid_.cluster_blocks;
  for (int64_t turn = 0; turn < clusters; ++turn) {
    first_block_ = InTurn(turn, clusters) * grid_.cluster_blocks;
    if (const absl::Status status = RunCluster(); !status.ok()) {
      return absl::InternalError(absl::StrCat("block ", machine_.block.x, ": ", status.message()));
    }
  }
  return absl::OkStatus();
}

// While it lives, a fault or an endless loop in a kernel fails the launch and not the process.
class FaultTrap {
 public:
  FaultTrap() {
    struct sigaction action {};
    action.sa_handler = &Handle;
    action.sa_flags = SA_NODEFER | SA_RESTART;  // The handler leaves by switching stacks.
    for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &action, &previous_[i]);
    sigevent event{};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = SIGXCPU;
    event._sigev_un._tid = gettid();
    timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer_);
    const itimerspec limit{.it_interval = {1, 0}, .it_value = {kMaxCpuSecondsPerLaunch, 0}};
    timer_settime(timer_, 0, &limit, nullptr);
  }
  ~FaultTrap() {
    timer_delete(timer_);
    for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &previous_[i], nullptr);
  }

 private:
  static void Handle(int signal) {
    if (!Scheduler::InKernel()) {
      if (signal != SIGXCPU) std::signal(signal, SIG_DFL);  // The fault then repeats, and is fatal.
      return;
    }
    if (signal == SIGXCPU) Scheduler::Fail("the kernel does not end", 0);
    if (signal == SIGFPE) Scheduler::Fail("integer division by zero", 0);
    Scheduler::Fail("illegal address", 0);
  }

  static constexpr std::array kSignals = {SIGSEGV, SIGBUS, SIGFPE, SIGXCPU};
  std::array<struct sigaction, kSignals.size()> previous_{};
  timer_t timer_{};
};

}  // namespace

absl::Status RunGrid(const Grid& grid, Schedule schedule) {
  if (grid.blocks < 1 || grid.blocks > INT32_MAX || grid.threads < 1 ||
      grid.threads > kMaxThreads || grid.blocks % grid.cluster_blocks != 0) {
    return absl::InternalError(
        absl::StrCat("no GPU can launch ", grid.blocks, " blocks of ", grid.threads, " threads"));
  }
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const FaultTrap trap;
  return Scheduler(grid, schedule).Run();
}

}  // namespace kiln::emulator
