#pragma once

#include <mutex>
#include <set>
#include <string>

#include "grpc/health/v1/health.grpc.pb.h"
#include "server/transport/event_loop.h"

namespace kiln {

// gRPC's standard health service. The library's own starts threads that poll the connections too,
// and would hand each call over to the EventLoop. Thread-safe.
class HealthService final
    : public grpc::health::v1::Health::WithAsyncMethod_Watch<grpc::health::v1::Health::Service> {
 public:
  // The services that it vouches for, beside the server as a whole.
  explicit HealthService(std::set<std::string> services) : services_(std::move(services)) {}

  grpc::Status Check(grpc::ServerContext* context,
                     const grpc::health::v1::HealthCheckRequest* request,
                     grpc::health::v1::HealthCheckResponse* response) override;

  // Once the server has started. Watching holds no thread, since anyone may do it.
  void ServeWatchers(EventLoop& loop);
  // From now on nothing is serving. Watchers are told so, and their calls end.
  void Stop();

 private:
  class Watcher;

  // With the lock held.
  grpc::health::v1::HealthCheckResponse StatusOf(const std::string& service) const;

  const std::set<std::string> services_;
  std::mutex mutex_;
  bool stopped_ = false;
  std::set<Watcher*> watchers_;
};

}  // namespace kiln
