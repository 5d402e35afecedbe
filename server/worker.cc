#include "server/worker.h"

#include <algorithm>
#include <thread>

#include "absl/strings/str_cat.h"
#include "core/status.h"
#include "server/access/access.h"
#include "server/backend/backend.h"
#include "server/frontends/grpc_server.h"
#include "server/frontends/inference/service.h"
#include "server/frontends/rest/rest_server.h"
#include "server/log.h"
#include "server/store/state_dir.h"
#include "server/supervisor/link.h"
#include "server/supervisor/signals.h"

namespace kiln {
namespace {

// On a GPU, enough for one run's copies to overlap another's compute.
constexpr int kDeviceSlots = 4;

Backend::Settings BackendSettings(const ServerFlags& flags, const Device& device) {
  const int cores = static_cast<int>(std::thread::hardware_concurrency());
  return {.queue = {flags.max_queue_requests, flags.max_queue_bytes},
          .device_slots = device.name() == "cpu" ? std::max(kDeviceSlots, cores) : kDeviceSlots,
          .max_unnamed_bytes = flags.max_unnamed_bytes,
          .max_plan_bytes = flags.max_plan_bytes,
          .max_run_time = std::chrono::seconds(flags.max_run_s),
          .keep_jobs = std::chrono::seconds(flags.keep_jobs_s),
          .max_handle_bytes = flags.max_handle_bytes,
          .keep_handles = std::chrono::seconds(flags.keep_handles_s),
          .models = flags.models};
}

GrpcServer::Settings GrpcSettings(const ServerFlags& flags) {
  return {.address = flags.listen,
          .max_stall = std::chrono::seconds(flags.max_stall_s),
          .max_connection_age = std::chrono::seconds(flags.max_connection_age_s),
          .drain_time = kDrainTime};
}

RestServer::Settings RestSettings(const ServerFlags& flags, const Address& address) {
  return {.address = address,
          .max_stall = std::chrono::seconds(flags.max_stall_s),
          .max_body_bytes = flags.max_queue_bytes};
}

// Callers know the port. A GPU that has just failed must not be swapped for the CPU in silence.
void PrepareToTakeOver(const SharedState::Choices& choices, ServerFlags& flags) {
  flags.listen.port = choices.port;
  if (flags.http_listen) flags.http_listen->port = choices.http_port;
  flags.device.kind = choices.on_cpu ? DeviceChoice::Kind::kCpu : DeviceChoice::Kind::kCuda;
}

void Announce(const ServerFlags& flags, const Address& address, const Device& device) {
  LogInfo(absl::StrCat("kilnd " KILN_VERSION " is listening on ", address.ToString(),
                       " with device ", device.name(), " (", device.description(),
                       ") and state in ", flags.state_dir.string()));
}

void WarnIfExposed(const ServerFlags& flags, const Address& address) {
  if (address.IsLocal()) return;
  if (!flags.access.authenticates()) {
    LogWarning(address.host +
               " is not a loopback address, and there is no authentication: anyone who can reach "
               "it can upload and run graphs");
  } else if (!flags.access.has_tls()) {
    LogWarning("there is no TLS, so anyone who can see the traffic can read its tokens");
  }
}

}  // namespace

absl::Status RunWorker(ServerFlags flags, const DeviceFactory& open_device, Link* supervisor) {
  const auto own_shared = supervisor == nullptr ? std::make_unique<SharedState>() : nullptr;
  SharedState& shared = own_shared ? *own_shared : supervisor->shared();
  const bool takes_over = supervisor != nullptr && shared.has_served;
  if (takes_over) PrepareToTakeOver(shared.choices, flags);

  KILN_ASSIGN_OR_RETURN(const auto access, Access::Open(flags.access));
  KILN_ASSIGN_OR_RETURN(const StateDir state, StateDir::Open(flags.state_dir));
  KILN_ASSIGN_OR_RETURN(const auto cache,
                        ArtifactCache::Open(state.cache(), flags.max_cache_bytes));
  KILN_ASSIGN_OR_RETURN(const auto device, open_device(flags.device, *cache));
  Watchdog watchdog(shared, state, std::bind_front(&Device::CheckHealth, device.get()));
  Backend backend(state, *device, *cache, watchdog, BackendSettings(flags, *device));
  KILN_RETURN_IF_ERROR(takes_over ? backend.TakeOverNames(supervisor->handover(), !flags.lazy_names)
                                  : backend.LoadNames(!flags.lazy_names));
  std::jthread metrics;
  if (supervisor != nullptr) {
    backend.HandOverNames(supervisor->handover());
    metrics = supervisor->AnswerWithMetrics(std::bind_front(&Backend::MetricsText, &backend));
  }
  oip::Service inference(backend, *access);
  std::unique_ptr<RestServer> rest;
  if (flags.http_listen) {
    KILN_ASSIGN_OR_RETURN(rest, RestServer::Start(RestSettings(flags, *flags.http_listen), backend,
                                                  *access, inference));
    LogInfo(absl::StrCat(flags.access.has_tls() ? "HTTPS" : "HTTP", " is served on ",
                         rest->address().ToString()));
  }
  KILN_ASSIGN_OR_RETURN(const auto server,
                        GrpcServer::Start(GrpcSettings(flags), backend, *access, inference));
  shared.choices = {.port = server->address().port,
                    .on_cpu = device->name() == "cpu",
                    .http_port = rest ? rest->address().port : uint16_t{0}};
  watchdog.NoteReady();
  Announce(flags, server->address(), *device);
  WarnIfExposed(flags, rest && server->address().IsLocal() ? rest->address() : server->address());

  while (StopRequests() == 0) AwaitSignal(std::chrono::hours(1));
  shared.ready = false;
  // A supervised worker gets each signal twice when it is sent to the whole group.
  if (supervisor == nullptr) DieOnNextStop();
  if (rest) rest->Stop(kDrainTime);
  LogInfo("stopping once the calls in flight are done");
  return absl::OkStatus();
}

}  // namespace kiln
