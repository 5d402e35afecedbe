#include "server/scheduler/batch_group.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "server/log.h"

namespace kiln {
namespace {

constexpr size_t kMaxRememberedStages = 1024;
// After so many batches in a row of one shape, that shape gets batches with no padding.
constexpr int64_t kUniformBatchesBeforeOwnPlan = 16;
// How long a batch waits for the next of the steps that it expects: a few wake-ups of a thread.
constexpr std::chrono::microseconds kStepPatience(300);

int64_t CountLaterSteps(const BatchTurn& leader, std::span<FairQueue::Turn* const> followers) {
  const auto goes_on = [](const FairQueue::Turn* turn) {
    return static_cast<const BatchTurn*>(turn)->request.has_later_step;
  };
  return std::ranges::count_if(followers, goes_on) + (goes_on(&leader) ? 1 : 0);
}

int64_t FloorPowerOfTwo(int64_t n) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(n)));
}

Stage InBucket(Stage stage, std::shared_ptr<const Bucket> bucket) {
  stage.bucket = std::move(bucket);
  return stage;
}

}  // namespace

void BatchGroup::EndPreparing(const BatchPlan& plan,
                              const absl::StatusOr<std::shared_ptr<const BatchTraits>>& traits) {
  if (!traits.ok() && !absl::IsCancelled(traits.status())) Avoid(plan);
  const std::lock_guard lock(mutex_);
  preparing_ = false;
  if (absl::IsUnimplemented(traits.status()) && !has_batches_) {
    refused_ = true;
    LogInfo(absl::StrCat("requests for a graph will not be batched: ", traits.status().message()));
  }
  if (!traits.ok() || *traits == nullptr) return;
  if (sizes_.size() >= kMaxRememberedStages) sizes_.clear();
  Sizes& sizes = sizes_[plan.stage.Key()];
  sizes.traits = *traits;
  sizes.ready.insert(plan.requests);
  has_batches_ = true;
}

void BatchGroup::Forget(const BatchPlan& plan) {
  const std::lock_guard lock(mutex_);
  sizes_[plan.stage.Key()].ready.erase(plan.requests);
}

void BatchGroup::Avoid(const BatchPlan& plan) {
  const std::lock_guard lock(mutex_);
  if (sizes_.size() >= kMaxRememberedStages) sizes_.clear();
  Sizes& sizes = sizes_[plan.stage.Key()];
  sizes.too_large = std::min(sizes.too_large, plan.requests);
  sizes.ready.erase(sizes.ready.lower_bound(plan.requests), sizes.ready.end());
}

void BatchGroup::Add(FairQueue::Turn& turn) {
  const auto ahead = std::find_if(waiting_.rbegin(), waiting_.rend(), [&](const BatchTurn* other) {
    return other->caller().priority >= turn.caller().priority;
  });
  auto& added = static_cast<BatchTurn&>(turn);
  waiting_.insert(ahead.base(), &added);
  if (added.request.has_earlier_step && steps_expected_ > 0) {
    --steps_expected_;
    expected_until_ = FairQueue::Clock::now() + kStepPatience;
  }
}

void BatchGroup::Remove(FairQueue::Turn& turn) {
  waiting_.erase(std::ranges::find(waiting_, &static_cast<BatchTurn&>(turn)));
}

// Once the device is busy, one more batch overlaps the copies and replies. As many must be waiting
// as a running batch has, or the first caller to come back would take a whole turn for itself.
bool BatchGroup::MayStart(const FairQueue::Turn& turn) const {
  // Two batches of series would take turns for good, and each would read the weights.
  if (series_running_ > 0 && has_batches_) return false;
  if (batches_running_ < parallel_runs_ || !has_batches_) return true;
  if (turn.caller().priority == Priority::kHigh && batches_running_ <= parallel_runs_ + 1) {
    return true;
  }
  return batches_running_ == parallel_runs_ &&
         std::ssize(waiting_) * parallel_runs_ >= requests_running_;
}

FairQueue::Clock::time_point BatchGroup::NotBefore() const {
  return steps_expected_ > 0 && has_batches_ ? expected_until_ : FairQueue::Clock::time_point();
}

std::vector<FairQueue::Turn*> BatchGroup::Start(FairQueue::Turn& turn) {
  auto& leader = static_cast<BatchTurn&>(turn);
  Remove(leader);
  std::vector<BatchTurn*> followers;
  const bool is_crowded = batches_running_ > parallel_runs_ || series_running_ > 0;
  if (!waiting_.empty() || (is_crowded && !has_batches_)) {
    followers = Choose(leader);
  }
  for (BatchTurn* follower : followers) Remove(*follower);
  ++batches_running_;
  requests_running_ += leader.plan.requests;
  std::vector<FairQueue::Turn*> turns(followers.begin(), followers.end());
  leader.has_series = CountLaterSteps(leader, turns) > 0;
  series_running_ += leader.has_series ? 1 : 0;
  steps_expected_ = 0;
  return turns;
}

void BatchGroup::End(FairQueue::Turn& turn) {
  --batches_running_;
  const auto& leader = static_cast<BatchTurn&>(turn);
  requests_running_ -= leader.plan.requests;
  if (!leader.has_series) return;
  --series_running_;
  steps_expected_ += CountLaterSteps(leader, leader.followers());
  expected_until_ = FairQueue::Clock::now() + kStepPatience;
}

std::vector<BatchGroup::Option> BatchGroup::Options(const BatchTurn& leader) const {
  const BatchMember& first = *leader.member;
  Option same{first.stage};
  for (BatchTurn* other : waiting_) {
    if (other->member->key == first.key) same.followers.push_back(other);
  }
  if (first.bucket() == nullptr) return {same};

  std::vector<Option> options = {same, {InBucket(first.stage, first.placement->batched)}};
  for (BatchTurn* other : waiting_) {
    if (other->member->bucket() == first.bucket()) options.back().followers.push_back(other);
  }
  AddOtherBuckets(leader, options);
  std::atomic<int64_t>& uniform = first.placement->uniform_batches;
  uniform = options.back().followers.size() == same.followers.size() ? uniform + 1 : 0;
  if (uniform >= kUniformBatchesBeforeOwnPlan) std::swap(options.front(), options.back());
  return options;
}

// The nearest first, for as long as the padding that each adds costs less than a run of its own.
void BatchGroup::AddOtherBuckets(const BatchTurn& leader, std::vector<Option>& options) const {
  const Bucket* const own = leader.member->bucket();
  std::map<const Bucket*, std::vector<BatchTurn*>> by_bucket;
  for (BatchTurn* other : waiting_) {
    const Bucket* bucket = other->member->bucket();
    if (bucket != nullptr && bucket != own && bucket->pattern == own->pattern) {
      by_bucket[bucket].push_back(other);
    }
  }
  std::vector<std::pair<const Bucket*, std::vector<BatchTurn*>>> others(by_bucket.begin(),
                                                                        by_bucket.end());
  std::ranges::sort(others, {}, [&](const auto& other) {
    return std::abs(other.first->cost.work - own->cost.work);
  });
  for (const auto& [bucket, turns] : others) {
    Option merged = options.back();
    const double work = merged.stage.bucket->cost.work;
    if (bucket->cost.work > work) merged.stage.bucket = turns[0]->member->placement->batched;
    const Bucket& larger = *merged.stage.bucket;
    const double padding =
        (larger.cost.work - work) * static_cast<double>(merged.followers.size() + 1) +
        (larger.cost.work - bucket->cost.work) * static_cast<double>(turns.size());
    if (padding > larger.cost.Overhead(node_cost_)) continue;
    merged.followers.insert(merged.followers.end(), turns.begin(), turns.end());
    const auto fits = [&](const BatchTurn* turn) {
      return larger.Serves(turn->member->placement->instance);
    };
    if (fits(&leader) && std::ranges::all_of(merged.followers, fits)) {
      options.push_back(std::move(merged));
    }
  }
}

bool BatchGroup::IsWorthFilling(const Sizes& sizes, int64_t count, int64_t size) const {
  return size <= count || (sizes.traits && size < 4 * count &&
                           static_cast<double>(size - count) * sizes.traits->cost.work <=
                               sizes.traits->cost.Overhead(node_cost_));
}

std::vector<BatchTurn*> BatchGroup::Choose(BatchTurn& leader) {
  const std::lock_guard lock(mutex_);
  if (refused_) return {};
  const std::vector<Option> options = Options(leader);
  std::vector<BatchTurn*> followers;
  int64_t taken = 1;  // By the best option, if that is ready.
  for (auto option = options.rbegin(); option != options.rend(); ++option) {
    const auto known = sizes_.find(option->stage.Key());
    if (known == sizes_.end()) continue;
    const int64_t count = std::ssize(option->followers) + 1;
    for (const int64_t size : known->second.ready) {
      if (!IsWorthFilling(known->second, count, size)) break;
      const int64_t others = std::min(size, count) - 1;
      if (option == options.rbegin()) taken = others + 1;
      if (others <= std::ssize(followers)) continue;
      followers.assign(option->followers.begin(), option->followers.begin() + others);
      leader.plan = {option->stage, size};
      leader.traits = known->second.traits;
    }
  }
  if (!preparing_) Wish(leader, options.back(), taken);
  return followers;
}

void BatchGroup::Wish(BatchTurn& leader, const Option& option, int64_t taken) {
  const BatchMember& member = *leader.member;
  const auto is_other = [&](const BatchTurn* other) { return other->member->key != member.key; };
  int64_t size = 1;
  if (member.placement || !member.stage.SizesVary() || std::ranges::none_of(waiting_, is_other)) {
    // Each size is a plan to compile and tune, so only powers of two are made.
    const auto known = sizes_.find(option.stage.Key());
    const Sizes none;
    const Sizes& sizes = known == sizes_.end() ? none : known->second;
    const int64_t count = std::max<int64_t>(std::ssize(option.followers) + 1, has_batches_ ? 1 : 2);
    size = FloorPowerOfTwo(2 * count - 1);
    if (!IsWorthFilling(sizes, count, size)) size /= 2;
    const int64_t uncopied = sizes.traits ? sizes.traits->uncopied_state_bytes : 0;
    const int64_t most =
        std::min(BatchPlan::MaxRequests(option.stage, uncopied), sizes.too_large - 1);
    size = std::min(size, FloorPowerOfTwo(most));
    if (std::min(size, count) <= taken) return;
  }
  preparing_ = true;
  leader.wish = {{option.stage, size}, leader.request, member};
}

}  // namespace kiln
