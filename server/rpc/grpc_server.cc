#include "server/rpc/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/server_builder.h>

#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/rpc/api.h"
#include "server/rpc/kiln_service.h"
#include "server/rpc/model_services.h"
#include "server/rpc/reception.h"
#include "server/rpc/transfer_service.h"
#include "server/supervisor/board.h"
#include "server/transport/looped_server.h"
#include "server/transport/server_options.h"

namespace kiln {
namespace {

// Each call has a thread. These are for the calls that are not in the queue, such as uploads.
constexpr int kSpareThreads = 4096;
// A ping finds a client whose host has gone without closing its connections.
constexpr int kPingPeriodMs = 60'000;

absl::Status CannotListen(const Address& address, const char* reason) {
  return absl::UnavailableError(absl::StrCat("cannot listen on ", address.ToString(), ": ", reason,
                                             "; choose another address with --listen"));
}

}  // namespace

struct GrpcServer::State {
  State(const Access& access, std::chrono::seconds max_stall, Api& api, ModelServices& models)
      : reception(access, std::bind_front(&Api::Report, &api)),
        stalls(max_stall),
        services(models.MakeServices(reception)) {
    services.push_back(MakeKilnService(api, reception, stalls));
    services.push_back(MakeTransferService(api.transfers(), reception));
  }

  Reception reception;
  StallWatch stalls;
  std::vector<std::unique_ptr<MethodTable>> services;
  std::optional<LoopedServer> server;
};

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const Address& address,
                                                              const Access& access,
                                                              const ConnectionLimits& limits,
                                                              Api& api, ModelServices& models) {
  // gRPC would take the path over, and leave the other server running out of reach.
  if (!address.socket_path.empty() && IsListening(address.socket_path)) {
    return CannotListen(address, "it is in use");
  }
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();

  auto state =
      std::make_unique<State>(access, std::chrono::seconds(limits.max_stall_s), api, models);
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address.ToString(), access.MakeCredentials(), &port);
  ApplyServerOptions(builder);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPingPeriodMs);
  // Calls in flight may take any time to finish.
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                             static_cast<int>(limits.max_age_s * 1000));
  state->server.emplace(builder, state->services, state->stalls,
                        static_cast<int>(api.scheduler().limits().max_requests) + kSpareThreads);
  if (!state->server->is_serving()) {
    return CannotListen(address, "it is in use, or cannot be bound here");
  }

  Address bound = address;
  if (bound.socket_path.empty()) bound.port = static_cast<uint16_t>(port);
  return std::unique_ptr<GrpcServer>(new GrpcServer(std::move(bound), std::move(state)));
}

GrpcServer::GrpcServer(Address address, std::unique_ptr<State> state)
    : address_(std::move(address)), state_(std::move(state)) {}

GrpcServer::~GrpcServer() { state_->server->Stop(kDrainTime); }

}  // namespace kiln
