#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/async_unary_call.h>
#include <grpcpp/support/byte_buffer.h>

#include <functional>
#include <string>

#include "server/transport/event_loop.h"
#include "server/transport/stall_watch.h"

namespace kiln {

// A unary method whose calls run on an EventLoop's threads.
struct LoopedMethod {
  using Responder = grpc::ServerAsyncResponseWriter<grpc::ByteBuffer>;

  // Takes calls until the server shuts down. This and the arguments outlive them.
  void Serve(EventLoop& loop, StallWatch& stalls) const;

  std::string path;
  // Asks gRPC for the next call.
  std::function<void(grpc::ServerContext&, grpc::ByteBuffer& request, Responder&,
                     grpc::ServerCompletionQueue&, void* tag)>
      expect;
  // May throw.
  std::function<grpc::Status(grpc::ServerContext&, grpc::ByteBuffer& request,
                             grpc::ByteBuffer& reply)>
      answer;
};

}  // namespace kiln
