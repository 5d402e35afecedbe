#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "lowering/plan/options.h"

namespace kiln {

// What planning needs to know of a GPU. The defaults are an H100's.
struct Target {
  int architecture = 90;  // sm_90
  int multiprocessors = 132;
  int threads_per_multiprocessor = 2048;
  int64_t shared_bytes_per_block = int64_t{227} * 1024;
};

// Whether a plan may use sm_90's warpgroup products and its TMA. Only the tuner tries those.
inline bool HasWarpgroups(const Target& target, Tier tier) {
  return target.architecture == 90 && tier == Tier::kTuned;
}

// A typical GPU of the architecture named like "sm_90".
absl::StatusOr<Target> ParseTarget(std::string_view name);

}  // namespace kiln
