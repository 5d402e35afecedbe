#include "server/transport/stall_watch.h"

#include <grpcpp/support/byte_buffer.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "server/log.h"
#include "server/periodic.h"

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;
using grpc::experimental::InterceptionHookPoints;

constexpr std::chrono::milliseconds kSweepPeriod(500);
// A large message gets more time, enough for a link of this speed.
constexpr size_t kSlowestBytesPerSecond = 4 << 20;

class ReplyWatcher final : public grpc::experimental::Interceptor {
 public:
  ReplyWatcher(StallWatch& watch, grpc::ServerContextBase& call) : watch_(watch), call_(call) {}

  void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(InterceptionHookPoints::PRE_SEND_MESSAGE)) {
      const size_t bytes = batch->GetSerializedSendMessage()->Length();
      wait_.emplace(watch_, call_, StallWatch::TimeToSend(bytes));
    } else if (batch->QueryInterceptionHookPoint(InterceptionHookPoints::POST_SEND_MESSAGE)) {
      wait_.reset();
    }
    batch->Proceed();
  }

 private:
  StallWatch& watch_;
  grpc::ServerContextBase& call_;
  std::optional<StallWatch::Wait> wait_;
};

class Factory final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  Factory(StallWatch& watch, std::vector<std::string> exempt)
      : watch_(watch), exempt_(std::move(exempt)) {}

  grpc::experimental::Interceptor* CreateServerInterceptor(
      grpc::experimental::ServerRpcInfo* info) override {
    if (info->method() != nullptr && std::ranges::count(exempt_, info->method()) > 0)
      return nullptr;
    return new ReplyWatcher(watch_, *info->server_context());
  }

 private:
  StallWatch& watch_;
  const std::vector<std::string> exempt_;
};

}  // namespace

StallWatch::Wait::Wait(StallWatch& watch, grpc::ServerContextBase& call, std::chrono::seconds more)
    : watch_(watch) {
  const Entry entry{&call, Clock::now() + watch.patience_ + more};
  const std::lock_guard lock(watch.mutex_);
  entry_ = watch.waits_.insert(watch.waits_.end(), entry);
}

StallWatch::Wait::~Wait() {
  const std::lock_guard lock(watch_.mutex_);
  watch_.waits_.erase(entry_);
}

StallWatch::StallWatch(std::chrono::seconds patience)
    : patience_(patience), sweeper_(Periodically(kSweepPeriod, [this] { CancelStalled(); })) {}

std::chrono::seconds StallWatch::TimeToSend(size_t bytes) {
  return std::chrono::seconds(bytes / kSlowestBytesPerSecond);
}

std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> StallWatch::WatchReplies(
    std::vector<std::string> exempt) {
  return std::make_unique<Factory>(*this, std::move(exempt));
}

void StallWatch::CancelStalled() {
  const Clock::time_point now = Clock::now();
  // The lock keeps each call alive.
  const std::lock_guard lock(mutex_);
  for (Entry& entry : waits_) {
    if (now < entry.limit) continue;
    entry.limit = Clock::time_point::max();
    LogWarning("cancelling a call whose client has stalled past --max-stall-time");
    entry.call->TryCancel();
  }
}

}  // namespace kiln
