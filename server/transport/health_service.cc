#include "server/transport/health_service.h"

#include <utility>

namespace kiln {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

// It owns itself. The service's lock guards it.
class HealthService::Watcher {
 public:
  Watcher(HealthService& service, EventLoop& loop) : loop_(loop.NewHold()), service_(service) {
    context_.AsyncNotifyWhenDone(&ended_);
  }

  void Expect() {
    service_.RequestWatch(&context_, &request_, &writer_, &loop_->queue(), &loop_->queue(),
                          &arrived_);
  }

  void SendAnyNews() {
    if (is_sending_ || has_ended_ || has_sent_last_) return;
    const HealthCheckResponse status = service_.StatusOf(request_.service());
    if (service_.stopped_) {
      is_sending_ = has_sent_last_ = true;
      writer_.WriteAndFinish(status, {}, {grpc::UNAVAILABLE, "the server is stopping"}, &sent_);
    } else if (!std::exchange(has_sent_first_, true)) {
      is_sending_ = true;
      writer_.Write(status, &sent_);
    }
  }

 private:
  void Arrive(bool ok) {
    if (!ok) {  // The server is shutting down, and no other event follows.
      delete this;
      return;
    }
    service_.ServeWatchers(*loop_);
    Update([this] {
      service_.watchers_.insert(this);
      is_sending_ = false;
    });
  }

  template <typename Change>
  void Update(Change change) {
    std::unique_lock lock(service_.mutex_);
    change();
    if (is_sending_ || !has_ended_) return SendAnyNews();
    service_.watchers_.erase(this);
    lock.unlock();
    delete this;
  }

  const EventLoop::Hold loop_;
  HealthService& service_;
  grpc::ServerContext context_;
  HealthCheckRequest request_;
  grpc::ServerAsyncWriter<HealthCheckResponse> writer_{&context_};
  bool is_sending_ = true;  // Or yet to arrive: the call's end may be seen first.
  bool has_sent_first_ = false;
  bool has_sent_last_ = false;
  bool has_ended_ = false;
  EventLoop::Event arrived_{[this](bool ok) { Arrive(ok); }};
  EventLoop::Event sent_{[this](bool /*ok*/) { Update([this] { is_sending_ = false; }); }};
  EventLoop::Event ended_{[this](bool /*ok*/) { Update([this] { has_ended_ = true; }); }};
};

grpc::Status HealthService::Check(grpc::ServerContext* /*context*/,
                                  const HealthCheckRequest* request,
                                  HealthCheckResponse* response) {
  const std::lock_guard lock(mutex_);
  *response = StatusOf(request->service());
  if (response->status() != HealthCheckResponse::SERVICE_UNKNOWN) return grpc::Status::OK;
  return {grpc::NOT_FOUND, "the server has no such service"};
}

void HealthService::ServeWatchers(EventLoop& loop) { (new Watcher(*this, loop))->Expect(); }

void HealthService::Stop() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  for (Watcher* watcher : watchers_) watcher->SendAnyNews();
}

HealthCheckResponse HealthService::StatusOf(const std::string& service) const {
  HealthCheckResponse response;
  if (!service.empty() && !services_.contains(service)) {
    response.set_status(HealthCheckResponse::SERVICE_UNKNOWN);
  } else {
    response.set_status(stopped_ ? HealthCheckResponse::NOT_SERVING : HealthCheckResponse::SERVING);
  }
  return response;
}

}  // namespace kiln
