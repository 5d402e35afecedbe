#include "server/supervisor/handover.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>

namespace kiln {
namespace {

// The file starts with this, which says where the bytes lie.
struct Extent {
  int64_t offset = sizeof(Extent);
  int64_t size = 0;
};

Extent ExtentIn(int file) {
  Extent extent;
  return pread(file, &extent, sizeof extent, 0) == sizeof extent ? extent : Extent();
}

bool WriteAt(int file, int64_t offset, const void* data, int64_t size) {
  return pwrite(file, data, size, offset) == size;
}

absl::Status Failure() { return absl::ErrnoToStatus(errno, "cannot use the workers' handover"); }

}  // namespace

absl::StatusOr<std::unique_ptr<Handover>> Handover::Create() {
  const int file = memfd_create("kilnd-handover", MFD_CLOEXEC);
  if (file < 0) return Failure();
  auto handover = std::make_unique<Handover>(file);
  if (const Extent empty; !WriteAt(file, 0, &empty, sizeof empty)) return Failure();
  return handover;
}

Handover::~Handover() { close(descriptor_); }

absl::StatusOr<std::string> Handover::Read() const {
  const Extent extent = ExtentIn(descriptor_);
  std::string bytes(extent.size, '\0');
  if (pread(descriptor_, bytes.data(), bytes.size(), extent.offset) != extent.size)
    return Failure();
  return bytes;
}

absl::Status Handover::Write(std::string_view bytes) const {
  const Extent old = ExtentIn(descriptor_);
  Extent next{.size = std::ssize(bytes)};
  if (next.offset + next.size > old.offset) next.offset = old.offset + old.size;
  const bool written = WriteAt(descriptor_, next.offset, bytes.data(), next.size) &&
                       WriteAt(descriptor_, 0, &next, sizeof next);
  return written ? absl::OkStatus() : Failure();
}

}  // namespace kiln
