#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kiln/plan/plan.pb.h"

namespace kiln::emulator {

// The emulator's form of a map of the tensor at `start`, or why the driver would refuse it.
absl::StatusOr<std::array<uint64_t, 16>> EncodeMap(const plan::TensorMap& map, const void* start);

// A kernel's parameter, as Launch in plan.proto describes it.
absl::StatusOr<std::vector<uint64_t>> ParameterOf(const plan::Launch& launch, void* status,
                                                  std::span<std::byte* const> operands);

}  // namespace kiln::emulator
