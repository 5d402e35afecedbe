#include "server/backend/backend.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/printable_text.h"
#include "kiln/jobs/extras.pb.h"
#include "server/backend/debug/debugger.h"
#include "server/backend/memory_reports.h"
#include "server/backend/messages.h"
#include "server/log.h"
#include "server/periodic.h"
#include "server/runtime/host_memory.h"
#include "server/runtime/inputs.h"
#include "server/supervisor/handover.h"

namespace kiln {
namespace {

// What a tenant may have open beside its requests: uploads, idle streams and waits for jobs.
constexpr int64_t kSpareCalls = 4096;

absl::Status ParseWatched(Watchdog& watchdog, const Tenant& tenant, const Digest& digest,
                          const std::function<absl::Status()>& parse) {
  const absl::StatusOr<Watchdog::Watch> watch = WatchCompiling(&watchdog, {tenant.name, digest});
  return watch.ok() ? parse() : watch.status();
}

int64_t QuarterOfMemory(const Device& device) {
  const int64_t limit = device.stats().memory_limit_bytes;
  return (limit > 0 ? limit : HostMemoryBytes()) / 4;
}

}  // namespace

Backend::Backend(const StateDir& state, Device& device, ArtifactCache& cache, Watchdog& watchdog,
                 const Settings& settings)
    : watchdog_(watchdog),
      device_name_(device.name()),
      store_(state),
      calls_("table of open calls", {settings.queue.requests + 2 * kSpareCalls, 0}),
      queue_("queue", settings.queue),
      job_inbox_("inbox for jobs", settings.queue),
      engine_(device, cache, {.host_bytes = settings.max_plan_bytes},
              {&watchdog, settings.max_run_time}),
      handles_({.bytes = settings.max_handle_bytes.value_or(QuarterOfMemory(device)),
                .idle_time = settings.keep_handles}),
      catalog_(store_, {.unnamed_bytes = settings.max_unnamed_bytes,
                        .on_eviction = std::bind_front(&Engine::Forget, &engine_),
                        .supervise = std::bind_front(ParseWatched, std::ref(watchdog))}),
      scheduler_(engine_, threads_, {.slots = settings.device_slots},
                 [this](const Request& request, const absl::StatusOr<RunResult>& result) {
                   metrics_.CountRun(result);
                   metrics_.by_name().CountRun(*request.graph, result);
                 }),
      sessions_(scheduler_, engine_, handles_, threads_),
      expiry_(Periodically(std::chrono::seconds(1),
                           [this] {
                             handles_.Expire(HandleTable::Clock::now());
                             sessions_.table().Expire(SessionTable::Clock::now());
                           })),
      graphs_(store_, catalog_, scheduler_),
      warmer_(graphs_, scheduler_, queue_, threads_),
      names_(NameStore(state), catalog_, graphs_, warmer_),
      repository_(settings.models, store_, graphs_, names_),
      jobs_(state, settings.keep_jobs, threads_, std::bind_front(&Backend::RunJob, this)) {}

absl::Status Backend::LoadNames(bool warm_up_stored_names) {
  return CatchingAll([&] {
    names_.Restore();
    if (warm_up_stored_names) names_.WarmUpAll();
    return repository_.LoadFolder(Tenant());
  });
}

absl::Status Backend::TakeOverNames(const Handover& handover, bool warm_up_later_names) {
  KILN_ASSIGN_OR_RETURN(const std::string bytes, handover.Read());
  v1::ListNamesResponse unstored;
  if (!unstored.ParseFromString(bytes)) return absl::DataLossError("the handover is damaged");
  return CatchingAll([&] {
    names_.Restore();
    if (warm_up_later_names) names_.WarmUpLaterNames();
    for (const v1::NamedGraph& named : unstored.graphs()) repository_.Resume(Tenant(), named);
    return absl::OkStatus();
  });
}

// Only the default tenant has the folder, and so names that are not stored.
void Backend::HandOverNames(const Handover& handover) {
  names_.WatchUnstored(Tenant(), [&handover](const v1::ListNamesResponse& unstored) {
    const absl::Status written = handover.Write(unstored.SerializeAsString());
    if (!written.ok()) LogError(std::string(written.message()));
  });
}

absl::StatusOr<Admission::Reservation> Backend::AdmitCall(const Tenant& tenant) {
  if (tenant.max_requests > Tenant::kUnlimited - kSpareCalls) return calls_.Admit(tenant, 0);
  return calls_.Admit({.name = tenant.name, .max_requests = tenant.max_requests + kSpareCalls}, 0);
}

absl::Status Backend::Admit(Caller& caller, int64_t bytes, Destination destination) {
  const bool is_run = destination == Destination::kQueue;
  auto reservation = (is_run ? queue_ : job_inbox_).Admit(caller.tenant, bytes);
  if (!reservation.ok()) {
    if (is_run) metrics_.CountRun(reservation.status());
    return reservation.status();
  }
  caller.reservation = *std::move(reservation);
  return absl::OkStatus();
}

Task<absl::StatusOr<Request>> Backend::NewRequest(const Caller& caller, const std::string& graph,
                                                  const v1::Options& options) {
  Request request;
  KILN_CO_ASSIGN_OR_RETURN(request.options, DecodeOptions(options));
  if (options.has_seed()) request.seed = options.seed();
  KILN_CO_ASSIGN_OR_RETURN(request.graph, co_await graphs_.Find(caller, graph));
  if (options.precision() == v1::PRECISION_UNSPECIFIED) {
    request.options.precision = request.graph->precision;
  }
  if (options.quantize() == v1::QUANTIZE_UNSPECIFIED) {
    request.options.quantize = request.graph->quantize;
  }
  co_return std::move(request);
}

Task<absl::StatusOr<Request>> Backend::NewStep(const Caller& caller, const Session& session,
                                               const std::string& graph,
                                               const v1::Options& options) {
  const std::string digest = session.graph->digest.ToString();
  if (!graph.empty() && graph != session.reference && graph != digest) {
    KILN_CO_ASSIGN_OR_RETURN(const auto other, co_await graphs_.Find(caller, graph));
    if (other->digest != session.graph->digest) {
      co_return absl::InvalidArgumentError("the session belongs to another graph, " + digest);
    }
  }
  KILN_CO_ASSIGN_OR_RETURN(const CompileOptions asked, DecodeOptions(options));
  const CompileOptions& own = session.options;
  if ((options.precision() != v1::PRECISION_UNSPECIFIED && asked.precision != own.precision) ||
      (options.quantize() != v1::QUANTIZE_UNSPECIFIED && asked.quantize != own.quantize) ||
      (asked.deterministic && !own.deterministic) ||
      (!asked.skipped_rungs.empty() && asked.skipped_rungs != own.skipped_rungs)) {
    co_return absl::InvalidArgumentError(
        "the session was opened with another precision or other options; leave them out of its "
        "steps, or open a session with these");
  }
  Request request;
  request.graph = session.graph;
  request.options = own;
  if (options.has_seed()) request.seed = options.seed();
  co_return std::move(request);
}

wire::TensorDecoder Backend::NewDecoder() const {
  return wire::TensorDecoder("input", HostMemoryBytes(), [this](TensorType type) {
    return engine_.device().NewHostTensor(std::move(type));
  });
}

Task<absl::StatusOr<v1::DebugResponse>> Backend::Debug(Caller& caller, Request& request,
                                                       std::vector<std::string> to_save) {
  KILN_CO_RETURN_IF_ERROR(co_await BringInputsToHost(caller, request));
  auto debugging = DebugRun(engine_, scheduler_, caller, request, std::move(to_save));
  co_return co_await debugging;
}

absl::StatusOr<JobStatus> Backend::Submit(const Caller& caller, const Request& request,
                                          v1::Priority priority) {
  KILN_RETURN_IF_ERROR(CheckKeepsNoState(*request.graph));
  v1::RunRequest stored;
  stored.set_graph(request.graph->digest.ToString());
  *stored.mutable_options() = EncodeOptions(request);
  stored.set_tune(request.tune);
  stored.set_priority(priority);
  stored.set_request_id(caller.request_id);
  JobPayload payload{.graph = request.graph->digest};
  for (const HostTensor& input : request.inputs) {
    wire::Encode(input, wire::Encoding::kChunked, *stored.add_inputs());
    payload.bytes.push_back(input.storage());
  }
  jobs::Extras extras;
  for (const auto& output : request.graph->program->signature().outputs) {
    extras.add_output_names(output.name);
  }
  extras.set_name(request.graph->name);
  if (!extras.name().empty()) extras.set_version(request.graph->version);
  payload.message = stored.SerializeAsString() + extras.SerializeAsString();
  return jobs_.Submit(caller, payload);
}

Task<absl::StatusOr<JobPayload>> Backend::RunJob(Caller& caller, const JobPayload& stored) {
  absl::StatusOr<JobPayload> reply = co_await RunStored(caller, stored);
  if (!reply.ok()) co_return Report("Job", caller.request_id, reply.status());
  co_return std::move(reply);
}

Task<absl::StatusOr<JobPayload>> Backend::RunStored(Caller& caller, const JobPayload& stored) {
  Stopwatch stopwatch;
  v1::RunRequest message;
  jobs::Extras extras;
  KILN_CO_RETURN_IF_ERROR(stored.Parse(message));
  KILN_CO_RETURN_IF_ERROR(stored.Parse(extras));
  caller.request_id = message.request_id();
  caller.reservation = queue_.Force(caller.tenant, wire::SizeOf(stored.bytes));
  KILN_CO_ASSIGN_OR_RETURN(Request request,
                           co_await NewRequest(caller, message.graph(), message.options()));
  request.tune = message.tune();
  if (!extras.name().empty()) {
    auto named = std::make_shared<LoadedGraph>(*request.graph);
    named->name = extras.name();
    named->version = extras.version();
    request.graph = std::move(named);
  }
  wire::WithPayload<v1::RunResponse> reply;
  v1::RunResponse& response = reply.message;
  response.mutable_timings()->set_load_us(stopwatch.Lap());

  wire::TensorDecoder decoder = NewDecoder();
  wire::Payload payload;
  payload.chunk = stored.bytes;
  KILN_CO_RETURN_IF_ERROR(AddInputs(*message.mutable_inputs(), payload, decoder));
  KILN_CO_ASSIGN_OR_RETURN(std::vector<NamedTensor> given, decoder.Finish());
  KILN_CO_ASSIGN_OR_RETURN(request.inputs, OrderInputs(*request.graph, std::move(given)));
  response.mutable_timings()->set_input_us(stopwatch.Lap());

  KILN_CO_ASSIGN_OR_RETURN(const RunResult result, co_await scheduler_.Run(caller, request));
  EncodeOutputs(request.graph->program->signature(), result.outputs, wire::Encoding::kChunked,
                reply);
  for (int i = 0; i < std::min(extras.output_names_size(), response.outputs_size()); ++i) {
    response.mutable_outputs(i)->set_name(extras.output_names(i));
  }
  response.set_request_id(caller.request_id);
  EncodeVersion(*request.graph, response);
  Summarize(result, device_name_, stopwatch.elapsed_us(), response);
  JobPayload kept;
  kept.message = response.SerializeAsString();
  for (const HostTensor& output : result.outputs) kept.bytes.push_back(output.storage());
  co_return std::move(kept);
}

v1::GetStatusResponse Backend::StatusFor(const Tenant& tenant) {
  const DeviceStats stats = engine_.device().stats();
  const ExecutableCache::Counts plans = engine_.counts();
  v1::GetStatusResponse status;
  status.set_version(KILN_VERSION);
  status.set_device(device_name_);
  status.set_device_description(engine_.device().description());
  status.set_uptime_s(uptime_.elapsed_us() / 1e6);
  status.set_memory_used_bytes(stats.memory_used_bytes);
  status.set_memory_limit_bytes(stats.memory_limit_bytes);
  status.set_graphs_in_memory(static_cast<int64_t>(catalog_.loaded_count()));
  status.set_plans_in_memory(plans.in_memory);
  status.set_plans_compiled(plans.compiled);
  status.set_plans_tuned(plans.tuned);
  status.set_plans_read_from_disk(plans.read_from_disk);
  status.set_plans_in_progress(scheduler_.plans_in_progress());
  status.set_kernels_compiled(stats.kernels_compiled);
  status.set_restarts(watchdog_.restarts());
  status.set_tenant(tenant.name);
  const HandleTable::Usage kept = handles_.usage(tenant.name);
  status.set_handles(kept.count);
  status.set_handle_bytes(kept.bytes);
  const HandleTable::Usage sessions = handles_.charged(tenant.name);
  status.set_sessions(sessions.count);
  status.set_session_bytes(sessions.bytes);
  AddGraphMemory(tenant, engine_.memory(), names_.InEffect()[tenant.name], status);
  for (const auto& [graph, reason] : watchdog_.quarantine().graphs()) {
    if (graph.tenant() != tenant.name) continue;
    v1::QuarantinedGraph& entry = *status.add_quarantined();
    entry.set_digest(graph.digest().ToString());
    entry.set_reason(reason);
  }
  return status;
}

absl::StatusOr<bool> Backend::LiftQuarantine(const Caller& caller, const Digest& graph) {
  const GraphId id(caller.tenant.name, graph);
  KILN_RETURN_IF_ERROR(caller.Check());
  KILN_ASSIGN_OR_RETURN(const bool lifted, watchdog_.quarantine().Lift(id));
  if (lifted) LogInfo("lifted the quarantine of " + id.ToString());
  return lifted;
}

std::string Backend::MetricsText() {
  const DeviceStats stats = engine_.device().stats();
  const ExecutableCache::Counts plans = engine_.counts();
  const Admission::Load load = queue_.load();
  std::vector<Metrics::Reading> readings;
  const auto add = [&](const char* name, const char* help, int64_t value) {
    readings.push_back({name, help, static_cast<double>(value)});
  };
  add("kiln_device_memory_used_bytes", "Device memory in use.", stats.memory_used_bytes);
  add("kiln_device_memory_limit_bytes", "The most it may be.", stats.memory_limit_bytes);
  add("kiln_plans_in_memory", "Plans that are ready to run.", plans.in_memory);
  add("kiln_plans_compiled_total", "Plans compiled, of any tier.", plans.compiled);
  add("kiln_queue_requests", "Requests that arrive, wait, compile or run.", load.requests);
  add("kiln_queue_bytes", "The size of their inputs.", load.bytes);
  const HandleTable::Usage kept = handles_.total_usage();
  add("kiln_handles", "Tensors that clients keep on the device.", kept.count);
  add("kiln_handle_bytes", "Their size.", kept.bytes);
  const HandleTable::Usage sessions = handles_.total_charged();
  add("kiln_sessions", "Open sessions, and answers that are being generated.", sessions.count);
  add("kiln_session_bytes", "The memory that is set aside for them.", sessions.bytes);
  add("kiln_jobs_unfinished", "Jobs that have not ended.", jobs_.unfinished_count());
  add("kiln_graphs_quarantined", "Graphs that are kept from running.",
      std::ssize(watchdog_.quarantine().graphs()));
  return metrics_.ToText(readings, GaugesOfNames(engine_.memory(), names_.InEffect()));
}

absl::Status Backend::Report(const char* call, const std::string& request_id,
                             const absl::Status& status) {
  if (status.ok()) return status;
  metrics_.CountError(call, status.code());
  const std::string message = PrintableError(
      absl::StrCat(status.message(), request_id.empty() ? "" : " [request " + request_id + "]"));
  const auto log = absl::IsInternal(status) ? LogError : LogInfo;
  log(absl::StrCat(call, " failed with ", absl::StatusCodeToString(status.code()), ": ", message));
  return {status.code(), message};
}

}  // namespace kiln
