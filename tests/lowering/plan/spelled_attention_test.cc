// Attention that a program writes out as two products and a softmax.

#include <limits>

#include "lowering/plan/rungs.h"
#include "tests/lowering/plan/plan_fixture.h"

namespace kiln {
namespace {

using ir::Value;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

class SpelledAttentionTest : public PlanTest {
 protected:
  static constexpr double kBlocked = -std::numeric_limits<double>::infinity();

  // [2, 3, length, 16], laid out as a projection leaves it.
  Value Heads(int64_t length, DType dtype = DType::kF16) {
    return Transpose(Input({2, length, 3, 16}, dtype), 1, 2);
  }

  static Value Scores(Value q, Value k) { return MatMul(q, Transpose(k, -1, -2), {}); }

  static Value Softmax(Value scores, int64_t axis = -1) {
    const Value x = Cast(scores, DType::kF32);
    const Value powers = Exp(x - Reduce(x, ir::Combiner::kMax, {axis}, true));
    return Cast(powers * (1 / Reduce(powers, ir::Combiner::kSum, {axis}, true)), scores.dtype());
  }

  static Value Mix(Value weights, Value v) { return Transpose(MatMul(weights, v, {}), 1, 2); }

  static Value Masked(Value scores, Value hidden) {
    return Select(hidden, ScalarLike(scores, kBlocked), scores);
  }

  Value Future(int64_t length) {
    return Coordinate(builder_, {length, length}, 1) > Coordinate(builder_, {length, length}, 0);
  }
};

TEST_F(SpelledAttentionTest, AScaleAndACausalMaskGiveThePlainKind) {
  const Value q = Heads(70);
  const Value k = Heads(70);
  Finish({Mix(Softmax(Masked(Scores(q, k) / 4, Future(70))), Heads(70))});
  EXPECT_THAT(Steps(), ElementsAre("attention float16[2, 70, 3, 16] over 70 keys"));
  EXPECT_EQ(Plan().steps(0).reads_size(), 3);
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(SpelledAttentionTest, KeysThatGetTheLeastFiniteBiasAreSkippedUnlessAllDo) {
  const auto attend = [&](Value hidden) {
    const Value q = Heads(hidden.size(0));
    const Value scores = Tanh(Scores(q, Heads(hidden.size(1))));
    const Value bias = Select(hidden, ScalarLike(q, -65504.0), ScalarLike(q, 0.0));
    return Mix(Softmax(scores + bias), Heads(hidden.size(1)));
  };
  const Value queries = Input({9, 1}) > 0;
  Finish({attend(Future(70)), attend(queries | (Coordinate(builder_, {9, 300}, 1) > 40))});
  EXPECT_THAT(Plan().kernels(0).source(), HasSubstr("64, false, true, false, false>"));  // Causal.
  EXPECT_THAT(Plan().kernels().rbegin()[1].source(), HasSubstr("KeyRanges"));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(SpelledAttentionTest, ScalingTheQueriesOrTheKeysTakesNoKernel) {
  const auto scaled = [&] { return Cast(Cast(Heads(20), DType::kF32) * 0.5, DType::kF16); };
  const Value q = scaled();
  const Value k = Heads(20) / 3;
  const Value biased = Scores(scaled(), k) + Input({20, 20}, DType::kF16);
  Finish({Mix(Softmax(Scores(q, k)), Heads(20)), Mix(Softmax(biased), Heads(20))});
  EXPECT_THAT(Steps(), Each(StartsWith("attention")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(SpelledAttentionTest, AScaleThatMakesAWideNumberFitIsKept) {
  const Value q = Cast((Heads(20, DType::kF32) + 1e5) * 0.002, DType::kF16);
  const Value k = Heads(20);
  Finish({Mix(Softmax(Scores(q, k) / 1024), Heads(20))});
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(SpelledAttentionTest, AFunctionOfTheScoresRunsInTheKernel) {
  const Value q = Heads(37, DType::kF32);
  const Value k = Heads(50, DType::kF32);
  const Value capped = Tanh(Scores(q, k) / 5) * Input({3, 1, 1});
  Finish({Mix(Softmax(capped + Input({2, 1, 37, 50})), Heads(50, DType::kF32))});
  request_.tier = Tier::kGeneric;
  EXPECT_THAT(Steps(), ElementsAre(HasSubstr("with its own scores")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(SpelledAttentionTest, TheBiasMayShareABufferWithTheQueries) {
  const Value all = Input({2, 3, 16, 64}, DType::kF16);
  const auto part = [&](int64_t number) { return Slice(all, 3, 16 * number, 16); };
  Finish({Mix(Softmax(Scores(part(1), part(2)) / 4 + part(0)), part(3))});
  EXPECT_THAT(Steps(), ElementsAre(StartsWith("attention")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(SpelledAttentionTest, ABiasThatTakesWorkIsComputedBeforehand) {
  const auto merged = [&](int64_t length) { return Reshape(Heads(length), {6, length, 16}); };
  const Value q = merged(20);
  const Value k = merged(30);
  const Value places = Abs(Input({20, 30}, DType::kI64, 2));
  const Value bias = Take(Input({3, 40}, DType::kF16), 1, places, ir::IndexPolicy::kCheck);
  const Value scores = Reshape(Scores(q, k) / 4, {2, 3, 20, 30}) + bias;
  const Value mixed = MatMul(Reshape(Softmax(scores), {6, 20, 30}), merged(30), {});
  Finish({Transpose(Reshape(mixed, {2, 3, 20, 16}), 1, 2)});
  EXPECT_THAT(Steps(), ElementsAre(HasSubstr("gather"), StartsWith("attention")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(SpelledAttentionTest, HeadsThatShareKeysKeepTheirOwnBiasWhenDecoding) {
  const auto shared = [&] {
    return Broadcast(Input({2, 1, 300, 16}, DType::kF16), {2, 3, 300, 16});
  };
  const Value q = Heads(1);
  const Value k = shared();
  const Value scores = Scores(q, k) / 4 + Input({3, 1, 300}, DType::kF16);
  Finish({Mix(Softmax(Masked(scores, Input({300}, DType::kF32) > 0)), shared())});
  EXPECT_EQ(Plan().steps().rbegin()->launch().blocks(), 2);
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(SpelledAttentionTest, AQueryWithNoKeyGivesWhatTheProgramSays) {
  const Value hidden = (Input({9, 1}) > 0) | (Input({9, 12}) > 1);
  const auto weights = [&] {
    const Value q = Heads(9, DType::kF32);
    return Softmax(Masked(Scores(q, Heads(12, DType::kF32)) / 4, hidden));
  };
  const Value plain = weights();
  const Value guarded = weights();
  const Value v = Heads(12, DType::kF32);
  Finish({Mix(plain, v),
          Mix(Select(NotEqual(guarded, guarded), ScalarLike(guarded, 0.0), guarded), v)});
  EXPECT_THAT(Steps(), Each(Not(StartsWith("gemm"))));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(SpelledAttentionTest, OtherUsesOfASoftmaxAreLeftAsTheyAre) {
  const auto scores = [&] {
    const Value q = Heads(24);
    return Scores(q, Heads(24)) / 4;
  };
  const Value returned = Softmax(scores());
  const Value v = Heads(24);
  Finish({Mix(returned, v), returned, Mix(Softmax(scores(), -2), v),
          Mix(Softmax(Transpose(scores(), -1, -2)), v)});
  EXPECT_THAT(Steps(), Each(Not(StartsWith("attention"))));
}

TEST_F(SpelledAttentionTest, WithoutItsKernelItStaysTwoProducts) {
  const Value q = Heads(24);
  const Value k = Heads(24);
  Finish({Mix(Softmax(Tanh(Scores(q, k))), Heads(24))});
  EXPECT_THAT(Steps(), Contains(StartsWith("attention")));
  request_.declined[Plan().steps(0).problem()] = "it did not compile";
  EXPECT_THAT(Steps(), Each(Not(StartsWith("attention"))));
  EXPECT_EQ(Run(), absl::OkStatus());
}

}  // namespace
}  // namespace kiln
