#pragma once

#include <cstddef>
#include <string_view>

#include "absl/status/status.h"

namespace kiln::fuzzing {

// Unpacks a RunRequest that arrives in slices of that size, and packs it again. INTERNAL if either
// differs from what protobuf makes of it.
absl::Status ExerciseUnpacking(std::string_view message, size_t slice_bytes);

}  // namespace kiln::fuzzing
