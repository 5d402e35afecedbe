#include "server/backend/sessions/token_sender.h"

#include <utility>

namespace kiln {

absl::Status TokenSender::Add(std::span<const int64_t> tokens) {
  {
    const std::lock_guard lock(mutex_);
    if (!status_.ok() || tokens.empty()) return status_;
    unsent_.mutable_tokens()->Add(tokens.begin(), tokens.end());
    if (std::exchange(is_writing_, true)) return absl::OkStatus();
  }
  StartWriting();
  return absl::OkStatus();
}

Task<absl::Status> TokenSender::Flush() {
  co_await Suspend([this](std::coroutine_handle<> self) {
    const std::lock_guard lock(mutex_);
    if (is_writing_) flusher_ = self;
    return is_writing_;
  });
  co_return status_;
}

void TokenSender::StartWriting() {
  Start(WriteUnsent(), [this](absl::Status status) { EndWriting(std::move(status)); });
}

Task<absl::Status> TokenSender::WriteUnsent() {
  co_await writes_.Enter();
  v1::GenerateResponse message;
  {
    const std::lock_guard lock(mutex_);
    message.Swap(&unsent_);
  }
  co_return co_await send_(message);
}

void TokenSender::EndWriting(absl::Status status) {
  std::unique_lock lock(mutex_);
  status_ = std::move(status);  // ThreadSanitizer cannot follow a count that threads share.
  if (status_.ok() && !unsent_.tokens().empty()) {
    lock.unlock();
    StartWriting();
    return;
  }
  is_writing_ = false;
  const std::coroutine_handle<> flusher = std::exchange(flusher_, nullptr);
  ThreadPool& threads = threads_;
  lock.unlock();  // This may go from here on.
  if (flusher) threads.Resume(flusher);
}

}  // namespace kiln
