// .npy and .npz files.

#include <cstring>

#include "tests/fuzzers/exercise_tensors.h"
#include "tests/fuzzers/text_mutator.h"

namespace kiln::fuzzing {

// Changes the header of a .npy, and keeps its length right.
std::string Mutate(std::string file, Dice& dice) {
  constexpr size_t kLengthOffset = 8;
  if (file.size() < 12 || file.starts_with("PK") || dice.OneIn(3)) return MutateBytes(file);
  const size_t width = file[6] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, &file[kLengthOffset], width);
  const std::string header = MutateText(file.substr(kLengthOffset + width, length), dice);
  file.replace(kLengthOffset + width, length, header);
  length = header.size();
  std::memcpy(&file[kLengthOffset], &length, width);
  return file;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return Judge(ExerciseNumPy(AsInput(data, size)));
}

}  // namespace kiln::fuzzing
