// Sessions::Generate(): a loop of ordinary requests, each for a chunk of a prompt or for one token.

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "core/input_binding.h"
#include "core/stopwatch.h"
#include "lowering/import/state/sampling.h"
#include "server/backend/messages.h"
#include "server/backend/sessions/cache_sizing.h"
#include "server/backend/sessions/sessions.h"

namespace kiln {
namespace {

constexpr int64_t kDefaultNewTokens = 256;
// A cache may be so many times as large as it needs to be, for the sake of a batch.
constexpr int64_t kMostSpareRoom = 8;

absl::Status CheckSampling(const v1::GenerateRequest& message) {
  const auto refuse = [](const char* rule, auto value) {
    return absl::InvalidArgumentError(absl::StrCat(rule, ", but is ", value));
  };
  if (message.has_max_new_tokens() && message.max_new_tokens() < 0) {
    return refuse("max_new_tokens cannot be negative", message.max_new_tokens());
  }
  if (!(message.temperature() >= 0) || std::isinf(message.temperature())) {
    return refuse("the temperature must be a finite number from 0 up", message.temperature());
  }
  if (message.top_k() < 0) return refuse("top_k cannot be negative", message.top_k());
  if (message.has_top_p() && !(message.top_p() > 0 && message.top_p() <= 1)) {
    return refuse("top_p must be above 0 and at most 1", message.top_p());
  }
  return absl::OkStatus();
}

DecoderNames NamesOf(const v1::Decoding& decoding, const Session& session) {
  DecoderNames names{decoding.tokens(),
                     {decoding.positions().begin(), decoding.positions().end()},
                     decoding.mask(),
                     decoding.logits()};
  names.max_length = decoding.max_length();
  for (const v1::Feed& feed : decoding.feeds())
    names.feeds.emplace_back(feed.output(), feed.input());
  if (!names.feeds.empty()) return names;
  const Signature& signature = session.graph->program->signature();
  for (const Feed& feed : session.feeds) {
    names.feeds.emplace_back(signature.outputs[feed.output].name,
                             signature.inputs[feed.input].name);
  }
  return names;
}

HostTensor Integers(std::span<const int64_t> values, Shape shape) {
  return HostTensor::FromValues<int64_t>({DType::kI64, std::move(shape)}, values);
}

int64_t TokenOf(const RunResult& result) { return result.outputs[0].values<int64_t>()[0]; }

}  // namespace

// One call of Generate, which has its session's turn.
class Sessions::Generation : private Series {
 public:
  Generation(Sessions& sessions, const Caller& caller, Session& session,
             const v1::GenerateRequest& message, std::optional<uint64_t> seed,
             const SendTokens& send)
      : sessions_(sessions),
        caller_(caller),
        session_(session),
        message_(message),
        send_(send),
        sender_(send, sessions.token_writes_, sessions.threads_),
        signature_(session.graph->program->signature()),
        stop_(message.stop().begin(), message.stop().end()),
        max_new_tokens_(
            std::min(message.has_max_new_tokens() ? message.max_new_tokens() : kDefaultNewTokens,
                     Decoder::kMostTokens)),
        seed_(seed),
        random_(seed                            ? *seed
                : session.options.deterministic ? 0
                                                : std::random_device()()) {
    std::ranges::sort(stop_);
    request_.options = session.options;
    request_.series = this;
    request_.inputs.resize(kFirstFixedInput);
    request_.on_device.resize(kFirstFixedInput);
  }

  // Recognises the decoder, and takes the fixed inputs out of `inputs`.
  Task<absl::Status> Prepare(google::protobuf::RepeatedPtrField<v1::Tensor>& inputs) {
    KILN_CO_ASSIGN_OR_RETURN(decoder_,
                             RecognizeDecoder(signature_, NamesOf(message_.decoding(), session_)));
    KILN_CO_RETURN_IF_ERROR(ReadFixedInputs(inputs));
    const std::string key =
        absl::StrCat(session_.graph->key, decoder_.Key(), " ", decoder_.capacity);
    std::shared_ptr<const Decoder> limited = sessions_.decoders_.Find(key);
    const auto lower = [&]() -> absl::StatusOr<std::shared_ptr<const Decoder>> {
      KILN_ASSIGN_OR_RETURN(const Watchdog::Watch watch,
                            sessions_.engine_.WatchCompiling(*session_.graph));
      auto decoder = std::make_shared<Decoder>(decoder_);
      KILN_RETURN_IF_ERROR(FindDecoderLimits(session_.graph->program, FixedTypes(), *decoder));
      return std::shared_ptr<const Decoder>(std::move(decoder));
    };
    const auto find = [&]() -> absl::Status {
      KILN_ASSIGN_OR_RETURN(limited, sessions_.decoders_.GetOrMake(key, lower));
      return absl::OkStatus();
    };
    if (limited == nullptr) {
      const std::string work = "compile " + session_.graph->key;
      KILN_CO_RETURN_IF_ERROR(
          co_await sessions_.scheduler_.OnHost(Scheduler::HostWork::kCompile, caller_, work, find));
    }
    decoder_ = *limited;
    decoder_key_ = key;
    co_return absl::OkStatus();
  }

  // Adds the prompt to the session, with room set aside for the longest answer, or does neither.
  absl::Status Accept() {
    const std::optional<Sequence>& before = session_.sequence;
    if (!before && session_.steps > 0) {
      return absl::FailedPreconditionError(
          "this session has taken plain runs, and so cannot generate; open another");
    }
    if (before && (before->decoder.Key() != decoder_.Key() ||
                   before->decoder.capacity != decoder_.capacity)) {
      return absl::InvalidArgumentError("`decoding` must be the same in each step of a session");
    }
    KILN_RETURN_IF_ERROR(CheckPrompt(before ? std::ssize(before->tokens) : 0));
    if (message_.tokens().empty() && (!before || before->position == std::ssize(before->tokens))) {
      return absl::InvalidArgumentError("the prompt is empty; give at least one token");
    }
    const int64_t length = (before ? std::ssize(before->tokens) : 0) + message_.tokens_size();
    KILN_RETURN_IF_ERROR(Reserve(length));
    Sequence& sequence =
        before ? *session_.sequence : session_.sequence.emplace(Sequence{decoder_});
    sequence.tokens.insert(sequence.tokens.end(), message_.tokens().begin(),
                           message_.tokens().end());
    sequence.answer_start = length;
    ++session_.steps;
    return absl::OkStatus();
  }

  // Sends the answer so far, if this is a repeat, and then the rest.
  Task<absl::Status> Answer(Sequence& sequence) {
    sequence_ = &sequence;
    KILN_CO_RETURN_IF_ERROR(Reserve(sequence.answer_start));
    absl::Status status = co_await AddTokens(sequence);
    status.Update(co_await sender_.Flush());
    KILN_CO_RETURN_IF_ERROR(status);
    v1::GenerateResponse reply;
    reply.mutable_tokens()->Add(sequence.tokens.begin() + sent_, sequence.tokens.end());
    reply.set_finish_reason(FinishReasonOf(sequence));
    reply.set_device(sessions_.engine_.device().name());
    reply.set_request_id(caller_.request_id);
    EncodeTimings(totals_, *reply.mutable_timings());
    reply.mutable_timings()->set_total_us(stopwatch_.elapsed_us());
    ReleaseSpareRoom();
    co_return co_await send_(reply);
  }

  void ReleaseSpareRoom() {
    const int64_t bytes = std::max(BytesOf(session_.state), StateBytes(signature_, {}));
    session_.charge.Set(bytes, /*force=*/true).IgnoreError();
  }

 private:
  // Leaves the last token unsent, to go with the reason for ending.
  Task<absl::Status> AddTokens(Sequence& sequence) {
    sent_ = sequence.answer_start;
    random_.discard(std::ssize(sequence.tokens) - sent_);
    while (FinishReasonOf(sequence) == v1::FINISH_REASON_UNSPECIFIED) {
      KILN_CO_RETURN_IF_ERROR(SendNewTokens());
      KILN_CO_ASSIGN_OR_RETURN(const int64_t token, co_await NextToken(sequence));
      sequence.tokens.push_back(token);
    }
    co_return absl::OkStatus();
  }

  absl::Status SendNewTokens() {
    const std::span tokens(sequence_->tokens);
    return sender_.Add(tokens.subspan(std::exchange(sent_, std::ssize(tokens))));
  }

  bool GoesOnAlike(const RunResult& result) const override {
    const int64_t length = std::ssize(sequence_->tokens);
    const Chunk next = NextChunk(decoder_, length, length + 1, sequence_->cache_size);
    return request_.has_later_step && !step_.is_first && sequence_->position + 1 == length &&
           next.cache_size == sequence_->cache_size &&
           !std::ranges::binary_search(stop_, TokenOf(result));
  }

  void Advance(const RunResult& result) override {
    ++sequence_->position;
    sequence_->tokens.push_back(TokenOf(result));
    AddToTotals(result);
    // A write fails only if the caller has gone, which ends the run.
    SendNewTokens().IgnoreError();
    request_.inputs[kSamplingInput] = NextSamplingValues();
    SetTokens(*sequence_, 1);
  }

  absl::Status ReadFixedInputs(google::protobuf::RepeatedPtrField<v1::Tensor>& inputs) {
    std::vector<std::string> expected;
    for (const int input : decoder_.InputsOf(Decoder::Role::kFixed)) {
      expected.push_back(signature_.inputs[input].name);
    }
    std::vector<std::string> given;
    for (const v1::Tensor& input : inputs) given.push_back(input.name());
    const absl::StatusOr<std::vector<int>> positions = BindInputs(expected, given);
    if (!positions.ok()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "beside a decoder's tokens, positions, mask and cache, which Kiln supplies, ",
          positions.status().message(),
          ". Give the others, or say in `decoding` what they are for"));
    }
    request_.inputs.resize(kFirstFixedInput + expected.size());
    request_.on_device.resize(request_.inputs.size());
    for (int i = 0; i < inputs.size(); ++i) {
      const int place = kFirstFixedInput + (*positions)[i];
      if (!inputs[i].handle().empty()) {
        KILN_ASSIGN_OR_RETURN(request_.on_device[place],
                              sessions_.handles_.Find(caller_.tenant.name, inputs[i].handle()));
        continue;
      }
      if (inputs[i].chunked()) {
        return absl::InvalidArgumentError(
            "Generate takes no chunks; keep a large input as a handle");
      }
      wire::TensorDecoder decoder("input");
      inputs[i].set_name(expected[(*positions)[i]]);
      KILN_RETURN_IF_ERROR(decoder.Add(inputs[i]));
      KILN_ASSIGN_OR_RETURN(const std::vector<NamedTensor> decoded, decoder.Finish());
      request_.inputs[place] = decoded[0].tensor;
    }
    return absl::OkStatus();
  }

  std::vector<TensorType> FixedTypes() const {
    std::vector<TensorType> types;
    for (size_t i = kFirstFixedInput; i < request_.inputs.size(); ++i) {
      const std::optional<DeviceTensor>& handle = request_.on_device[i];
      types.push_back(handle ? handle->type : request_.inputs[i].type());
    }
    return types;
  }

  absl::Status CheckPrompt(int64_t earlier) const {
    if (earlier + message_.tokens_size() >= decoder_.capacity) {
      return absl::InvalidArgumentError(
          absl::StrCat("the prompt has ", message_.tokens_size(), " tokens",
                       earlier > 0 ? absl::StrCat(" and the session ", earlier) : "",
                       ", which leaves no room for an answer in the decoder's capacity of ",
                       decoder_.capacity, "; shorten it, or export the model with a longer cache"));
    }
    for (int i = 0; i < message_.tokens_size(); ++i) {
      const int64_t token = message_.tokens(i);
      if (token >= 0 && token < decoder_.vocabulary) continue;
      return absl::InvalidArgumentError(
          absl::StrCat("token ", token, ", at index ", i, " of the prompt, is out of range",
                       decoder_.vocabulary < INT64_MAX
                           ? absl::StrCat(" for a vocabulary of ", decoder_.vocabulary)
                           : ""));
    }
    return absl::OkStatus();
  }

  // The caches grow as they fill. The quota is taken at once, so that no answer fails halfway.
  absl::Status Reserve(int64_t answer_start) {
    const int64_t most = std::min(answer_start + max_new_tokens_, decoder_.capacity);
    const int64_t size = std::max(most, CacheSizeFor(decoder_, most));
    reserved_bytes_ = std::max(CacheBytes(size), BytesOf(session_.state));
    return session_.charge.Set(reserved_bytes_);
  }

  v1::FinishReason FinishReasonOf(const Sequence& sequence) const {
    const int64_t length = std::ssize(sequence.tokens);
    if (length > sequence.answer_start &&
        std::ranges::binary_search(stop_, sequence.tokens.back())) {
      return v1::FINISH_REASON_STOP;
    }
    if (length - sequence.answer_start >= max_new_tokens_) return v1::FINISH_REASON_LENGTH;
    return length >= decoder_.capacity ? v1::FINISH_REASON_CAPACITY : v1::FINISH_REASON_UNSPECIFIED;
  }

  // Each chunk waits its turn for the device, so other callers' tokens come in between.
  Task<absl::StatusOr<int64_t>> NextToken(Sequence& sequence) {
    request_.inputs[kSamplingInput] = NextSamplingValues();
    while (true) {
      Chunk chunk =
          NextChunk(decoder_, sequence.position, std::ssize(sequence.tokens), sequence.cache_size);
      chunk.cache_size = JoinLargerCaches(sequence, chunk.cache_size);
      KILN_CO_RETURN_IF_ERROR(co_await SizeCaches(sequence, chunk.cache_size));
      SetStep(sequence, chunk);
      absl::StatusOr<RunResult> result = co_await sessions_.scheduler_.Run(caller_, request_);
      request_.inputs.resize(fixed_inputs_end_);
      request_.on_device.resize(fixed_inputs_end_);
      if (!result.ok()) co_return sessions_.Failed(session_, result.status());
      session_.state = std::move(result->state);
      sequence.position += chunk.tokens;
      AddToTotals(*result);
      if (sequence.position == std::ssize(sequence.tokens)) co_return TokenOf(*result);
    }
  }

  // Gives `size`, or that of a running answer which is worth the memory and fits the quota.
  int64_t JoinLargerCaches(const Sequence& sequence, int64_t size) {
    if (decoder_.layout != Decoder::Layout::kSlots || session_.options.deterministic) return size;
    const int64_t needed = CacheSizeFor(decoder_, std::ssize(sequence.tokens));
    if (std::exchange(needed_size_, needed) != needed) {
      size_in_use_ = sessions_.cache_sizes_.Add(decoder_key_, needed);
    }
    const int64_t larger = sessions_.cache_sizes_.Largest(decoder_key_, kMostSpareRoom * needed);
    if (larger <= size) return size;
    return session_.charge.Set(std::max(CacheBytes(larger), reserved_bytes_)).ok() ? larger : size;
  }

  int64_t CacheBytes(int64_t size) const {
    return StateBytes(signature_, CacheTypes(signature_, decoder_, size));
  }

  Task<absl::Status> SizeCaches(Sequence& sequence, int64_t size) {
    if (sequence.position == 0) {
      std::vector<TensorType> types = CacheTypes(signature_, decoder_, size);
      KILN_CO_RETURN_IF_ERROR(co_await sessions_.StartState(caller_, session_, std::move(types)));
    } else if (size != sequence.cache_size && !decoder_.caches.empty()) {
      const std::span caches = std::span(session_.state).first(decoder_.caches.size());
      std::vector<TensorType> types;
      for (const DeviceTensor& cache : caches) types.push_back(cache.type);
      Request request;
      request.graph =
          DeriveGraph(*session_.graph, absl::StrCat("resize ", size, " ", decoder_.Key()),
                      ResizeCachesProgram(decoder_, types, size));
      request.options.deterministic = true;  // There is nothing to tune.
      AddDeviceInputs(caches, request);
      KILN_CO_ASSIGN_OR_RETURN(const RunResult result,
                               co_await sessions_.scheduler_.Run(caller_, request));
      std::ranges::copy(result.state, caches.begin());
    }
    sequence.cache_size = size;
    co_return absl::OkStatus();
  }

  void SetStep(const Sequence& sequence, Chunk chunk) {
    const DecoderStep step{
        .cache_size = chunk.cache_size,
        .takes_one_token = chunk.tokens == 1,
        .is_first = sequence.position == 0 && !decoder_.InputsOf(Decoder::Role::kHasCache).empty(),
        .samples = message_.temperature() > 0 && message_.top_k() != 1};
    if (request_.graph == nullptr || step != step_) {
      const std::string variant =
          absl::StrCat("decode ", step.cache_size, " ", step.takes_one_token, step.is_first,
                       step.samples, " ", decoder_.Key());
      request_.graph = DeriveGraph(*session_.graph, variant,
                                   DecoderStepProgram(session_.graph->program, decoder_, step));
      step_ = step;
    }
    fixed_inputs_end_ = request_.inputs.size();
    AddDeviceInputs(session_.state, request_);
    request_.donates =
        decoder_.layout != Decoder::Layout::kExact && decoder_.layout != Decoder::Layout::kPadded;
    request_.has_earlier_step = request_.has_later_step;
    SetTokens(sequence, chunk.tokens);
  }

  void SetTokens(const Sequence& sequence, int64_t count) {
    request_.inputs[kTokensInput] =
        Integers(std::span(sequence.tokens).subspan(sequence.position, count), {count});
    request_.inputs[kPositionInput] = Integers({&sequence.position, 1}, {});
    if (seed_) request_.seed = *seed_ + sequence.position;  // For the program's own random numbers.
    const int64_t length = std::ssize(sequence.tokens) + 1;
    request_.has_later_step = count == 1 && length < decoder_.capacity &&
                              length - sequence.answer_start < max_new_tokens_;
  }

  HostTensor NextSamplingValues() {
    constexpr int kDigits = 24;  // Of a float.
    const auto within = [](double value) {
      return static_cast<float>(std::clamp(value, 1e-30, 1e30));
    };
    const SamplingValues values{
        .temperature = within(message_.temperature()),
        .top_k = within(message_.top_k() > 0 ? static_cast<double>(message_.top_k()) : INFINITY),
        .top_p = within(message_.has_top_p() ? message_.top_p() : 1),
        .uniform = std::ldexp(static_cast<float>(random_() >> (64 - kDigits)), -kDigits)};
    return HostTensor::FromValues<SamplingValues>({DType::kF32, {4}}, {&values, 1});
  }

  void AddToTotals(const RunResult& result) {
    totals_.compile_us += result.compile_us;
    totals_.run_us += result.run_us;
    totals_.execute_us += result.execute_us;
    totals_.queue_us += result.queue_us;
    totals_.batch_size = std::max(totals_.batch_size, result.batch_size);
  }

  Sessions& sessions_;
  const Caller& caller_;
  Session& session_;
  const v1::GenerateRequest& message_;
  const SendTokens& send_;
  TokenSender sender_;
  const Signature& signature_;
  std::vector<int64_t> stop_;  // Sorted.
  const int64_t max_new_tokens_;
  const std::optional<uint64_t> seed_;
  std::mt19937_64 random_;  // One draw for each token, whatever it is batched with.
  const Stopwatch stopwatch_;
  Decoder decoder_;
  std::string decoder_key_;
  int64_t reserved_bytes_ = 0;
  int64_t needed_size_ = 0;  // Of the caches, as `size_in_use_` counts it.
  std::shared_ptr<void> size_in_use_;
  Sequence* sequence_ = nullptr;
  int64_t sent_ = 0;  // Of its tokens.
  Request request_;   // With the graph for `step_`. It has the state only while it runs.
  size_t fixed_inputs_end_ = 0;
  DecoderStep step_;
  RunResult totals_;
};

Task<absl::Status> Sessions::Generate(const Caller& caller, const Request& request,
                                      v1::GenerateRequest& message,
                                      std::shared_ptr<Session> session, const SendTokens& send) {
  KILN_CO_RETURN_IF_ERROR(CheckSampling(message));
  const bool is_own = session == nullptr;
  if (is_own) {
    session.reset(
        new Session{"", "", request.graph, request.options, {}, {handles_, caller.tenant.name}});
  }
  FairQueue::Turn turn(turns_, caller, session->id);
  KILN_CO_RETURN_IF_ERROR(co_await turn.Take());
  bool repeats = false;
  size_t fingerprint = 0;
  if (!is_own) {
    KILN_CO_RETURN_IF_ERROR(table_.Find(caller.tenant.name, session->id).status());
    fingerprint = absl::HashOf(message.SerializeAsString());
    KILN_CO_ASSIGN_OR_RETURN(repeats, IsRepeatedStep(*session, message.step(), fingerprint));
  }
  Generation generation(*this, caller, *session, message, request.seed, send);
  KILN_CO_RETURN_IF_ERROR(co_await generation.Prepare(*message.mutable_inputs()));
  if (!repeats) KILN_CO_RETURN_IF_ERROR(generation.Accept());
  session->last_fingerprint = fingerprint;
  std::optional<Sequence>& sequence = session->sequence;
  if (!sequence) co_return absl::AbortedError("that step of the session was a plain run");
  const absl::Status status = co_await generation.Answer(*sequence);
  generation.ReleaseSpareRoom();
  co_return status;
}

}  // namespace kiln
