// A RunRequest as it comes off the wire.

#include "tests/fuzzers/exercise_packing.h"
#include "tests/fuzzers/harness.h"

namespace kiln::fuzzing {

std::string Mutate(std::string input, Dice& /*dice*/) { return MutateBytes(std::move(input)); }

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr size_t kLongestSlice = 64;
  return Judge(ExerciseUnpacking(AsInput(data, size), 1 + size % kLongestSlice));
}

}  // namespace kiln::fuzzing
