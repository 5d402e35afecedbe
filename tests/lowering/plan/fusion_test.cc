// Which steps ordinary programs become, and that those steps give the evaluator's results.

#include <algorithm>
#include <limits>

#include "tests/lowering/plan/plan_fixture.h"
#include "tests/support/status_matchers.h"

namespace kiln {
namespace {

using ir::Combiner;
using ir::IndexPolicy;
using ir::Value;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

Value Nonzero(Value mask) {
  const Value positions = Unsqueeze(Compact(mask), 1);
  const Value columns = ScalarLike(positions, mask.size(1));
  return Concat(std::vector{FloorDiv(positions, columns), Remainder(positions, columns)}, 1);
}

TEST_F(PlanTest, ResidualAndLayerNormAreOneKernelWithTwoResults) {
  const Value sum = Input({6, 768}, DType::kF16) + Input({6, 768}, DType::kF16);
  Finish({sum, LayerNorm(sum)});
  ASSERT_THAT(Steps(), ElementsAre(StartsWith("rows[6, 768]")));
  EXPECT_EQ(Plan().steps(0).writes_size(), 2);
  EXPECT_THAT(Plan().kernels(0).source(), HasSubstr("Load<8>"));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PlanTest, SoftmaxIsOneKernelAlongEitherAxis) {
  const auto softmax = [](Value x, int64_t axis) {
    const Value powers = Exp(x - Reduce(x, Combiner::kMax, {axis}, true));
    return powers / Reduce(powers, Combiner::kSum, {axis}, true);
  };
  Finish({softmax(Input({2, 30000}), 1), softmax(Input({3, 70, 40}), 1)});
  EXPECT_THAT(Steps(), ElementsAre(StartsWith("rows[2, 30000]"), StartsWith("rows[120, 70]")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PlanTest, AValueReadAcrossRowsIsNotFusedWithItsProducer) {
  const Value sums = Reduce(Input({40, 40}), Combiner::kSum, {1});
  Finish({Input({40, 40}) * sums});
  EXPECT_THAT(Steps(), ElementsAre(StartsWith("rows"), StartsWith("pointwise")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PlanTest, ATransposeMovesVectorsOnBothSides) {
  Finish({Transpose(Input({3, 64, 96}), 1, 2)});
  EXPECT_THAT(Plan().kernels(0).source(),
              testing::AllOf(HasSubstr("Load<4>"), HasSubstr("Store<4>")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PlanTest, ALookupInAPieceOfAConcatMovesVectors) {
  const Value rows = Take(Input({9, 64}), 0, Input({700}, DType::kI64, 3), IndexPolicy::kClamp);
  Finish({Concat(std::array{Input({700, 64}), rows}, 1)});
  EXPECT_THAT(Plan().kernels(0).source(), testing::Not(HasSubstr("Load<1>(args.in1")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PlanTest, ASumOverASelectionNeedsNoCompaction) {
  Finish({Reduce(Nonzero(Input({300, 400}) > 0), Combiner::kSum, {0, 1})});
  EXPECT_THAT(Steps(), ElementsAre(StartsWith("rows"), StartsWith("rows")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PlanTest, AnUnselectedRowMayHoldABadIndex) {
  const Value indices = Input({50}, DType::kI64, 20);
  const Value valid =
      Take(indices, 0, Compact((indices >= 0) & (indices < 9)), IndexPolicy::kClamp);
  Finish({Reduce(Take(Input({9}), 0, valid, IndexPolicy::kCheck), Combiner::kSum, {0})});
  EXPECT_THAT(Steps(), ElementsAre(StartsWith("rows")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PlanTest, CoordinatesAndValuesAreWrittenByTheCompactionItself) {
  const Value x = Input({101, 99});
  Finish({Nonzero(x > 0), Take(Reshape(x, {9999}), 0, Compact(x > 0), IndexPolicy::kClamp)});
  EXPECT_THAT(Steps(), ElementsAre(StartsWith("flag"), StartsWith("compact")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PlanTest, ALongCompactionScansItsTiles) {
  Finish({Compact(Input({4200000}, DType::kI8, 1) > 2)});
  EXPECT_THAT(Steps(), ElementsAre(StartsWith("flag"), StartsWith("scan"), StartsWith("compact")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PlanTest, TopKGathersItsValuesInTheSameKernel) {
  // Few distinct values make ties, and a rising row defeats any early cutoff.
  const Value tied = Input({2, 9000}, DType::kI32, 2);
  const Value rising = Cast(Coordinate(builder_, {2, 9000}, 1), DType::kI32) + tied;
  std::vector<Value> outputs;
  for (const auto& [x, k] : {std::pair(tied, 10), std::pair(rising, 20), std::pair(rising, 700)}) {
    outputs.push_back(SortOrder(x, 1, true, k));
    outputs.push_back(TakeAlong(tied, 1, outputs.back(), IndexPolicy::kClamp));
  }
  Finish(outputs);
  EXPECT_EQ(
      std::ranges::count_if(Steps(), [](const auto& step) { return step.starts_with("sort"); }), 3);
  EXPECT_LE(Steps().size(), 4);
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PlanTest, TopKOfALongRowSelectsFromItsPiecesFirst) {
  // The last piece is shorter than k, and the row has fewer than k numbers above the least.
  const Value place = Coordinate(builder_, {1, 40'965}, 1);
  const Value few =
      Equal(Remainder(place, ScalarLike(place, int64_t{4096})), ScalarLike(place, int64_t{3}));
  const Value x = Input({1, 40'965});
  Finish(
      {SortOrder(Select(few, RoundEven(x), ScalarLike(x, -std::numeric_limits<double>::infinity())),
                 1, true, 20),
       SortOrder(x, 1, false, 100)});
  EXPECT_THAT(Steps(), testing::IsSupersetOf(
                           {StartsWith("sort[6, 20 of 8192]"), StartsWith("sort[1, 20 of 120]")}));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PlanTest, AGroupNormOfChannelsLastDataReadsItOnceForBothMoments) {
  // The mean dwarfs the spread, which a sum of plain squares would lose.
  const Value x = Input({1, 2400, 8, 4}) + 300;
  const auto mean = [](Value v) { return Reduce(v, Combiner::kSum, {1, 3}, true) / 9600; };
  const Value centred = x - mean(x);
  Finish({mean(centred * centred)});
  const plan::Plan plan = Plan();
  const auto reads_x = [&](const plan::Step& step) {
    return std::ranges::count(step.reads(), plan.inputs(0).buffer(), &plan::Operand::buffer) > 0;
  };
  EXPECT_EQ(std::ranges::count_if(plan.steps(), reads_x), 1);
  EXPECT_THAT(plan.kernels(0).source(), HasSubstr("Load<4>"));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PlanTest, ScatteredRowsAreAddedAsVectors) {
  std::vector<Value> outputs;
  const Value rows = Abs(Input({50, 1}, DType::kI64, 3));
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
    outputs.push_back(Scatter(RoundEven(Input({20, 16}, dtype)), RoundEven(Input({50, 16}, dtype)),
                              {rows, builder_.Iota(16)}, Combiner::kSum, IndexPolicy::kCheck));
  }
  Finish(outputs);
  EXPECT_THAT(Plan().kernels().rbegin()->source(), HasSubstr("AtomicCombineAll<SumOf, 8>"));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PlanTest, ContendedUpdatesMeetInSharedMemoryFirst) {
  const Value bins = Input({20'000}, DType::kI64, 5);
  const Value x = Input({20'000}, DType::kF16, 4);
  Finish({Scatter(Input({10}, DType::kI64), Cast(x, DType::kI64), {bins}, Combiner::kSum,
                  IndexPolicy::kSkip),
          Scatter(Input({300}, DType::kF16), x, {bins}, Combiner::kMax, IndexPolicy::kWrap)});
  EXPECT_THAT(Plan().kernels().rbegin()->source(), HasSubstr("PrivateTotals"));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PlanTest, AStepsBytesCountOnlyWhatItReaches) {
  const Value rows =
      Take(Placeholder({100'000, 64}), 0, Placeholder({10}, DType::kI64), IndexPolicy::kCheck);
  Finish({rows + Slice(Placeholder({5000, 64}), 0, 7, 1)});
  EXPECT_EQ(Plan().steps(0).bytes(), 10 * 8 + (10 + 1 + 10) * 64 * 4);
}

class StagedSearchTest : public PlanTest,
                         public testing::WithParamInterface<std::pair<int, bool>> {};

TEST_P(StagedSearchTest, FindsWhatPlainBisectionFinds) {
  const auto [length, ends_in_nan] = GetParam();
  std::vector<float> boundaries(length);
  for (int i = 0; i < length; ++i) {
    boundaries[i] = std::floor(static_cast<float>(2 * i - length) * 0.375F);
  }
  if (ends_in_nan) boundaries.back() = std::numeric_limits<float>::quiet_NaN();
  const Value sorted = Input(HostTensor::FromValues<float>({DType::kF32, {length}}, boundaries));
  const Value whole = Floor(Input({5000}, DType::kF32, 0.25 * length));
  const Value values = whole * whole / whole;  // NaN at zero.
  Finish({SearchSorted(sorted, values, length % 2 == 0)});
  request_.target.multiprocessors = 2;
  EXPECT_THAT(Plan().kernels(0).source(), HasSubstr("SearchTree"));
  EXPECT_EQ(Run(), absl::OkStatus());
}

INSTANTIATE_TEST_SUITE_P(Lengths, StagedSearchTest,
                         testing::Values(std::pair(17, false), std::pair(256, false),
                                         std::pair(257, false), std::pair(8192, false),
                                         std::pair(9001, false), std::pair(300, true)));

TEST_F(PlanTest, AnIndexIsCheckedEvenWhereTheAddressIgnoresIt) {
  Finish({Take(Input({1, 4}), 0, Input({30}, DType::kI64, 3), IndexPolicy::kCheck)});
  EXPECT_THAT(Run(), IsInvalid("out of range"));
}

TEST_F(PlanTest, AddressesPastTwoToTheThirtyOneAreSixtyFourBit) {
  Finish({Relu(Placeholder({3, int64_t{1} << 32}, DType::kF16))});
  EXPECT_THAT(Plan().kernels(0).source(), HasSubstr("const int64_t tile"));
  EXPECT_THAT(Plan().kernels(0).source(), testing::Not(HasSubstr("const int ")));
}

TEST_F(PlanTest, LayersShareKernelsAndArenaSpace) {
  Value x = Placeholder({64, 256});
  for (int layer = 0; layer < 12; ++layer) x = LayerNorm(x + Linear(x, 256));
  Finish({x});
  EXPECT_EQ(Plan().steps_size(), 24);
  EXPECT_EQ(Plan().kernels_size(), 1);
  EXPECT_LE(Plan().arena_bytes(), 5 * 64 * 256 * 4 + 256);
}

TEST(GenericTierTest, AnotherShapeUsesTheSameSource) {
  const auto sources = [](int64_t batch, int64_t length) {
    ir::Builder builder;
    const Value x = builder.Input({DType::kF16, {batch, length, 768}});
    const Value wide = Cast(x + builder.Input({DType::kF16, {length, 768}}), DType::kF32);
    const Value y = Cast((wide - Reduce(wide, Combiner::kSum, {2}, true)) / length, DType::kF16);
    const plan::Plan plan =
        MakePlan(builder.Finish({&y, 1}), {.tier = Tier::kGeneric}, nullptr).value();
    std::vector<std::string> found;
    for (const plan::Kernel& kernel : plan.kernels()) found.push_back(kernel.source());
    return found;
  };
  EXPECT_EQ(sources(3, 17), sources(32, 128));
}

TEST_F(PlanTest, SmallStepsThatAreIndependentShareALaunch) {
  const Value first = Exp(Input({700}));
  Finish({first, Input({3, 5}) * 2, Tanh(Input({90})), Concat(std::array{first, first}, 0)});
  request_.tier = Tier::kTuned;
  EXPECT_THAT(Steps(), ElementsAre("pointwise[700]: exp; pointwise[15]: mul; pointwise[90]: tanh",
                                   "pointwise[1400]: concat"));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PlanTest, ThreadsGoAlongTheRowsThatASumLooksUp) {
  const Value ids = Slice(Placeholder({4096, 1000}, DType::kI64), 1, 0, 20);
  // Smaller than the tensor of ids, but too large to stay in a multiprocessor's cache.
  const Value rows = Take(Placeholder({40'000, 64}), 0, ids, ir::IndexPolicy::kClamp);
  Finish({Reduce(rows, ir::Combiner::kSum, {1})});
  EXPECT_THAT(Plan().kernels(0).source(), HasSubstr("Load<4>"));
}

TEST_F(PlanTest, ADivisionByALiteralRoundsAsAnyOtherDoes) {
  const std::array<float, 6> special = {-0.0F, INFINITY, -INFINITY, NAN, 0x1.fffffep127F, 21};
  const Value x =
      ir::Concat(std::array{Input({4000}, DType::kF32, 1e6),
                            Input(HostTensor::FromValues<float>({DType::kF32, {6}}, special))},
                 0);
  std::vector<Value> differences;
  for (const double divisor : {3.0, -7.0, 50.0, 127.5, 0x1.fffffep9, 1e18}) {
    const Value by_input = x / Input(HostTensor::FromValues<float>(
                                   {DType::kF32, {}}, std::array{static_cast<float>(divisor)}));
    const Value differs =
        NotEqual(Bitcast(x / divisor, DType::kI32), Bitcast(by_input, DType::kI32));
    differences.push_back(differs & Equal(x, x));
  }
  Finish(differences);
  EXPECT_THAT(Plan().kernels(0).source(), testing::HasSubstr("DivideByLiteral"));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PlanTest, GeluKeepsFloat32sAccuracyAndSpecialValues) {
  std::vector<float> numbers = {INFINITY, -INFINITY, NAN, 3e38F, -3e38F, 1e-30F, 40, -40};
  for (int i = -4000; i <= 4000; ++i) numbers.push_back(static_cast<float>(i) / 400);
  const Value x =
      Input(HostTensor::FromValues<float>({DType::kF32, {std::ssize(numbers)}}, numbers));
  Finish({ir::Map(ir::ScalarOp::kGelu, {x}), ir::Map(ir::ScalarOp::kGeluTanh, {x})});
  const std::vector<HostTensor> outputs = Outputs();
  for (size_t i = 0; i < numbers.size(); ++i) {
    const double wide = numbers[i];
    const double inner = std::sqrt(2 / M_PI) * (wide + 0.044715 * wide * wide * wide);
    const std::array shares = {std::erfc(-wide * M_SQRT1_2) / 2, (1 + std::tanh(inner)) / 2};
    for (size_t form = 0; form < shares.size(); ++form) {
      const double allowed = std::isfinite(wide) ? 0x1.8p-23 * std::abs(wide) : 0;
      EXPECT_THAT(double{outputs.at(form).values<float>()[i]},
                  testing::NanSensitiveDoubleNear(wide * shares[form], allowed))
          << wide;
    }
  }
}

}  // namespace
}  // namespace kiln
