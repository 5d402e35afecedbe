// Which steps branches and loops become, and that those steps give the evaluator's results.

#include <algorithm>
#include <random>

#include "lowering/ir/control_flow.h"
#include "lowering/ir/verifier.h"
#include "lowering/plan/rungs.h"
#include "tests/lowering/plan/plan_fixture.h"

namespace kiln {
namespace {

using ir::Combiner;
using ir::IndexPolicy;
using ir::Turn;
using ir::Value;
using ir::Values;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

class ControlStepsTest : public PlanTest {
 protected:
  // Loops as small as these would each be one kernel.
  ControlStepsTest() { request_.options.skipped_rungs = {rung::kPersistentLoop}; }

  // The summaries of the first loop's body.
  std::vector<std::string> Body() const {
    const plan::Plan plan = Plan();
    const auto loop = std::ranges::find_if(plan.steps(), &plan::Step::has_loop);
    std::vector<std::string> summaries;
    for (int i = 1; i <= loop->loop().body_steps(); ++i) summaries.push_back(loop[i].summary());
    return summaries;
  }

  Value Lstm(int64_t steps, int64_t batch, int64_t width) {
    const Value driven = Linear(Input({steps, batch, 16}), 4 * width);
    const Value zeros = Full(builder_, {batch, width}, 0.0, DType::kF32);
    return ir::ScanRows({zeros, zeros}, {driven},
                        [&](const Values& state, const Values& rows) {
                          const Value gates = rows[0] + Linear(state[0], 4 * width);
                          const auto gate = [&](int i) {
                            return Sigmoid(Slice(gates, 1, i * width, width));
                          };
                          const Value memory = gate(0) * state[1] + gate(1) * gate(2);
                          const Value hidden = gate(3) * Tanh(memory);
                          return Turn{{hidden, memory}, {hidden}};
                        })
        .rows[0];
  }
};

TEST_F(ControlStepsTest, ATurnOfAnLstmIsAProductAndOneKernel) {
  Finish({Lstm(5, 8, 32)});
  EXPECT_THAT(Body(), ElementsAre(StartsWith("gemm"), StartsWith("pointwise[256]")));
  EXPECT_EQ(Steps().size(), 5);
  request_.target.multiprocessors = 1;  // With more, so small a step would be spread thinly.
  EXPECT_THAT(Plan().kernels(1).source(), HasSubstr("Store<4>"));
  for (const Tier tier : {Tier::kGeneric, Tier::kTuned}) {
    request_.tier = tier;
    EXPECT_EQ(Run(), absl::OkStatus());
  }
}

TEST_F(ControlStepsTest, ATurnAtABatchOfOneIsTwoKernelsInEachTier) {
  Finish({Lstm(300, 1, 128)});
  for (const Tier tier : {Tier::kGeneric, Tier::kLiteral}) {
    request_.tier = tier;
    EXPECT_EQ(Body().size(), 2);
  }
}

TEST_F(ControlStepsTest, ACounterIsOneKernelAndItsWeightsArePrepared) {
  const Value goal = Exp(Input(Shape())) + 5;
  const Value weights = Weight({40});
  const Value zero = ScalarLike(goal, 0.0);
  Finish(TryLoop(builder_, {{zero}, {}, zero < goal}, {}, [&](Value, const Values& state) {
           const Value next = state[0] + Reduce(Exp(weights), Combiner::kMax, {0});
           return Turn{{next}, {}, next < goal};
         })->state);
  EXPECT_THAT(Body(), ElementsAre("pointwise[1]: add, less"));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(ControlStepsTest, AScatterIntoTheStateCopiesNothing) {
  const Value row = Input({8});
  Finish(TryLoop(builder_, {{Input({50, 8})}}, {6}, [&](Value turn, const Values& state) {
           return Turn{{Scatter(state[0], row, {turn * 3, builder_.Iota(8)}, Combiner::kSum,
                                IndexPolicy::kCheck)}};
         })->state);
  EXPECT_THAT(Body(), ElementsAre(StartsWith("scatter[8]")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(ControlStepsTest, AFailedCheckEndsALoop) {
  const Value x = Input({4});
  Finish(TryLoop(builder_, {{Pick(x, 0, 0)}}, {INT64_MAX}, [&](Value turn, const Values& state) {
           return Turn{{state[0] + Take(x, 0, turn, IndexPolicy::kCheck)}};
         })->state);
  EXPECT_THAT(Run().message(), HasSubstr("index 4 is out of range"));
}

TEST_F(ControlStepsTest, TheProductsOfTwoBranchesStayApart) {
  const Value x = Input({32, 64});
  Finish(TryIf(Input(Shape()) > 0, [&](bool) { return Values{Linear(x, 64)}; }).value());
  EXPECT_THAT(Steps(), ElementsAre(StartsWith("pointwise[1]"), "if", StartsWith("gemm"),
                                   StartsWith("gemm")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

// Nests branches and loops at random. Their results are any values in sight, so state is swapped,
// repeated, left alone, and read after its next value has been computed.
class RandomNest {
 public:
  explicit RandomNest(uint32_t seed) : random_(seed) {}

  Values Extend(Values values, int depth) {
    for (int64_t count = 1 + Below(3); count > 0; --count) {
      const Values added =
          depth > 0 && Below(2) == 0 ? Control(values, depth - 1) : Values{Step(values)};
      values.insert(values.end(), added.begin(), added.end());
    }
    return values;
  }

 private:
  int64_t Below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  // One of the latest, as a rule.
  Value Any(const Values& values) {
    return values[values.size() - 1 - Below(1 + Below(std::ssize(values)))];
  }
  Values Some(const Values& values) { return {Any(values), Any(values), Any(values)}; }
  Value Condition(const Values& values) {
    return Remainder(Pick(Any(values), 0, 1), Three(values)) > 0;
  }
  static Value Three(const Values& values) { return ScalarLike(values[0], int64_t{3}); }

  Value Step(const Values& values) {
    const Value x = Any(values);
    const Value y = Any(values);
    const Value places = Remainder(y, ScalarLike(y, x.size(0)));
    switch (Below(6)) {
      case 0:
        return Slice(x, 0, x.size(0) - 1, x.size(0), -1) + 1;
      case 1:
        return x + Reduce(y, Combiner::kMax, {0});
      case 2:
        return Take(x, 0, places, IndexPolicy::kCheck);
      case 3:
        return Scatter(x, y, {places}, Combiner::kSum, IndexPolicy::kClamp);
      default:
        return x * 3 + y;
    }
  }

  Values Control(const Values& values, int depth) {
    if (Below(2) == 0) {
      return TryIf(Condition(values), [&](bool) { return Some(Extend(values, depth)); }).value();
    }
    const bool conditional = Below(2) == 0;
    const Turn start{Some(values), {}, conditional ? Condition(values) : Value()};
    const auto body = [&](Value turn, const Values& state) {
      Values seen = values;
      seen.push_back(values[0] + turn);
      seen.insert(seen.end(), state.begin(), state.end());
      seen = Extend(seen, depth);
      return Turn{Some(seen), {Any(seen)}, conditional ? Condition(seen) : Value()};
    };
    Turn end = TryLoop(values[0].builder(), start, {3}, body).value();
    end.state.push_back(Reduce(end.rows[0], Combiner::kSum, {0}));
    return end.state;
  }

  std::mt19937 random_;
};

class RandomNestTest : public PlanTest, public testing::WithParamInterface<uint32_t> {};

TEST_P(RandomNestTest, GivesTheEvaluatorsResults) {
  RandomNest nest(GetParam());
  Values outputs;
  for (int program = 0; program < 4; ++program) {
    const Values all =
        nest.Extend({Input({300}, DType::kI64, 99), Input({300}, DType::kI64, 99)}, 3);
    outputs.insert(outputs.end(), all.end() - 3, all.end());
  }
  Finish(outputs);
  ASSERT_EQ(Verify(graph_), absl::OkStatus());
  request_.fuse = GetParam() % 4 != 0;
  request_.options.deterministic = GetParam() % 4 == 1;
  EXPECT_EQ(Run(), absl::OkStatus());
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomNestTest, testing::Range(0U, 4U));

}  // namespace
}  // namespace kiln
