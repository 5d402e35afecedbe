#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "server/runtime/engine.h"

// Requests joined into one run, and its results taken apart again.

namespace kiln {

inline constexpr int64_t kMaxBatchRows = 256;
inline constexpr int64_t kMaxBatchBytes = int64_t{64} << 20;
// Of the state that a batch copies into its arena.
inline constexpr int64_t kMaxBatchStateBytes = int64_t{2} << 30;

// Whether anything but its graph keeps the request from running with others.
bool MayBatch(const Request& request);
// For a request whose batches leave so much of its state where that lies.
absl::Status CheckStateIsWorthCopying(const Request& request, int64_t uncopied_bytes);

// A request that may run in a batch.
struct BatchMember {
  BatchMember(Engine& engine, const Request& request);

  // Null if it joins only requests of its own shapes.
  const Bucket* bucket() const { return placement ? placement->batched.get() : nullptr; }

  Stage stage;
  std::string key;                             // The stage's.
  std::string group_key;                       // Equal for requests that may run together.
  std::shared_ptr<const Placement> placement;  // Null if it has not been placed.
};

// What a batch runs.
struct BatchPlan {
  // Of one request: a bucket's, or else that of members whose shapes are all the same.
  Stage stage;
  int64_t requests = 1;  // Those that no member takes repeat the first.

  // The most requests that a batch of this stage may have.
  static int64_t MaxRequests(const Stage& stage, int64_t uncopied_state_bytes);
};

std::pair<std::vector<HostTensor>, MoreRows> JoinHostInputs(
    const Device& device, const BatchPlan& plan, std::span<const Request* const> requests,
    std::span<const BatchMember* const> members);

// `shapes` are those of the outputs of the plan's stage.
Execution JoinRequests(Engine& engine, const BatchPlan& plan, std::span<const Shape> shapes,
                       std::span<const Request* const> requests,
                       std::span<const BatchMember* const> members);

// Each member's share of `whole`.
std::vector<RunResult> TakeShares(RunResult whole, const BatchPlan& plan,
                                  std::span<const Shape> shapes,
                                  std::span<const BatchMember* const> members);

}  // namespace kiln
