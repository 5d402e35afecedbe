#include "server/heap_trimmer.h"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>

#include "server/periodic.h"

namespace kiln {
namespace {

constexpr std::chrono::seconds kPeriod(5);
// A trim locks each arena in turn, so steady traffic is spared it.
constexpr int64_t kGrowthBytes = int64_t{16} << 20;

int64_t AnonymousBytes() {
  int64_t mapped = 0, resident = 0, of_files = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident >> of_files;
  return (resident - of_files) * sysconf(_SC_PAGE_SIZE);
}

}  // namespace

std::jthread TrimHeapAsItGrows() {
  return Periodically(kPeriod, [least = AnonymousBytes()]() mutable {
    const int64_t now = AnonymousBytes();
    least = std::min(least, now);
    if (now - least < kGrowthBytes) return;
    malloc_trim(0);
    least = AnonymousBytes();
  });
}

}  // namespace kiln
