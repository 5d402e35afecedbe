#pragma once

#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

#include "server/transport/event_loop.h"
#include "server/transport/health_service.h"
#include "server/transport/method_table.h"
#include "server/transport/stall_watch.h"

namespace kiln {

// A gRPC server that an EventLoop polls, with the health service and a watch on stalled clients.
class LoopedServer {
 public:
  // `services` and `stalls` outlive it. The loop and gRPC's own pool each get `max_threads`.
  LoopedServer(grpc::ServerBuilder& builder,
               const std::vector<std::unique_ptr<MethodTable>>& services, StallWatch& stalls,
               int max_threads);
  ~LoopedServer() { Stop({}); }

  // False if it could not listen.
  bool is_serving() const { return server_ != nullptr; }
  // Takes no new calls, and cancels those that outlast `patience`.
  void Stop(std::chrono::seconds patience);

 private:
  HealthService health_;
  std::unique_ptr<grpc::Server> server_;
  EventLoop loop_;  // Last, since its events use the rest.
};

}  // namespace kiln
