#pragma once

#include <array>
#include <cstdint>

#include "absl/status/statusor.h"
#include "kiln/plan/plan.pb.h"

namespace kiln::cuda {

// The driver's form of `map`, for an operand at that address.
absl::StatusOr<std::array<uint64_t, 16>> EncodeTensorMap(const plan::TensorMap& map, void* operand);

}  // namespace kiln::cuda
