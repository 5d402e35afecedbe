// .safetensors files.

#include <cstring>

#include "tests/fuzzers/exercise_tensors.h"
#include "tests/fuzzers/text_mutator.h"

namespace kiln::fuzzing {

// Changes the header, and keeps its length right.
std::string Mutate(std::string file, Dice& dice) {
  uint64_t length = 0;
  if (file.size() < sizeof length || dice.OneIn(4)) return MutateBytes(file);
  std::memcpy(&length, file.data(), sizeof length);
  const std::string header = MutateText(file.substr(sizeof length, length), dice);
  file.replace(sizeof length, length, header);
  length = header.size();
  std::memcpy(file.data(), &length, sizeof length);
  return file;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return Judge(ExerciseSafetensors(AsInput(data, size)));
}

}  // namespace kiln::fuzzing
