#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>

namespace kiln {

// The sizes of cache that running answers need, for each decoder. Only answers whose caches have
// one size run as a batch, so one with a smaller need may take another's size. Thread-safe.
class CacheSizesInUse {
 public:
  // Counts `size` for as long as the result lives.
  std::shared_ptr<void> Add(const std::string& decoder, int64_t size) {
    const std::lock_guard lock(mutex_);
    return {nullptr, [this, place = sizes_.emplace(decoder, size)](void* /*none*/) {
              const std::lock_guard erasing(mutex_);
              sizes_.erase(place);
            }};
  }

  // The largest in use up to `most`, or 0.
  int64_t Largest(const std::string& decoder, int64_t most) {
    const std::lock_guard lock(mutex_);
    auto place = sizes_.upper_bound({decoder, most});
    return place != sizes_.begin() && (--place)->first == decoder ? place->second : 0;
  }

 private:
  std::mutex mutex_;
  std::multiset<std::pair<std::string, int64_t>> sizes_;
};

}  // namespace kiln
