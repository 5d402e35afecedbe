// The rewrites around products, and each rung of their ladders.

#include <algorithm>
#include <numbers>

#include "lowering/plan/rungs.h"
#include "tests/lowering/plan/plan_fixture.h"

namespace kiln {
namespace {

using ir::Combiner;
using ir::Value;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

class LibraryTest : public PlanTest {
 protected:
  // On a channels-first tensor, as an importer builds it.
  Value Convolve(Value x, int64_t outputs, int64_t window, int64_t stride = 1) {
    const Value weight = Weight({outputs, x.size(1), window, window}, x.dtype());
    const Shape padding(2, window / 2);
    const ir::ConvOp settings{{stride, stride}, {1, 1}, padding, padding};
    return MoveAxis(Conv(MoveAxis(x, 1, -1), MoveAxis(weight, 1, -1), {}, settings), -1, 1);
  }

  Value BatchNorm(Value x) {
    const Shape shape = {x.size(1), 1, 1};
    return Cast(Cast(x, DType::kF32) * Weight(shape) + Weight(shape), x.dtype());
  }

  Value SelfAttention(Value x, Value mask) {
    const auto heads = [&] { return Reshape(Linear(x, 32), {x.dim(0), x.dim(1), 2, 16}); };
    const Value q = heads();
    const Value k = heads();
    return Reshape(Attention(q, k, heads(), mask, {.scale = 0.25}), {x.dim(0), x.dim(1), 32});
  }

  // Skips one more rung at a time, and checks the rung taken and the result.
  void ExpectLadder(const std::vector<std::pair<const char*, const char*>>& taken_and_skipped) {
    for (const auto& [taken, skipped] : taken_and_skipped) {
      const plan::Plan plan = Plan();
      const auto step = std::ranges::find(plan.steps(), taken, &plan::Step::rung);
      ASSERT_NE(step, plan.steps().end()) << taken;
      EXPECT_GE(step->passed_over_size(), request_.options.skipped_rungs.size()) << taken;
      EXPECT_EQ(Run(), absl::OkStatus()) << taken;
      if (skipped != nullptr) request_.options.skipped_rungs.insert(skipped);
    }
  }
};

TEST_F(LibraryTest, EachRungOfMatMul) {
  Finish({Relu(Linear(Input({1, 300}), 96))});
  ExpectLadder({{"matrix_vector", rung::kMatrixVector},
                {"cublas_epilogue", rung::kCublasEpilogue},
                {"cublas", rung::kCublas},
                {"fused_product", rung::kFusedProduct},
                {"loops", nullptr}});
}

TEST_F(LibraryTest, EachRungOfFft) {
  const Value z =
      MakeComplex(Input({3, 17 * 20}, DType::kF32, 0.05), Input({3, 1}, DType::kF32, 0.05));
  const Value spectrum = Fft(Fft(z, 1, false), 0, true);
  Finish({Real(spectrum), Imag(spectrum)});
  ExpectLadder({{"cufft", rung::kCufft}, {"loops", nullptr}});
}

TEST_F(LibraryTest, EachRungOfConv) {
  Finish({Relu(BatchNorm(Convolve(Input({2, 3, 13, 10}, DType::kF16), 16, 7, 2)))});
  ExpectLadder({{"cudnn_fused_conv", rung::kCudnnFusedConv},
                {"cudnn_conv", rung::kCudnnConv},
                {"fused_product", rung::kFusedProduct},
                {"unfold/cublas_epilogue", rung::kUnfold},
                {"loops", nullptr}});
}

TEST_F(LibraryTest, EachRungOfAttention) {
  const auto heads = [&](int64_t count) { return Input({2, 21, count, 16}, DType::kF16); };
  const Value q = heads(4);
  const Value k = heads(2);
  Finish({Attention(q, k, heads(2), {}, {.scale = 0.25, .causal = true})});
  ExpectLadder({{"fused_attention", rung::kFusedAttention},
                {"cudnn_attention", rung::kCudnnAttention},
                {"chunked_attention/cublas", nullptr}});
}

TEST_F(LibraryTest, ADeclinedProblemTakesTheNextRungAndSaysWhy) {
  Finish({Relu(Linear(Placeholder({64, 64}), 64))});
  request_.declined[Plan().steps(0).problem()] = "no algorithm";
  EXPECT_EQ(Plan().steps(0).rung(), "cublas");
  EXPECT_THAT(Plan().steps(0).passed_over(), ElementsAre("cublas_epilogue: no algorithm"));
}

TEST_F(LibraryTest, AResidualBlockIsItsConvolutionsAndOneChangeOfLayoutEachWay) {
  const Value x = Input({2, 16, 9, 9}, DType::kF16);
  const Value stem = Relu(BatchNorm(Convolve(x, 32, 3)));
  const Value inner = Relu(BatchNorm(Convolve(stem, 16, 1)));
  Finish({Relu(BatchNorm(Convolve(inner, 32, 3)) + stem)});
  EXPECT_THAT(Steps(), ElementsAre(StartsWith("pointwise"), EndsWith("+ bias, relu"),
                                   AllOf(StartsWith("gemm"), EndsWith("+ bias, relu")),
                                   EndsWith("+ bias + addend, relu"), StartsWith("pointwise")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(LibraryTest, AttentionReadsOneMergedProductInPlace) {
  const Value mask = Input({2, 1, 1, 20}, DType::kBool);
  Finish({SelfAttention(Input({2, 20, 32}, DType::kF16), mask)});
  EXPECT_THAT(Steps(), ElementsAre(HasSubstr("x [1, 32, 96] + bias"), StartsWith("attention")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(LibraryTest, AConstantCausalMaskBecomesAFlagAndAnotherStays) {
  const Value x = Input({2, 20, 32});
  const Value lead = Coordinate(builder_, {20, 20}, 1) - Coordinate(builder_, {20, 20}, 0);
  Finish({SelfAttention(x, lead <= 0), SelfAttention(x, lead <= 1), SelfAttention(x, lead < 99)});
  const plan::Plan plan = Plan();
  std::vector<int> operands;
  for (const plan::Step& step : plan.steps()) {
    if (step.summary().starts_with("attention")) operands.push_back(step.reads_size());
  }
  EXPECT_THAT(operands, ElementsAre(3, 4, 3));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(LibraryTest, AGeluThatIsSpelledOutJoinsTheProductButALookAlikeDoesNot) {
  const auto layer = [&](double cubic) {
    const Value x = Linear(Placeholder({64, 64}, DType::kF16), 64);
    const Value wide = Cast(x, DType::kF32);
    const Value inner = (wide + wide * wide * wide * cubic) * std::sqrt(2 / std::numbers::pi);
    return Cast(wide * 0.5 * (Tanh(inner) + 1), DType::kF16);
  };
  Finish({layer(0.044715), layer(0.0447)});
  EXPECT_THAT(Steps(), ElementsAre(EndsWith("gelu"), EndsWith("bias"), HasSubstr("tanh")));
  request_.options.precision = Precision::kExact;
  EXPECT_THAT(Steps(), Contains(StartsWith("gemm")).Times(2));
  EXPECT_THAT(Steps(), testing::Each(testing::Not(EndsWith(", gelu"))));
}

TEST_F(LibraryTest, OnlyTheTokenThatIsReadIsComputed) {
  const Value x = Input({4, 16, 128});
  Finish({Pick(LayerNorm(x + Linear(Relu(Linear(x, 256)), 128)), 1, 3)});
  EXPECT_THAT(Steps(), ElementsAre(HasSubstr("[1, 4, 128] x"), HasSubstr("[1, 4, 256] x"),
                                   StartsWith("rows[4, 128]")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(LibraryTest, OddHalfPrecisionSizesArePadded) {
  Finish({Linear(Input({16, 70}, DType::kF16), 131)});
  EXPECT_THAT(Steps(), Contains(HasSubstr("[1, 16, 72] x [1, 72, 136]")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(LibraryTest, PrecisionDecidesWhatFloat32ProductsMayUse) {
  Finish({Linear(Placeholder({64, 64}), 64), Convolve(Placeholder({2, 16, 9, 9}), 16, 3)});
  const auto uses = [&](Precision precision) {
    request_.options.precision = precision;
    const plan::Plan plan = Plan();
    std::vector<std::string> found;
    for (const plan::Step& step : plan.steps()) {
      if (step.has_launch()) continue;
      const bool tf32 = step.gemm().tf32() || step.conv().tf32();
      found.emplace_back(tf32 ? "tf32" : Name(static_cast<DType>(step.writes(0).dtype())));
    }
    return found;
  };
  EXPECT_THAT(uses(Precision::kExact), ElementsAre("float32", "float32"));
  EXPECT_THAT(uses(Precision::kDefault), ElementsAre("float32", "tf32"));
  EXPECT_THAT(uses(Precision::kTf32), ElementsAre("tf32", "tf32"));
  EXPECT_THAT(uses(Precision::kBf16), ElementsAre("bfloat16", "bfloat16"));
}

TEST_F(LibraryTest, LongAttentionNeverHoldsItsScores) {
  const auto heads = [&] { return Placeholder({1, 8192, 8, 64}, DType::kF16); };
  Finish({Attention(heads(), heads(), heads(), {}, {})});
  constexpr int64_t kScoreBytes = int64_t{8192} * 8192 * 8 * 2;
  EXPECT_LT(Plan().arena_bytes(), kScoreBytes / 16);
  request_.options.skipped_rungs = {rung::kFusedAttention, rung::kCudnnAttention};
  EXPECT_LT(Plan().arena_bytes(), kScoreBytes / 4);
}

struct AttentionCase {
  DType dtype;
  int64_t queries, keys, head;
  bool causal;
  std::optional<DType> mask;
};

class FusedAttentionTest : public PlanTest, public testing::WithParamInterface<AttentionCase> {};

TEST_P(FusedAttentionTest, MatchesTheEvaluator) {
  const AttentionCase& c = GetParam();
  const Value q = Input({1, c.queries, 2, c.head}, c.dtype);
  const Value k = Input({1, c.keys, 1, c.head}, c.dtype);
  const Value v = Input({1, c.keys, 1, c.head}, c.dtype);
  Value mask = c.mask ? Input({c.queries, c.keys}, *c.mask) : Value();
  // Some queries may attend to nothing.
  if (c.mask == DType::kBool) mask = mask & Input({c.queries, 1}, DType::kBool);
  Finish({Attention(q, k, v, mask, {.scale = 0.2, .causal = c.causal})});
  request_.tier = Tier::kTuned;
  EXPECT_EQ(Plan().steps().rbegin()->rung(), "fused_attention");
  EXPECT_EQ(Run(), absl::OkStatus());
}

INSTANTIATE_TEST_SUITE_P(
    Shapes, FusedAttentionTest,
    testing::Values(AttentionCase{DType::kF16, 70, 133, 32, false, DType::kBool},
                    AttentionCase{DType::kF16, 150, 140, 8, true, {}},
                    AttentionCase{DType::kBF16, 1, 65, 40, false, DType::kBF16},
                    AttentionCase{DType::kF16, 20, 40, 200, true, {}},
                    AttentionCase{DType::kF16, 140, 150, 64, true, {}},
                    AttentionCase{DType::kBF16, 70, 270, 72, false, DType::kBool},
                    AttentionCase{DType::kF32, 3, 150, 16, false, {}},
                    AttentionCase{DType::kBF16, 1, 530, 24, false, DType::kBool},
                    AttentionCase{DType::kF32, 11, 270, 16, false, DType::kBool},
                    AttentionCase{DType::kF32, 35, 50, 24, true, DType::kBool}));

TEST_F(LibraryTest, AttentionReadsNoKeyOutsideASlidingWindow) {
  const Value lead = Coordinate(builder_, {70, 400}, 1) - Coordinate(builder_, {70, 400}, 0) * 3;
  // The second request attends to nothing at all.
  const Value live =
      Input(HostTensor::FromValues<bool>({DType::kBool, {2, 1, 1, 1}}, std::array{true, false}));
  const Value k = Input({2, 400, 1, 16}, DType::kF16);
  Finish({Attention(Input({2, 70, 1, 16}, DType::kF16), k, k, (lead > 20) & (lead < 50) & live,
                    {.scale = 0.2})});
  request_.tier = Tier::kTuned;
  EXPECT_THAT(Plan().kernels().rbegin()->source(), HasSubstr("KeyRanges"));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(LibraryTest, ADecodingStepReadsEachCachedHeadOnceAndInPlace) {
  const auto repeated = [&] {
    const Value cache = Unsqueeze(Input({1, 2, 512, 16}, DType::kF16), 2);
    return Transpose(Reshape(Broadcast(cache, {1, 2, 3, 512, 16}), {1, 6, 512, 16}), 1, 2);
  };
  const Value k = repeated();
  const Value v = repeated();
  const Value position =
      Input(HostTensor::FromValues<int64_t>({DType::kI64, {}}, std::array<int64_t, 1>{170}));
  Finish({Attention(Input({1, 1, 6, 16}, DType::kF16), k, v, builder_.Iota(512) <= position,
                    {.scale = 0.2})});
  request_.tier = Tier::kTuned;
  EXPECT_THAT(Steps(), ElementsAre(StartsWith("rows[1, 512]"), StartsWith("attention"),
                                   "merge of attention's 8 parts"));
  EXPECT_EQ(Plan().steps(1).launch().blocks(), 2 * 8);
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(LibraryTest, DeterministicPlansUseNoAtomics) {
  const Value places = Abs(Input({300}, DType::kI64, 3));
  Finish({Scatter(Input({40}), Input({300}), {places}, Combiner::kSum, ir::IndexPolicy::kCheck)});
  const auto has_atomics = [&] {
    const plan::Plan plan = Plan();
    return std::ranges::any_of(plan.kernels(), [](const plan::Kernel& kernel) {
      return kernel.source().find("AtomicCombine") != std::string::npos;
    });
  };
  EXPECT_TRUE(has_atomics());
  request_.options.deterministic = true;
  EXPECT_FALSE(has_atomics());
  EXPECT_EQ(Run(), absl::OkStatus());
}

}  // namespace
}  // namespace kiln
