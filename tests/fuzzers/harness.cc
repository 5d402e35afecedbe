#include "tests/fuzzers/harness.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <limits>

#include "core/limits.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  kiln::SetLimits(
      {.upload_bytes = 16 << 20, .nodes = 2000, .folding_work = 1 << 20, .compile_seconds = 2});
  return 0;
}

namespace kiln::fuzzing {

int Judge(const absl::Status& status) {
  if (!absl::IsInternal(status)) return 0;
  std::cerr << "SUMMARY: " << status << '\n';
  std::abort();
}

std::string MutateBytes(std::string bytes) {
  constexpr size_t kMostGrowth = 64;
  const size_t size = bytes.size();
  bytes.resize(size + kMostGrowth);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  Dice dice(seed);
  const std::string mutant = Mutate(std::string(AsInput(data, size)), dice);
  if (mutant.size() > max_size) return std::min(size, max_size);
  std::ranges::copy(mutant, data);
  return mutant.size();
}

int64_t Dice::Integer() {
  if (!OneIn(3)) return Below(12) - 3;
  constexpr int kPowers[] = {6, 8, 16, 20, 24, 30, 31, 32, 40, 48, 56, 58, 60, 61, 62, 63, 63, 63};
  const uint64_t magnitude = (uint64_t{1} << Pick(kPowers)) + Below(3) - 1;
  return static_cast<int64_t>(OneIn(4) ? -magnitude : magnitude);
}

double Dice::Real() {
  using Double = std::numeric_limits<double>;
  constexpr double kReals[] = {0,
                               0.5,
                               1,
                               2.5,
                               1e-30,
                               1e10,
                               1e19,
                               1e30,
                               Double::max(),
                               Double::denorm_min(),
                               Double::infinity(),
                               Double::quiet_NaN()};
  return OneIn(4) ? -Pick(kReals) : Pick(kReals);
}

}  // namespace kiln::fuzzing
