#include "server/runtime/cuda/copy_engine.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <vector>

#include "kernels/cuda_status.h"
#include "server/runtime/cuda/parallel.h"

namespace kiln::cuda {
namespace {

constexpr int64_t kPieceBytes = int64_t{1} << 20;
constexpr int kThreadsPerCall = 8;
// More than one call can take, so that loading a model does not hold up requests.
constexpr int kChannels = 12;

// A word at a time: the compiler does not vectorise the plain loop at -O2.
void CopyBools(const std::byte* from, int64_t count, std::byte* to) {
  constexpr uint64_t kOnes = 0x0101010101010101;
  constexpr uint64_t kLowBits = 0x7f * kOnes;
  int64_t i = 0;
  for (uint64_t word = 0; i + 8 <= count; i += 8) {
    std::memcpy(&word, from + i, sizeof word);
    word = ((((word & kLowBits) + kLowBits) | word) >> 7) & kOnes;
    std::memcpy(to + i, &word, sizeof word);
  }
  for (; i < count; ++i) to[i] = from[i] == std::byte{0} ? std::byte{0} : std::byte{1};
}

}  // namespace

Transfer Transfer::Part(int64_t start, int64_t most_bytes) const {
  return {to + start, from + start, std::min(most_bytes, bytes - start), bools};
}

void StageUpload(const Transfer& transfer, std::byte* pinned) {
  if (transfer.bools) {
    CopyBools(transfer.from, transfer.bytes, pinned);
  } else {
    std::memcpy(pinned, transfer.from, transfer.bytes);
  }
}

absl::Status CopyEngine::Open() {
  for (int i = 0; i < kChannels; ++i) {
    Channel channel;
    KILN_ASSIGN_OR_RETURN(channel.stream, CreateStream());
    for (Slot& slot : channel.slots) {
      KILN_ASSIGN_OR_RETURN(slot.pinned, AllocatePinned(kPieceBytes));
      KILN_ASSIGN_OR_RETURN(slot.copied, CreateEvent(cudaEventDisableTiming));
    }
    channels_.Add(std::move(channel));
  }
  return absl::OkStatus();
}

absl::Status CopyEngine::Upload(std::span<const Transfer> transfers) {
  return Run(transfers, &PumpUp);
}

absl::Status CopyEngine::Download(std::span<const Transfer> transfers) {
  return Run(transfers, &PumpDown);
}

absl::Status CopyEngine::PumpUp(Channel& channel, const NextPiece& next) {
  for (size_t turn = 0; const Transfer* piece = next(); ++turn) {
    const Slot& slot = channel.slots[turn % 2];
    KILN_RETURN_IF_CUDA_ERROR(cudaEventSynchronize(slot.copied.get()));
    StageUpload(*piece, slot.pinned.get());
    KILN_RETURN_IF_CUDA_ERROR(cudaMemcpyAsync(piece->to, slot.pinned.get(), piece->bytes,
                                              cudaMemcpyHostToDevice, channel.stream.get()));
    KILN_RETURN_IF_CUDA_ERROR(cudaEventRecord(slot.copied.get(), channel.stream.get()));
  }
  return absl::OkStatus();
}

absl::Status CopyEngine::PumpDown(Channel& channel, const NextPiece& next) {
  const Transfer* arriving = nullptr;
  for (size_t turn = 0;; ++turn) {
    const Transfer* piece = next();
    if (piece != nullptr) {
      const Slot& slot = channel.slots[turn % 2];
      KILN_RETURN_IF_CUDA_ERROR(cudaMemcpyAsync(slot.pinned.get(), piece->from, piece->bytes,
                                                cudaMemcpyDeviceToHost, channel.stream.get()));
      KILN_RETURN_IF_CUDA_ERROR(cudaEventRecord(slot.copied.get(), channel.stream.get()));
    }
    if (arriving != nullptr) {
      const Slot& slot = channel.slots[(turn + 1) % 2];
      KILN_RETURN_IF_CUDA_ERROR(cudaEventSynchronize(slot.copied.get()));
      std::memcpy(arriving->to, slot.pinned.get(), arriving->bytes);
    }
    if (piece == nullptr) return absl::OkStatus();
    arriving = piece;
  }
}

absl::Status CopyEngine::Run(std::span<const Transfer> transfers, Pump pump) {
  std::vector<Transfer> pieces;
  int64_t total_bytes = 0;
  for (const Transfer& transfer : transfers) {
    total_bytes += transfer.bytes;
    for (int64_t start = 0; start < transfer.bytes; start += kPieceBytes) {
      pieces.push_back(transfer.Part(start, kPieceBytes));
    }
  }
  if (pieces.empty()) return absl::OkStatus();

  std::atomic<size_t> taken = 0;
  const NextPiece next = [&]() -> const Transfer* {
    const size_t index = taken++;
    return index < pieces.size() ? &pieces[index] : nullptr;
  };
  const auto threads =
      static_cast<int>(std::clamp<int64_t>(total_bytes / (2 * kPieceBytes), 1, kThreadsPerCall));
  return ParallelOnDevice(threads, threads, [&](size_t) {
    const Pool<Channel>::Loan channel = channels_.Borrow();
    absl::Status status = pump(*channel, next);
    status.Update(KILN_CUDA_STATUS(cudaStreamSynchronize(channel->stream.get())));
    return status;
  });
}

}  // namespace kiln::cuda
