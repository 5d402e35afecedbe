// How a request is read, whichever call carries it.

#include <algorithm>
#include <type_traits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/backend/messages.h"
#include "server/frontends/kiln/kiln_service.h"
#include "server/runtime/inputs.h"

namespace kiln {
namespace {

constexpr size_t kMaxIdBytes = 128;

// Takes the priority, and the request's id or else a new one.
template <typename Message>
absl::Status DecodeCaller(const Message& message, Caller& caller) {
  if (message.request_id().size() > kMaxIdBytes) {
    return absl::InvalidArgumentError(absl::StrCat("request_id has over ", kMaxIdBytes, " bytes"));
  }
  caller.request_id = message.request_id().empty() ? NewRequestId() : message.request_id();
  if (!v1::Priority_IsValid(message.priority())) {
    return absl::InvalidArgumentError(absl::StrCat("there is no priority ", message.priority()));
  }
  if (message.priority() == v1::PRIORITY_LOW) caller.priority = Priority::kLow;
  if (message.priority() == v1::PRIORITY_HIGH) caller.priority = Priority::kHigh;
  return absl::OkStatus();
}

template <typename Message>
Task<absl::Status> ReadChunks(Call& call, wire::TensorDecoder& decoder) {
  while (true) {
    wire::WithPayload<Message> next;
    KILN_CO_ASSIGN_OR_RETURN(const bool has_come, co_await call.Read(next));
    if (!has_come) co_return absl::OkStatus();
    bool has_fields = !next.message.inputs().empty();
    if constexpr (requires { next.message.graph(); }) has_fields |= !next.message.graph().empty();
    if (has_fields) {
      co_return absl::InvalidArgumentError(
          "a stream carries one request: after the first message, set only `chunk`");
    }
    KILN_CO_RETURN_IF_ERROR(decoder.AddChunk(next.payload.chunk));
  }
}

// Finds the tensors that inputs name by handle, in the signature's order, and leaves empty tensors
// in their messages. Gives an empty list if there are none. `step` may be null.
absl::StatusOr<std::vector<std::optional<DeviceTensor>>> TakeHandles(
    HandleTable& handles, const Caller& caller, const LoadedGraph& graph,
    google::protobuf::RepeatedPtrField<v1::Tensor>& inputs, const wire::Payload& payload,
    Step* step) {
  std::vector<std::optional<DeviceTensor>> found;
  if (std::ranges::all_of(inputs, [](const v1::Tensor& t) { return t.handle().empty(); }))
    return found;
  std::vector<std::string> names;
  for (const v1::Tensor& input : inputs) names.push_back(input.name());
  KILN_ASSIGN_OR_RETURN(const std::vector<int> positions, BindInputs(graph.input_names, names));
  found.resize(inputs.size());
  if (step != nullptr) step->handles.resize(inputs.size());
  for (int i = 0; i < inputs.size(); ++i) {
    v1::Tensor& input = inputs[i];
    if (input.handle().empty()) continue;
    const std::string label = absl::StrCat("input '", graph.input_names[positions[i]], "': ");
    const absl::StatusOr<DeviceTensor> tensor = handles.Find(caller.tenant.name, input.handle());
    if (!tensor.ok()) return absl::NotFoundError(absl::StrCat(label, tensor.status().message()));
    found[positions[i]] = *tensor;
    if (step != nullptr) step->handles[positions[i]] = input.handle();
    input.clear_name();
    input.clear_dtype();
    input.clear_shape();
    input.clear_handle();
    if (input.ByteSizeLong() > 0 || (i < std::ssize(payload.raw) && !payload.raw[i].empty())) {
      return absl::InvalidArgumentError(label + "give a handle or elements, not both");
    }
    input.set_name(names[i]);
    wire::EncodeType(HostTensor().type(), input);
  }
  return found;
}

}  // namespace

template <typename Message>
Task<absl::StatusOr<Request>> KilnService::ReadRequest(Caller& caller,
                                                       wire::WithPayload<Message>& first,
                                                       Reading reading, v1::Timings& timings) {
  constexpr bool kIsRun = std::is_same_v<Message, v1::RunRequest>;
  Stopwatch stopwatch;
  Message& message = first.message;
  if constexpr (kIsRun) {
    KILN_CO_RETURN_IF_ERROR(DecodeCaller(message, caller));
    for (const auto& handle : message.release())
      backend_.handles().Release(caller.tenant.name, handle);
  }
  KILN_CO_RETURN_IF_ERROR(
      backend_.Admit(caller, DecodedBytes(message.inputs(), first.payload), reading.destination));
  Request request;
  if constexpr (kIsRun) {
    if (message.has_inline_graph()) {
      KILN_CO_RETURN_IF_ERROR(co_await StoreInlineGraph(caller, message));
    }
    if (!message.session().empty()) {
      if (reading.step == nullptr) {
        co_return absl::InvalidArgumentError(
            "a job outlives sessions, and cannot be a step of one");
      }
      KILN_CO_ASSIGN_OR_RETURN(request, co_await NewStep(caller, message, *reading.step));
    }
  }
  if (request.graph == nullptr) {
    KILN_CO_ASSIGN_OR_RETURN(
        request, co_await backend_.NewRequest(caller, message.graph(), message.options()));
  }
  if constexpr (!std::is_same_v<Message, v1::BenchRequest>) request.tune = message.tune();
  if constexpr (kIsRun) request.keeps_outputs = message.keep_outputs();
  timings.set_load_us(stopwatch.Lap());

  KILN_CO_ASSIGN_OR_RETURN(request.on_device,
                           TakeHandles(backend_.handles(), caller, *request.graph,
                                       *message.mutable_inputs(), first.payload, reading.step));
  wire::TensorDecoder decoder = backend_.NewDecoder();
  KILN_CO_RETURN_IF_ERROR(AddInputs(*message.mutable_inputs(), first.payload, decoder));
  if (reading.chunks == Reading::Chunks::kStream) {
    KILN_CO_RETURN_IF_ERROR(co_await ReadChunks<Message>(*reading.call, decoder));
  } else if (reading.chunks == Reading::Chunks::kTransfer &&
             std::ranges::any_of(message.inputs(), &v1::Tensor::chunked)) {
    KILN_CO_RETURN_IF_ERROR(co_await AwaitTransfer(caller, *reading.call, decoder));
  }
  KILN_CO_ASSIGN_OR_RETURN(std::vector<NamedTensor> given, decoder.Finish());
  if (!given.empty() || reading.if_no_inputs == Reading::IfNoInputs::kRefuse) {
    KILN_CO_ASSIGN_OR_RETURN(request.inputs, OrderInputs(*request.graph, std::move(given)));
  } else if (reading.if_no_inputs == Reading::IfNoInputs::kMakeUp) {
    const Signature& signature = request.graph->program->signature();
    KILN_CO_ASSIGN_OR_RETURN(request.inputs,
                             co_await backend_.scheduler().MakeUpInputs(caller, signature));
  }
  timings.set_input_us(stopwatch.Lap());
  co_return std::move(request);
}

template Task<absl::StatusOr<Request>> KilnService::ReadRequest(Caller&, RunCall&, Reading,
                                                                v1::Timings&);
template Task<absl::StatusOr<Request>> KilnService::ReadRequest(
    Caller&, wire::WithPayload<v1::CompileRequest>&, Reading, v1::Timings&);
template Task<absl::StatusOr<Request>> KilnService::ReadRequest(
    Caller&, wire::WithPayload<v1::ExplainRequest>&, Reading, v1::Timings&);
template Task<absl::StatusOr<Request>> KilnService::ReadRequest(
    Caller&, wire::WithPayload<v1::BenchRequest>&, Reading, v1::Timings&);
template Task<absl::StatusOr<Request>> KilnService::ReadRequest(
    Caller&, wire::WithPayload<v1::DebugRequest>&, Reading, v1::Timings&);

Task<absl::Status> KilnService::KeepTensors(Caller& caller, Call& call) {
  wire::WithPayload<v1::KeepTensorsRequest> first;
  KILN_CO_RETURN_IF_ERROR(co_await call.ReadFirst(first));
  v1::KeepTensorsRequest& message = first.message;
  for (const auto& handle : message.release())
    backend_.handles().Release(caller.tenant.name, handle);
  KILN_CO_RETURN_IF_ERROR(backend_.Admit(caller, DecodedBytes(message.inputs(), first.payload)));
  wire::TensorDecoder decoder = backend_.NewDecoder();
  KILN_CO_RETURN_IF_ERROR(AddInputs(*message.mutable_inputs(), first.payload, decoder));
  KILN_CO_RETURN_IF_ERROR(co_await ReadChunks<v1::KeepTensorsRequest>(call, decoder));
  KILN_CO_ASSIGN_OR_RETURN(const std::vector<NamedTensor> given, decoder.Finish());
  KILN_CO_ASSIGN_OR_RETURN(const std::vector<std::string> handles,
                           co_await backend_.Keep(caller, given));
  v1::KeepTensorsResponse response;
  for (size_t i = 0; i < given.size(); ++i) {
    v1::Tensor& tensor = *response.add_tensors();
    tensor.set_name(given[i].name);
    tensor.set_handle(handles[i]);
    wire::EncodeType(given[i].tensor.type(), tensor);
  }
  call.SetReply(response);
  co_return absl::OkStatus();
}

Task<absl::Status> KilnService::Generate(Caller& caller, Call& call) {
  v1::GenerateRequest message;
  KILN_CO_RETURN_IF_ERROR(co_await call.ReadFirst(message));
  KILN_CO_RETURN_IF_ERROR(DecodeCaller(message, caller));
  KILN_CO_RETURN_IF_ERROR(backend_.Admit(caller, static_cast<int64_t>(message.SpaceUsedLong())));
  Sessions& sessions = backend_.sessions();
  std::shared_ptr<Session> session;
  Request request;
  if (message.session().empty()) {
    KILN_CO_ASSIGN_OR_RETURN(
        request, co_await backend_.NewRequest(caller, message.graph(), message.options()));
  } else {
    KILN_CO_ASSIGN_OR_RETURN(session, sessions.table().Find(caller.tenant.name, message.session()));
    KILN_CO_ASSIGN_OR_RETURN(
        request, co_await backend_.NewStep(caller, *session, message.graph(), message.options()));
  }
  int64_t uncounted_prompt = message.tokens_size();
  const SendTokens send = [&](const v1::GenerateResponse& reply) {
    backend_.name_metrics().CountTokens(*request.graph, std::exchange(uncounted_prompt, 0),
                                        reply.tokens_size());
    return call.Write(reply);
  };
  co_return co_await sessions.Generate(caller, request, message, session, send);
}

Task<absl::Status> KilnService::AwaitTransfer(const Caller& caller, Call& call,
                                              wire::TensorDecoder& decoder) {
  const auto inputs =
      transfers_.Open(caller.tenant, Transfer::Direction::kIn, decoder.TakeUnfilled());
  RunReply invitation;
  invitation.message.set_transfer(inputs->id());
  KILN_CO_RETURN_IF_ERROR(co_await call.Write(invitation));
  RunCall go_on;
  const absl::StatusOr<bool> read = co_await call.Read(go_on, kTimeToTransfer);
  KILN_CO_RETURN_IF_ERROR(read.status());
  co_return inputs->CheckComplete();
}

}  // namespace kiln
