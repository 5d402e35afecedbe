// Random programs on the emulator: unfused, then fused in each tier, against the evaluator.

#include <gtest/gtest.h>

#include <set>

#include "lowering/ir/printer.h"
#include "tests/emulator/emulate.h"
#include "tests/lowering/fuzz/awkward_products.h"
#include "tests/lowering/fuzz/random_program.h"
#include "tests/lowering/fuzz/seeds.h"

namespace kiln::fuzz {
namespace {

class FuzzTest : public testing::TestWithParam<int> {};

TEST_P(FuzzTest, PlansGiveTheEvaluatorsResults) {
  const RandomProgram program = MakeRandomProgram(GetParam());
  const std::pair<const char*, PlanRequest> plans[] = {
      {"unfused", {.options = program.options, .fuse = false}},
      {"generic", {.options = program.options, .tier = Tier::kGeneric}},
      {"literal", {.options = program.options, .tier = Tier::kLiteral}},
      {"tuned", {.options = program.options, .tier = Tier::kTuned}},
  };
  const absl::StatusCode expected =
      ir::Evaluate(program.graph, program.inputs, program.weights.get()).status().code();
  for (const auto& [name, request] : plans) {
    const absl::Status status = emulator::Emulate(program.graph, request, program.inputs,
                                                  program.weights.get(), program.tolerance)
                                    .status();
    ASSERT_EQ(status.code(), expected)
        << "KILN_FUZZ_SEEDS=" << GetParam() << ", " << name << ": " << status << "\n"
        << ir::Print(program.graph);
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, FuzzTest, Seeds(40), testing::PrintToStringParamName());

class LoopFuzzTest : public testing::TestWithParam<int> {};

TEST_P(LoopFuzzTest, EachScheduleGivesTheEvaluatorsResults) {
  const RandomProgram program = MakeRandomLoop(GetParam());
  const absl::Status status =
      emulator::Emulate(program.graph, {.options = program.options, .tier = Tier::kTuned},
                        program.inputs, program.weights.get(), program.tolerance)
          .status();
  EXPECT_TRUE(status.ok()) << status << "\n" << ir::Print(program.graph);
}

INSTANTIATE_TEST_SUITE_P(Seeds, LoopFuzzTest, Seeds(12), testing::PrintToStringParamName());

// A GPU runs many more of these, and larger; here the libraries' steps are the evaluator's.
class SweepTest : public testing::TestWithParam<int> {};

TEST_P(SweepTest, AwkwardProductsAreExact) {
  const RandomProgram program = MakeAwkwardProduct(GetParam(), /*most_terms=*/400'000);
  for (const CompileOptions& options : {program.options, WithoutLibraries(program.options)}) {
    EXPECT_EQ(emulator::Emulate(program.graph, {.options = options}, program.inputs,
                                program.weights.get(), program.tolerance)
                  .status(),
              absl::OkStatus())
        << ir::Print(program.graph);
  }
}

// A GPU's tuner would pass over a wrong schedule, so here each one is run.
TEST_P(SweepTest, EachScheduleOfAProductIsExact) {
  const int seed = GetParam() / 3 * 4 + GetParam() % 3;  // Every fourth is attention.
  const RandomProgram program = MakeAwkwardProduct(seed, /*most_terms=*/400'000);
  PlanRequest request = {.options = WithoutLibraries(program.options), .tier = Tier::kTuned};
  request.target.multiprocessors = 1 + seed % 5;
  EXPECT_EQ(emulator::Emulate(program.graph, request, program.inputs, program.weights.get(),
                              program.tolerance)
                .status(),
            absl::OkStatus())
      << ir::Print(program.graph);
}

INSTANTIATE_TEST_SUITE_P(Seeds, SweepTest, Seeds(24), testing::PrintToStringParamName());

TEST(RandomProgramTest, ProgramsRunAndUseEveryPrimitive) {
  std::set<size_t> primitives;
  int refused = 0;
  for (int seed = 0; seed < 200; ++seed) {
    const RandomProgram program = MakeRandomProgram(seed);
    for (const ir::Node& node : program.graph.nodes) primitives.insert(node.op.index());
    const absl::Status status =
        ir::Evaluate(program.graph, program.inputs, program.weights.get()).status();
    ASSERT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << seed << ": " << status;
    refused += status.ok() ? 0 : 1;
  }
  // The moves make only real values, so none leads to an FFT.
  primitives.insert(ir::Op(ir::FftOp{}).index());
  // Control flow, which comes last, has random programs of its own in RandomNestTest.
  EXPECT_EQ(primitives.size(), ir::Op(ir::BlockOp{}).index());
  EXPECT_LT(refused, 10);
}

}  // namespace
}  // namespace kiln::fuzz
