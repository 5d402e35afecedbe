#include "server/transport/looped_server.h"

#include <grpcpp/resource_quota.h>

#include <set>
#include <string>
#include <utility>

namespace kiln {
namespace {

std::set<std::string> NamesOf(const std::vector<std::unique_ptr<MethodTable>>& services) {
  std::set<std::string> names;
  for (const auto& service : services) names.insert(service->name());
  return names;
}

}  // namespace

// With a queue that is polled, gRPC's threads for the other methods leave the connections to it.
LoopedServer::LoopedServer(grpc::ServerBuilder& builder,
                           const std::vector<std::unique_ptr<MethodTable>>& services,
                           StallWatch& stalls, int max_threads)
    : health_(NamesOf(services)),
      loop_(builder.AddCompletionQueue(/*is_frequently_polled=*/true), max_threads) {
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(max_threads));
  builder.RegisterService(&health_);
  std::vector<std::string> looped_paths;
  for (const auto& service : services) {
    builder.RegisterService(service.get());
    for (const LoopedMethod& method : service->looped_methods())
      looped_paths.push_back(method.path);
  }
  std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> interceptors;
  interceptors.push_back(stalls.WatchReplies(std::move(looped_paths)));
  builder.experimental().SetInterceptorCreators(std::move(interceptors));
  server_ = builder.BuildAndStart();
  if (!server_) return;

  loop_.Start();
  health_.ServeWatchers(loop_);
  for (const auto& service : services) {
    for (const LoopedMethod& method : service->looped_methods()) method.Serve(loop_, stalls);
  }
}

void LoopedServer::Stop(std::chrono::seconds patience) {
  health_.Stop();
  if (server_) server_->Shutdown(std::chrono::system_clock::now() + patience);
}

}  // namespace kiln
