#pragma once

#include <coroutine>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>

#include "kiln/v1/service.pb.h"
#include "server/base/strand.h"
#include "server/base/task.h"
#include "server/base/thread_pool.h"

namespace kiln {

using SendTokens = std::function<Task<absl::Status>(const v1::GenerateResponse&)>;

// Sends an answer's tokens while the next ones are computed. Those that come during a write go
// together in the next message. For one coroutine, which must await Flush() before this goes.
class TokenSender {
 public:
  // The references outlive it.
  TokenSender(const SendTokens& send, Strand& writes, ThreadPool& threads)
      : send_(send), writes_(writes), threads_(threads) {}

  // Gives the error of an earlier write, if one has failed.
  absl::Status Add(std::span<const int64_t> tokens);
  Task<absl::Status> Flush();

 private:
  void StartWriting();
  Task<absl::Status> WriteUnsent();
  void EndWriting(absl::Status status);

  const SendTokens& send_;
  Strand& writes_;
  ThreadPool& threads_;
  std::mutex mutex_;
  v1::GenerateResponse unsent_;
  bool is_writing_ = false;
  absl::Status status_;
  std::coroutine_handle<> flusher_;
};

}  // namespace kiln
