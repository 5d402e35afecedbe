// Random programs on a real GPU, in each tier, against the evaluator.

#include <gtest/gtest.h>

#include "core/status.h"
#include "lowering/ir/evaluator.h"
#include "lowering/ir/printer.h"
#include "lowering/plan/planner.h"
#include "server/runtime/cuda/candidates.h"
#include "server/runtime/cuda/cuda_device.h"
#include "tests/emulator/agreement.h"
#include "tests/lowering/fuzz/awkward_products.h"
#include "tests/lowering/fuzz/random_program.h"
#include "tests/lowering/fuzz/seeds.h"

namespace kiln::fuzz {
namespace {

using Outputs = absl::StatusOr<std::vector<HostTensor>>;

Outputs Evaluate(const RandomProgram& program) {
  KILN_ASSIGN_OR_RETURN(ir::Evaluation result,
                        ir::Evaluate(program.graph, program.inputs, program.weights.get()));
  return std::move(result.outputs);
}

// Gives the second run's outputs, which come from a replay in a used arena.
Outputs RunTwice(Device& device, const RandomProgram& program, Tier tier) {
  const StageInputs inputs{.tensors = program.inputs};
  KILN_ASSIGN_OR_RETURN(
      const std::unique_ptr<Executable> executable,
      device.Compile(program.graph, program.options, tier, program.weights, inputs));
  KILN_ASSIGN_OR_RETURN(const StageOutputs first, executable->Run(inputs));
  KILN_ASSIGN_OR_RETURN(StageOutputs second, executable->Run(inputs));
  KILN_RETURN_IF_ERROR(emulator::CheckAgreement(first.tensors, second.tensors, program.tolerance));
  return std::move(second.tensors);
}

class GpuFuzzTest : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    // Never destroyed: CUDA may shut down before static destructors run.
    static const auto& device = *new auto(OpenCudaDevice({}));
    if (absl::IsFailedPrecondition(device.status())) GTEST_SKIP() << device.status();
    ASSERT_TRUE(device.ok()) << device.status();
    device_ = device->get();
  }

  void ExpectEvaluatorsResults(const RandomProgram& program, std::initializer_list<Tier> tiers) {
    const Outputs want = Evaluate(program);
    for (const Tier tier : tiers) {
      const absl::Status status =
          emulator::CheckAgreement(RunTwice(*device_, program, tier), want, program.tolerance);
      ASSERT_TRUE(status.ok()) << "KILN_FUZZ_SEEDS=" << GetParam() << ", tier "
                               << static_cast<int>(tier) << ": " << status << "\n"
                               << ir::Print(program.graph);
    }
  }

  Device* device_ = nullptr;
};

TEST_P(GpuFuzzTest, PlansGiveTheEvaluatorsResults) {
  ExpectEvaluatorsResults(MakeRandomProgram(GetParam()),
                          {Tier::kGeneric, Tier::kLiteral, Tier::kTuned});
}

INSTANTIATE_TEST_SUITE_P(Seeds, GpuFuzzTest, Seeds(120), testing::PrintToStringParamName());

class GpuLoopTest : public GpuFuzzTest {};

TEST_P(GpuLoopTest, RandomLoopsAreExact) {
  ExpectEvaluatorsResults(MakeRandomLoop(GetParam()), {Tier::kLiteral, Tier::kTuned});
}

INSTANTIATE_TEST_SUITE_P(Seeds, GpuLoopTest, Seeds(120), testing::PrintToStringParamName());

class GpuSweepTest : public GpuFuzzTest {};

TEST_P(GpuSweepTest, AwkwardProductsAreExact) {
  const Tier first = GetParam() / 4 % 2 == 0 ? Tier::kLiteral : Tier::kGeneric;
  RandomProgram program = MakeAwkwardProduct(GetParam(), /*most_terms=*/60'000'000);
  ExpectEvaluatorsResults(program, {first, Tier::kTuned});
  program.options = WithoutLibraries(program.options);
  ExpectEvaluatorsResults(program, {first, Tier::kTuned});
}

// The tuner would pass over a wrong schedule, so here each one is run.
TEST_P(GpuSweepTest, EachScheduleIsExact) {
  static const Target own = cuda::Gpu::Open({}).value()->properties.target;
  const RandomProgram program = MakeAwkwardProduct(GetParam(), /*most_terms=*/60'000'000);
  PlanRequest request = {.options = WithoutLibraries(program.options), .tier = Tier::kTuned};
  request.target = own;
  // With few multiprocessors, a block takes many tiles.
  if (GetParam() % 3 != 0) request.target.multiprocessors = 1 + GetParam() % 7;
  const absl::StatusOr<plan::Plan> all = MakePlan(program.graph, request, program.weights.get());
  ASSERT_TRUE(all.ok()) << all.status();
  const Outputs want = Evaluate(program);
  for (int variant = 0, variants = 1; variant < variants; ++variant) {
    plan::Plan plan = *all;
    for (plan::Step& step : *plan.mutable_steps()) {
      variants = std::max(variants, step.alternatives_size() + 1);
      const int action = variant % (step.alternatives_size() + 1) - 1;
      const bool takes_other = action >= 0 && step.alternatives(action).has_launch();
      step = cuda::WithAction(step, takes_other ? action : cuda::Contest::kOwnAction);
    }
    const auto run = [&]() -> Outputs {
      KILN_ASSIGN_OR_RETURN(const auto loaded,
                            device_->Load(plan.SerializeAsString(), program.weights));
      KILN_ASSIGN_OR_RETURN(StageOutputs outputs, loaded->Run({.tensors = program.inputs}));
      return std::move(outputs.tensors);
    };
    ASSERT_EQ(emulator::CheckAgreement(run(), want, program.tolerance), absl::OkStatus())
        << "variant " << variant << "\n"
        << ir::Print(program.graph);
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, GpuSweepTest, Seeds(400), testing::PrintToStringParamName());

}  // namespace
}  // namespace kiln::fuzz
