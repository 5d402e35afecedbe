#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/backend/sessions/cache_sizes_in_use.h"
#include "server/backend/sessions/session_table.h"
#include "server/backend/sessions/token_sender.h"
#include "server/runtime/once_cache.h"
#include "server/scheduler/scheduler.h"

namespace kiln {

// What a run has to do with state, beside its Request.
struct Step {
  std::shared_ptr<Session> session;  // Null for a run outside any.
  // Absent in a protocol that has no step numbers, whose clients never retry.
  std::optional<uint64_t> number;
  std::string request_id;  // If the client chose it.
  // Empty, or for each of the request's inputs the handle that it came from, if any.
  std::vector<std::string> handles;
};

// Runs programs with their state: sessions, writes to handles, and generation. Each step is an
// ordinary request for a program that takes the state and gives the next. Thread-safe.
class Sessions {
 public:
  // The references outlive it.
  Sessions(Scheduler& scheduler, Engine& engine, HandleTable& handles, ThreadPool& threads);

  // `request` has the graph and the options. With no `id`, one is made up.
  absl::StatusOr<std::shared_ptr<Session>> Open(const Caller& caller, const std::string& reference,
                                                const Request& request,
                                                std::span<const FeedNames> feeds,
                                                const std::string& id = "");
  Task<absl::StatusOr<v1::Session>> Describe(const Caller& caller,
                                             std::shared_ptr<Session> session);

  // The session's graph with only the inputs that a step gives: those that are not fed, and those
  // that it names. Use it to read the step's inputs, and as its Request's graph.
  static std::shared_ptr<const LoadedGraph> GraphForStep(const Session& session,
                                                         std::span<const std::string> given_names);

  // Says which outputs come back from a step.
  static const Signature& SignatureOfReply(const Request& request, const Step& step) {
    return (step.session ? step.session->step_graph : request.graph)->program->signature();
  }

  // As Scheduler::Run(), which it is for a program with no state that writes to no handle. Call
  // KeepWrites() once the reply is sure to be sent.
  Task<absl::StatusOr<RunResult>> Run(const Caller& caller, const Request& request,
                                      const Step& step);
  absl::Status KeepWrites(const Caller& caller, const Request& request, const Step& step,
                          const RunResult& result);

  // `request` has the graph and the options, and `session` may be null. See generation.cc.
  Task<absl::Status> Generate(const Caller& caller, const Request& request,
                              v1::GenerateRequest& message, std::shared_ptr<Session> session,
                              const SendTokens& send);

  SessionTable& table() { return table_; }

 private:
  class Generation;

  Task<absl::StatusOr<RunResult>> RunStep(const Caller& caller, const Request& request,
                                          const Step& step);
  // Sets the session's state to `zeros`, and the program's own as it was exported.
  Task<absl::Status> StartState(const Caller& caller, Session& session,
                                std::vector<TensorType> zeros);
  // Ends the session if the run's error says that its state is spoiled.
  absl::Status Failed(const Session& session, const absl::Status& error);

  Scheduler& scheduler_;
  Engine& engine_;
  HandleTable& handles_;
  ThreadPool& threads_;
  SessionTable table_;
  FairQueue turns_;  // It limits nothing but a session's steps, which go one at a time.
  OnceCache<const Decoder> decoders_;
  CacheSizesInUse cache_sizes_;
  Strand token_writes_{threads_};
};

// FAILED_PRECONDITION, with advice, if the graph can run only in a session.
absl::Status CheckKeepsNoState(const LoadedGraph& graph);

// These are shared by the files of this folder.

// `program` with the weights of `graph`. It has plans of its own, for each `variant`.
std::shared_ptr<const LoadedGraph> DeriveGraph(const LoadedGraph& graph, const std::string& variant,
                                               std::shared_ptr<const Program> program);
std::shared_ptr<const LoadedGraph> StepGraph(const LoadedGraph& graph, std::vector<Feed> feeds,
                                             std::vector<int> written);
// Whether this is the last step again, and not the next. ABORTED if it is neither.
absl::StatusOr<bool> IsRepeatedStep(const Session& session, uint64_t number, size_t fingerprint);
void AddDeviceInputs(std::span<const DeviceTensor> tensors, Request& request);
int64_t BytesOf(std::span<const DeviceTensor> tensors);
int64_t StateBytes(const Signature& signature, std::span<const TensorType> others);

}  // namespace kiln
