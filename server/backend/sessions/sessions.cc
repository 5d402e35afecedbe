#include "server/backend/sessions/sessions.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lowering/import/state/step_program.h"

namespace kiln {
namespace {

constexpr size_t kRememberedDecoders = 256;
constexpr int kUnlimitedSlots = 1 << 24;
// More than any quota, and far from overflowing when a few are added.
constexpr int64_t kImmenseBytes = int64_t{1} << 56;

}  // namespace

Sessions::Sessions(Scheduler& scheduler, Engine& engine, HandleTable& handles, ThreadPool& threads)
    : scheduler_(scheduler),
      engine_(engine),
      handles_(handles),
      threads_(threads),
      table_(handles.idle_time()),
      turns_(threads, {.slots = kUnlimitedSlots}),
      decoders_(kRememberedDecoders) {}

absl::StatusOr<std::shared_ptr<Session>> Sessions::Open(const Caller& caller,
                                                        const std::string& reference,
                                                        const Request& request,
                                                        std::span<const FeedNames> feeds,
                                                        const std::string& id) {
  const Signature& signature = request.graph->program->signature();
  KILN_RETURN_IF_ERROR(engine_.CheckQuarantine(*request.graph));
  KILN_ASSIGN_OR_RETURN(const std::vector<Feed> matched, MatchFeeds(signature, feeds));
  const std::shared_ptr<Session> session(new Session{id.empty() ? table_.NewId() : id,
                                                     reference,
                                                     request.graph,
                                                     request.options,
                                                     matched,
                                                     {handles_, caller.tenant.name},
                                                     StepGraph(*request.graph, matched, {})});
  KILN_RETURN_IF_ERROR(session->charge.Set(StateBytes(signature, {})));
  KILN_RETURN_IF_ERROR(caller.Check());
  table_.Add(session);
  return session;
}

Task<absl::StatusOr<v1::Session>> Sessions::Describe(const Caller& caller,
                                                     std::shared_ptr<Session> session) {
  FairQueue::Turn turn(turns_, caller, session->id);
  KILN_CO_RETURN_IF_ERROR(co_await turn.Take());
  v1::Session message;
  message.set_id(session->id);
  message.set_graph(session->graph->digest.ToString());
  message.set_steps(session->steps);
  for (const Feed& feed : session->feeds) {
    message.add_fed_inputs(session->graph->input_names[feed.input]);
  }
  if (const std::optional<Sequence>& sequence = session->sequence) {
    message.mutable_tokens()->Add(sequence->tokens.begin(), sequence->tokens.end());
  }
  co_return std::move(message);
}

Task<absl::Status> Sessions::StartState(const Caller& caller, Session& session,
                                        std::vector<TensorType> zeros) {
  const std::shared_ptr<const Program>& program = session.graph->program;
  if (!zeros.empty() || !program->signature().state.empty()) {
    std::string variant = "start";
    for (const TensorType& type : zeros) absl::StrAppend(&variant, " ", ToString(type));
    Request request;
    request.graph = DeriveGraph(*session.graph, variant, StartProgram(program, std::move(zeros)));
    request.options.deterministic = true;  // There is nothing to tune.
    KILN_CO_ASSIGN_OR_RETURN(RunResult result, co_await scheduler_.Run(caller, request));
    session.state = std::move(result.state);
  }
  co_return absl::OkStatus();
}

absl::Status Sessions::Failed(const Session& session, const absl::Status& error) {
  if (!HasSpoiledState(error) || session.id.empty()) return error;
  table_.End(session, absl::StrCat("ended when a step failed while writing to its state: ",
                                   error.message().substr(0, 1000)));
  return {error.code(), absl::StrCat(error.message(),
                                     "; the step was writing to the session's state, so the "
                                     "session has ended")};
}

absl::Status CheckKeepsNoState(const LoadedGraph& graph) {
  const std::vector<TensorSpec>& state = graph.program->signature().state;
  if (state.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the program keeps state: it writes to its ", state[0].name,
                   state.size() > 1 ? absl::StrCat(" and ", state.size() - 1, " more") : "",
                   ", which a later run reads. Run it in a session: `kiln open GRAPH` prints an id "
                   "for `kiln run "
                   "--session ID`, and Python has `with model.session() as session:`"));
}

std::shared_ptr<const LoadedGraph> DeriveGraph(const LoadedGraph& graph, const std::string& variant,
                                               std::shared_ptr<const Program> program) {
  auto derived = std::make_shared<LoadedGraph>(graph);
  // It starts as the graph's does, so that its plans are forgotten with the graph's.
  absl::StrAppend(&derived->key, "/", Digest::Of(variant).Hex());
  derived->program = std::move(program);
  return derived;
}

std::shared_ptr<const LoadedGraph> StepGraph(const LoadedGraph& graph, std::vector<Feed> feeds,
                                             std::vector<int> written) {
  std::string variant = "step " + absl::StrJoin(written, ",");
  for (const Feed& feed : feeds) absl::StrAppend(&variant, " ", feed.output, "=", feed.input);
  return DeriveGraph(graph, variant,
                     StepProgram(graph.program, std::move(feeds), std::move(written)));
}

absl::StatusOr<bool> IsRepeatedStep(const Session& session, uint64_t number, size_t fingerprint) {
  if (number == 0)
    return absl::InvalidArgumentError("a session's steps are numbered from 1; set `step`");
  if (number == session.steps + 1) return false;
  if (number == session.steps && fingerprint == session.last_fingerprint) return true;
  return absl::AbortedError(absl::StrCat(
      "step ", number, " was not applied: ",
      number == session.steps
          ? "another request has taken that step, perhaps one whose reply was lost, and "
          : "",
      "the session's next step is ", session.steps + 1));
}

void AddDeviceInputs(std::span<const DeviceTensor> tensors, Request& request) {
  if (tensors.empty()) return;
  request.on_device.resize(request.inputs.size());
  request.on_device.insert(request.on_device.end(), tensors.begin(), tensors.end());
  request.inputs.resize(request.on_device.size());
}

int64_t BytesOf(std::span<const DeviceTensor> tensors) {
  int64_t bytes = 0;
  for (const DeviceTensor& tensor : tensors) bytes += ByteSize(tensor.type);
  return bytes;
}

int64_t StateBytes(const Signature& signature, std::span<const TensorType> others) {
  int64_t bytes = 0;
  const auto add = [&](const TensorType& type) {
    const int64_t more = CheckedByteSize(type) ? ByteSize(type) : kImmenseBytes;
    bytes = std::min(bytes + std::min(more, kImmenseBytes), kImmenseBytes);
  };
  for (const TensorType& type : others) add(type);
  for (const TensorSpec& spec : signature.state) {
    TensorType type{spec.dtype};
    for (const AxisSpec& axis : spec.axes) type.shape.push_back(axis.size);
    add(type);
  }
  return bytes;
}

}  // namespace kiln
