// The size expressions and guards of a .pt2.

#include "tests/fuzzers/exercise_graphs.h"
#include "tests/fuzzers/text_mutator.h"

namespace kiln::fuzzing {

std::string Mutate(std::string text, Dice& dice) {
  return dice.OneIn(2) ? MutateBytes(text) : MutateText(text, dice);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return Judge(ExerciseExpression(AsInput(data, size)));
}

}  // namespace kiln::fuzzing
