// .pt2 archives, both zipped and unpacked.

#include <vector>

#include "lowering/ops/registry.h"
#include "tests/fuzzers/exercise_graphs.h"
#include "tests/fuzzers/text_mutator.h"

namespace kiln::fuzzing {
namespace {

std::vector<std::string> Targets() {
  std::vector<std::string> targets;
  for (const auto& [name, op] : ops::Registry::Get().operators()) {
    targets.push_back(name.starts_with("aten.") ? "torch.ops." + name
                                                : name.substr(0, name.rfind('.')));
  }
  return targets;
}

}  // namespace

std::string Mutate(std::string archive, Dice& dice) {
  static const std::vector<std::string> kTargets = Targets();
  if (!archive.starts_with(kEntryMark)) return MutateBytes(std::move(archive));
  return MutateText(std::move(archive), dice, kTargets);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return Judge(ExerciseGraph(AsInput(data, size), ShouldPlan(size)));
}

}  // namespace kiln::fuzzing
