#include "server/worker.h"

#include <algorithm>
#include <thread>

#include "absl/strings/str_cat.h"
#include "core/status.h"
#include "server/access/access.h"
#include "server/heap_trimmer.h"
#include "server/log.h"
#include "server/rpc/api.h"
#include "server/rpc/grpc_server.h"
#include "server/rpc/model_services.h"
#include "server/store/state_dir.h"
#include "server/supervisor/link.h"
#include "server/supervisor/signals.h"

namespace kiln {
namespace {

SchedulerLimits LimitsFor(const Device& device, const ServerFlags& flags) {
  SchedulerLimits limits = flags.queue;
  if (device.name() == "cpu") {
    limits.max_runs = std::max<int>(limits.max_runs, std::thread::hardware_concurrency());
  }
  return limits;
}

// Callers know the port. A GPU that has just failed must not be swapped for the CPU in silence.
void PrepareToTakeOver(const Board::Choices& choices, ServerFlags& flags) {
  flags.listen.port = choices.port;
  flags.device.kind = choices.on_cpu ? DeviceChoice::Kind::kCpu : DeviceChoice::Kind::kCuda;
}

void Announce(const ServerFlags& flags, const Address& address, const Device& device) {
  LogInfo(absl::StrCat("kilnd " KILN_VERSION " is listening on ", address.ToString(),
                       " with device ", device.name(), " (", device.description(),
                       ") and state in ", flags.state_dir.string()));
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
  const auto own_board = supervisor == nullptr ? std::make_unique<Board>() : nullptr;
  Board& board = own_board ? *own_board : supervisor->board();
  const bool takes_over = supervisor != nullptr && board.has_served;
  if (takes_over) PrepareToTakeOver(board.choices, flags);

  const std::jthread trimmer = TrimHeapAsItGrows();
  KILN_ASSIGN_OR_RETURN(const auto access, Access::Open(flags.access));
  KILN_ASSIGN_OR_RETURN(const StateDir state, StateDir::Open(flags.state_dir));
  KILN_ASSIGN_OR_RETURN(const auto cache,
                        ArtifactCache::Open(state.cache(), flags.max_cache_bytes));
  KILN_ASSIGN_OR_RETURN(const auto device, open_device(flags.device, *cache));
  Sentry sentry(board, state, std::bind_front(&Device::CheckHealth, device.get()));
  const GraphStore store(state);
  Api api(store, *device, *cache, sentry,
          {.queue = LimitsFor(*device, flags),
           .state_root = state.root(),
           .keep_jobs = std::chrono::seconds(flags.keep_jobs_s),
           .max_unnamed_bytes = flags.max_unnamed_bytes,
           .max_run_time = std::chrono::seconds(flags.max_run_s)});
  ModelServices models(api, store, state, flags.models);
  KILN_RETURN_IF_ERROR(takes_over ? models.TakeOver(supervisor->handover(), !flags.lazy_names)
                                  : models.Load(!flags.lazy_names));
  std::jthread metrics;
  if (supervisor != nullptr) {
    models.KeepUp(supervisor->handover());
    metrics = supervisor->AnswerWithMetrics(std::bind_front(&Api::MetricsText, &api));
  }
  KILN_ASSIGN_OR_RETURN(const auto server,
                        GrpcServer::Start(flags.listen, *access, flags.connections, api, models));
  board.choices = {server->address().port, device->name() == "cpu"};
  sentry.NoteReady();
  Announce(flags, server->address(), *device);

  while (StopRequests() == 0) AwaitSignal(std::chrono::hours(1));
  board.ready = false;
  // A supervised worker gets each signal twice when it is sent to the whole group.
  if (supervisor == nullptr) DieOnNextStop();
  LogInfo("stopping once the calls in flight are done");
  return absl::OkStatus();
}

}  // namespace kiln
