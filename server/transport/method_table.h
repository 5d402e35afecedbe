#pragma once

#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/support/method_handler.h>
#include <grpcpp/support/sync_stream.h>

#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "server/transport/looped_method.h"

namespace kiln {

// A service whose methods each hold a thread until they are done. Unlike generated code, it lets a
// method take any type that has grpc::SerializationTraits.
class MethodTable : public grpc::Service {
 public:
  const std::string& name() const { return service_; }
  // The server must have each of these served.
  const std::vector<LoopedMethod>& looped_methods() const { return looped_; }

 protected:
  using Context = grpc::ServerContext;

  explicit MethodTable(std::string service) : service_(std::move(service)) {}

  // Each `body` takes a Context& and the two ends of the call, and gives a grpc::Status.

  template <typename In, typename Out, typename Body>
  void AddUnary(const char* name, Body body) {
    Add<grpc::internal::RpcMethodHandler<MethodTable, In, Out>>(
        name, Kind::NORMAL_RPC, [body](MethodTable*, Context* context, const In* in, Out* out) {
          return body(*context, *in, *out);
        });
  }

  // A unary method whose every microsecond counts.
  template <typename In, typename Out, typename Body>
  void AddLooped(const char* name, Body body) {
    const auto index = static_cast<int>(paths_.size());
    AddPath(name, Kind::NORMAL_RPC, nullptr);
    MarkMethodRaw(index);
    const auto expect = [this, index](Context& context, grpc::ByteBuffer& request,
                                      LoopedMethod::Responder& responder,
                                      grpc::ServerCompletionQueue& queue, void* tag) {
      RequestAsyncUnary(index, &context, &request, &responder, &queue, &queue, tag);
    };
    const auto answer = [body](Context& context, grpc::ByteBuffer& request,
                               grpc::ByteBuffer& reply) {
      In in;
      Out out;
      grpc::Status status = grpc::SerializationTraits<In>::Deserialize(&request, &in);
      if (status.ok()) status = body(context, in, out);
      bool owns_reply = false;
      return status.ok() ? grpc::SerializationTraits<Out>::Serialize(out, &reply, &owns_reply)
                         : status;
    };
    looped_.push_back({paths_.back(), expect, answer});
  }

  template <typename In, typename Out, typename Body>
  void AddClientStreaming(const char* name, Body body) {
    Add<grpc::internal::ClientStreamingHandler<MethodTable, In, Out>>(
        name, Kind::CLIENT_STREAMING,
        [body](MethodTable*, Context* context, grpc::ServerReader<In>* in, Out* out) {
          return body(*context, *in, *out);
        });
  }

  template <typename In, typename Out, typename Body>
  void AddServerStreaming(const char* name, Body body) {
    Add<grpc::internal::ServerStreamingHandler<MethodTable, In, Out>>(
        name, Kind::SERVER_STREAMING,
        [body](MethodTable*, Context* context, const In* in, grpc::ServerWriter<Out>* out) {
          return body(*context, *in, *out);
        });
  }

  // The body takes one stream in place of two ends.
  template <typename In, typename Out, typename Body>
  void AddTwoWay(const char* name, Body body) {
    Add<grpc::internal::BidiStreamingHandler<MethodTable, In, Out>>(
        name, Kind::BIDI_STREAMING,
        [body](MethodTable*, Context* context, grpc::ServerReaderWriter<Out, In>* stream) {
          return body(*context, *stream);
        });
  }

 private:
  using Kind = grpc::internal::RpcMethod::RpcType;

  template <typename Handler, typename Function>
  void Add(const char* name, Kind kind, Function function) {
    AddPath(name, kind, new Handler(std::move(function), this));
  }

  void AddPath(const char* name, Kind kind, grpc::internal::MethodHandler* handler) {
    const std::string& path = paths_.emplace_back("/" + service_ + "/" + name);
    AddMethod(new grpc::internal::RpcServiceMethod(path.c_str(), kind, handler));
  }

  const std::string service_;
  std::deque<std::string> paths_;  // gRPC keeps only pointers to them.
  std::vector<LoopedMethod> looped_;
};

}  // namespace kiln
