#pragma once

#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/support/method_handler.h>
#include <grpcpp/support/sync_stream.h>

#include <deque>
#include <string>
#include <utility>

namespace kiln {

// A service of gRPC's synchronous API, whose round trip is the shortest for one caller. Unlike
// generated code, it lets a method take any type that has grpc::SerializationTraits.
class MethodTable : public grpc::Service {
 protected:
  using Context = grpc::ServerContext;

  explicit MethodTable(std::string service) : service_(std::move(service)) {}

  // Each `body` takes a Context& and the two ends of the call, and gives a grpc::Status.

  template <typename In, typename Out, typename Body>
  void AddUnary(const char* name, Body body) {
    // gRPC made the request for this call alone, so the body may take from it.
    Add<grpc::internal::RpcMethodHandler<MethodTable, In, Out>>(
        name, Kind::NORMAL_RPC, [body](MethodTable*, Context* context, const In* in, Out* out) {
          return body(*context, const_cast<In&>(*in), *out);
        });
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
    const std::string& path = paths_.emplace_back("/" + service_ + "/" + name);
    AddMethod(new grpc::internal::RpcServiceMethod(path.c_str(), kind,
                                                   new Handler(std::move(function), this)));
  }

  const std::string service_;
  std::deque<std::string> paths_;  // gRPC keeps only pointers to them.
};

}  // namespace kiln
