#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>

#include "lowering/plan/streams.h"
#include "tests/server/cuda/device_fixture.h"

namespace kiln {
namespace {

using ir::Value;

Value Relu(Value x) { return ir::Maximum(x, ir::ScalarLike(x, 0.0)); }

class TuningTest : public DeviceTest {
 protected:
  void TearDown() override {
    device_.reset();
    std::filesystem::remove_all(folder_);
  }

  Value RandomWeight(Value beside, const Shape& shape, int seed) {
    return Weight(beside, RandomTensor({DType::kF16, shape}, seed, 0.05));
  }

  // Tunes, then restarts the device and loads the tuned plan.
  void ExpectTunedAndRestored(const Inputs& inputs, const Formula& formula) {
    constexpr double kEpsilons = 4;  // Each layer rounds its result.
    cache_ = Must(ArtifactCache::Open(folder_, int64_t{1} << 30));
    Reopen({.cache = cache_.get()});
    const ir::Graph graph = Build(inputs, formula);
    auto tuned = Compile(graph, Tier::kTuned, inputs);
    for (int run = 0; run < 2; ++run) ExpectSameAsEvaluator(*tuned, graph, inputs, kEpsilons);
    const std::string serialized = tuned->Serialize();
    tuned.reset();

    Reopen({.cache = cache_.get()});
    const auto loaded = Must(device_->Load(serialized, blobs_));
    ExpectSameAsEvaluator(*loaded, graph, inputs, kEpsilons);
    EXPECT_TRUE(loaded->Serialize() == serialized) << "a library's choice was not restored";
    EXPECT_EQ(device_->stats().kernels_compiled, 0);
  }

 private:
  const std::filesystem::path folder_ =
      std::filesystem::path(testing::TempDir()) / ("kiln-tuning-" + std::to_string(getpid()));
  std::unique_ptr<ArtifactCache> cache_;
};

TEST_F(TuningTest, LayersWithColdWeights) {
  ExpectTunedAndRestored({RandomTensor({DType::kF16, {16, 2048}}, 0)}, [&](const Values& in) {
    Value x = in[0];
    for (int layer = 1; layer <= 4; ++layer) {
      x = Relu(ir::MatMul(x, RandomWeight(x, {2048, 2048}, layer), RandomWeight(x, {2048}, layer)));
    }
    return Values{x};
  });
}

TEST_F(TuningTest, ResidualConvolutions) {
  ExpectTunedAndRestored({RandomTensor({DType::kF16, {2, 14, 14, 64}}, 0)}, [&](const Values& in) {
    const auto conv = [&](Value x, int seed) {
      return ir::Conv(x, RandomWeight(x, {64, 3, 3, 64}, seed), RandomWeight(x, {64}, seed),
                      {{1, 1}, {1, 1}, {1, 1}, {1, 1}});
    };
    return Values{Relu(conv(Relu(conv(in[0], 1)), 2) + in[0])};
  });
}

// Whether streams win depends on the clock, so they are assigned here.
TEST_F(TuningTest, BranchesOnSeveralStreamsGiveTheSameResults) {
  const auto inputs = [](int seed) {
    return Inputs{RandomTensor({DType::kF16, {1, 6, 6, 32}}, seed)};
  };
  const ir::Graph graph = Build(inputs(0), [&](const Values& in) {
    Value x = in[0];
    for (int block = 0; block < 2; ++block) {
      Values branches;
      for (const int64_t window : {3, 5, 7}) {
        const Shape pad(2, window / 2);
        const Value y = ir::Conv(x, RandomWeight(x, {32, window, window, 32}, block), {},
                                 {{1, 1}, {1, 1}, pad, pad});
        branches.push_back(ir::MatMul(ir::Tanh(y), RandomWeight(x, {32, 32}, block + 2)));
      }
      x = branches[0] - ir::Maximum(branches[1], branches[2]);
    }
    return Values{x, ir::Reduce(in[0], ir::Combiner::kMax, {1, 2})};
  });
  plan::Plan plan;
  ASSERT_TRUE(plan.ParseFromString(Compile(graph)->Serialize()));
  ASSERT_TRUE(AssignStreams(plan, std::vector(plan.steps_size(), StepCost{10, 1})));
  const auto loaded = Must(device_->Load(plan.SerializeAsString(), blobs_));
  for (int run = 0; run < 4; ++run) ExpectSameAsEvaluator(*loaded, graph, inputs(run), 4);
  EXPECT_THAT(
      loaded->Report().steps,
      testing::Contains(testing::Field(&StepReport::summary, testing::StartsWith("stream 3 | "))));
}

TEST_F(TuningTest, Attention) {
  ExpectTunedAndRestored({RandomTensor({DType::kF16, {2, 128, 12, 64}}, 0)}, [](const Values& in) {
    const auto third = [&](int64_t part) { return ir::Slice(in[0], 2, 4 * part, 4); };
    return Values{
        ir::Attention(third(0), third(1), third(2), {}, {.scale = 0.125, .causal = true})};
  });
}

TEST_F(TuningTest, ADeclinedStepTakesTheNextRung) {
  // cuDNN's fused rung declines a depthwise convolution.
  const Inputs inputs = {RandomTensor({DType::kF16, {2, 14, 14, 64}}, 0)};
  const ir::Graph graph = Build(inputs, [&](const Values& in) {
    return Values{
        Relu(ir::Conv(in[0], RandomWeight(in[0], {64, 3, 3, 1}, 1), RandomWeight(in[0], {64}, 2),
                      {{1, 1}, {1, 1}, {1, 1}, {1, 1}, 64}))};
  });
  const auto executable = Compile(graph);
  ExpectSameAsEvaluator(*executable, graph, inputs, 2);
  EXPECT_THAT(executable->Report().steps,
              testing::Contains(testing::Field(&StepReport::passed_over,
                                               testing::Contains(testing::HasSubstr("cudnn")))));
}

}  // namespace
}  // namespace kiln
