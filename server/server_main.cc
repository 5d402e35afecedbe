#include "server/server_main.h"

#include <cstdlib>

#include "core/status.h"
#include "server/log.h"
#include "server/supervisor/link.h"
#include "server/supervisor/signals.h"
#include "server/supervisor/supervisor.h"
#include "wire/grpc/mutex_checks.h"

// jemalloc's settings. Freed pages go back to the system within ten seconds, even when no call
// comes. Those of large messages wait as well, since faulting them in again would halve gRPC's
// throughput.
extern "C" const char* const malloc_conf =  // NOLINT(readability-identifier-naming)
    "background_thread:true,oversize_threshold:0";

namespace kiln {
namespace {

// This runs before the constructors of shared libraries, some of which start threads.
[[gnu::used, gnu::section(".preinit_array")]] void (*const kBeforeLibraries)() = BlockSignals;

absl::StatusOr<int> Serve(const ServerFlags& flags, char** argv, const DeviceFactory& open_device) {
  KILN_ASSIGN_OR_RETURN(const std::unique_ptr<Link> supervisor, Link::Inherit());
  if (!supervisor && flags.stop_on_eof) StopOnEndOfInput();
  if (!supervisor && flags.supervised)
    return Supervise(flags.state_dir, flags.metrics_listen, argv);
  TurnOffMutexChecks();
  KILN_RETURN_IF_ERROR(RunWorker(flags, open_device, supervisor.get()));
  return EXIT_SUCCESS;
}

}  // namespace

int ServerMain(int argc, char** argv, const DeviceFactory& open_device) {
  const std::variant<ServerFlags, int> parsed = ParseServerFlags(argc, argv);
  if (const int* exit_code = std::get_if<int>(&parsed)) return *exit_code;
  const auto& flags = std::get<ServerFlags>(parsed);
  SetLogLevel(flags.log_level);
  SetLimits(flags.limits);
  const absl::StatusOr<int> exit_code = Serve(flags, argv, open_device);
  if (!exit_code.ok()) LogError(std::string(exit_code.status().message()));
  return exit_code.value_or(EXIT_FAILURE);
}

}  // namespace kiln
