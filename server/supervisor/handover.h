#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace kiln {

// Bytes that a worker leaves for the next one, in memory that the supervisor keeps. A worker that
// dies while it writes leaves what was there before. For one thread.
class Handover {
 public:
  static absl::StatusOr<std::unique_ptr<Handover>> Create();
  // Takes over a descriptor().
  explicit Handover(int descriptor) : descriptor_(descriptor) {}
  Handover(const Handover&) = delete;
  ~Handover();

  int descriptor() const { return descriptor_; }

  // Empty until the first Write().
  absl::StatusOr<std::string> Read() const;
  absl::Status Write(std::string_view bytes) const;

 private:
  const int descriptor_;
};

}  // namespace kiln
