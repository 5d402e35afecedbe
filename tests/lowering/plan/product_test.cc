// Kiln's own kernels for products and convolutions, in every schedule that the tuner may pick.

#include <cmath>
#include <limits>

#include "lowering/ir/packed_bits.h"
#include "lowering/plan/rivals.h"
#include "lowering/plan/rungs.h"
#include "tests/lowering/plan/plan_fixture.h"

namespace kiln {
namespace {

using ir::Value;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

class ProductTest : public PlanTest {
 protected:
  std::string Source() const {
    const plan::Plan plan = Plan();
    std::string source;
    for (const plan::Kernel& kernel : plan.kernels()) source += kernel.source();
    return source;
  }
};

TEST_F(ProductTest, AnyElementwiseTailIsPartOfTheKernel) {
  const Value y = Linear(Input({130, 200}, DType::kF16), 136);
  Finish({Tanh(y) * Input({130, 1}, DType::kF16) + y});
  GenerateAll(/*multiprocessors=*/1);
  EXPECT_THAT(Steps(), ElementsAre(AllOf(StartsWith("product"), HasSubstr("tanh"))));
  EXPECT_THAT(Plan().steps(0).passed_over(), Contains("cublas: slower when timed"));
  EXPECT_THAT(Source(), Not(HasSubstr("tile.Put")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(ProductTest, TheNextKernelAddsThePartsOfASplitDepth) {
  Finish({LayerNorm(Linear(Input({5, 800}, DType::kBF16), 40))});
  GenerateAll();
  EXPECT_THAT(Steps(),
              ElementsAre(HasSubstr("[4, 5, 200] x [4, 200, 40]"), StartsWith("rows[5, 40]")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(ProductTest, FewRowsNeedNoTiles) {
  Finish({Tanh(Linear(Input({19, 608}, DType::kF16), 270))});
  GenerateAll(/*multiprocessors=*/4);
  EXPECT_THAT(Steps(), ElementsAre(HasSubstr("[1, 19, 608] x [1, 608, 270]")));
  EXPECT_THAT(Source(), HasSubstr("ThinProduct<Half, 24, 32"));
  EXPECT_EQ(Run(), absl::OkStatus());
}

class WeightCodesTest : public ProductTest, public testing::WithParamInterface<DType> {};

TEST_P(WeightCodesTest, NibblesAreUnpackedInPairsWhereThatIsExact) {
  const DType dtype = GetParam();
  const Value codes = Reshape(ir::UnpackBits(Weight({264, 192}, DType::kU8, 80), 4), {264, 3, 128});
  const auto per_group = [&](DType type, double deviation) {
    return Weight({264, 3, 1}, type, deviation);
  };
  const auto wide = [](Value x) { return Cast(x, DType::kF32); };
  const Value zeros = per_group(DType::kU8, 8);
  std::vector<Value> outputs;
  for (const Value weight :
       {(wide(codes) - 8) * wide(per_group(dtype, 0.02)) + wide(per_group(dtype, 0.02)),
        (Cast(codes, dtype) - Cast(zeros, dtype)) * per_group(dtype, 0.001),
        (wide(codes) - wide(zeros)) * wide(per_group(dtype, 0.001)),
        wide(codes) * per_group(DType::kF32, 0.02)}) {
    const Value matrix = Reshape(Cast(weight, dtype), {264, 384});
    outputs.push_back(
        MatMul(Input({dtype == DType::kF16 ? 1 : 9, 384}, dtype), Transpose(matrix, 0, 1)));
  }
  Finish(outputs);
  const plan::Plan plan = Plan();
  std::vector<bool> in_pairs;
  for (const plan::Step& step : plan.steps()) {
    const std::string& source = plan.kernels(step.launch().kernel()).source();
    EXPECT_THAT(source, HasSubstr("ThinProduct"));
    in_pairs.push_back(source.find("NibblePairs") != std::string::npos);
  }
  EXPECT_THAT(in_pairs, ElementsAre(true, true, true, false));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_P(WeightCodesTest, BytesAreUnpackedInPairs) {
  const DType dtype = GetParam();
  std::vector<Value> outputs;
  for (const DType code : {DType::kI8, DType::kU8}) {
    const Value stored = Weight({264, 384}, code, 70);
    const Value zeros = Weight({264, 1}, code, 70);
    for (const Value weight : {Cast(stored, dtype), (Cast(stored, dtype) - Cast(zeros, dtype)) *
                                                        Weight({264, 1}, dtype)}) {
      // Each row picks one weight, so no sum rounds.
      const Value picks = Cast(
          Equal(Abs(Input({32, 1}, DType::kI64, 150)), Coordinate(builder_, {32, 384}, 1)), dtype);
      outputs.push_back(MatMul(picks, Transpose(weight, 0, 1)));
    }
  }
  Finish(outputs);
  const plan::Plan plan = Plan();
  EXPECT_EQ(std::ranges::count_if(plan.kernels(),
                                  [](const plan::Kernel& kernel) {
                                    return kernel.source().find("BytePairs") != std::string::npos;
                                  }),
            4);
  EXPECT_EQ(Run(), absl::OkStatus());
}

INSTANTIATE_TEST_SUITE_P(Halves, WeightCodesTest, testing::Values(DType::kF16, DType::kBF16));

TEST_F(ProductTest, ABriefMatrixVectorProductNormalizesItsOwnVector) {
  Finish({Linear(LayerNorm(Input({1, 200}, DType::kBF16)), 136)});
  request_.tier = Tier::kTuned;
  EXPECT_THAT(Steps(), ElementsAre(StartsWith("rows[136, 200]")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(ProductTest, FactorsMayHaveAnyLayoutAndSize) {
  const Value a = Transpose(Input({2, 77, 19}, DType::kF16), 1, 2);
  Finish({MatMul(a, Input({2, 77, 35}, DType::kF16))});
  GenerateAll();
  EXPECT_THAT(Steps(), ElementsAre(StartsWith("product")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(ProductTest, AWeightIsStoredAlongItsDepthAheadOfTime) {
  Finish({MatMul(Placeholder({64, 64}, DType::kF16), Weight({64, 48}, DType::kF16))});
  GenerateAll();
  EXPECT_THAT(Source(), Not(HasSubstr("tile.Put")));
}

TEST_F(ProductTest, AGroupedConvolutionGathersItsWindowsAsItLoads) {
  const ir::ConvOp settings{{2, 1}, {1, 2}, {1, 2}, {1, 0}, /*groups=*/2};
  Finish(
      {Conv(Input({2, 7, 9, 16}, DType::kF16), Weight({12, 3, 3, 8}, DType::kF16), {}, settings)});
  GenerateAll();
  EXPECT_THAT(Steps(), ElementsAre(HasSubstr("[2, 56, 72] x [2, 72, 6]"), StartsWith("pointwise")));
  EXPECT_THAT(Source(), Not(HasSubstr("tile.Put")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(ProductTest, SplitFloat32IsAsAccurateAsPlainSumsAtAnyMagnitude) {
  constexpr int64_t kDepth = 288;
  constexpr float kInfinite = std::numeric_limits<float>::infinity();
  const std::vector<float> row_scales = {1, 1e30F, 1e-20F, 1e-37F, 1, 1, 1, 1};
  const std::vector<float> column_scales = {1, 1e5F, 1e-3F, 1, 1, 1, 1, 1, 1, 1, 1, 1};
  std::mt19937 random;
  const auto matrix = [&](const std::vector<float>& scales) {
    std::vector<float> numbers;
    for (const float scale : scales) {
      for (int k = 0; k < kDepth; ++k)
        numbers.push_back(scale * std::normal_distribution<float>()(random));
    }
    return numbers;
  };
  std::vector<float> a = matrix(row_scales);
  std::vector<float> b = matrix(column_scales);
  b[5 * kDepth + 37] = -kInfinite;
  for (int k = 0; k < kDepth; ++k) b[6 * kDepth + k] *= 1e-37F;
  a[4 * kDepth + 7] = kInfinite;
  a[5 * kDepth + 9] = kInfinite - kInfinite;
  for (int k = 0; k < kDepth; ++k) a[6 * kDepth + k] *= std::exp2(static_cast<float>(k % 80 - 40));
  Finish({MatMul(
      Input(HostTensor::FromValues<float>({DType::kF32, {8, kDepth}}, a)),
      Transpose(Input(HostTensor::FromValues<float>({DType::kF32, {12, kDepth}}, b)), 0, 1))});
  GenerateAll();
  ASSERT_THAT(Steps().back(), StartsWith("product float32"));
  const std::vector<HostTensor> outputs = Outputs();
  const std::span<const float> got = outputs.at(0).values<float>();
  for (int i = 0; i < 8 * 12; ++i) {
    double sum = 0;
    double squares = 0;
    for (int k = 0; k < kDepth; ++k) {
      const double term = double{a[i / 12 * kDepth + k]} * b[i % 12 * kDepth + k];
      sum += term;
      squares += term * term;
    }
    if (std::isfinite(sum)) {
      // TF32 alone would be 300 times worse.
      EXPECT_NEAR(got[i], sum, 1e-6 * std::sqrt(squares) + kDepth * 0x1p-149) << i;
    } else {
      EXPECT_THAT(got[i], testing::NanSensitiveFloatEq(static_cast<float>(sum))) << i;
    }
  }
}

TEST_F(ProductTest, AFloat32WeightIsSplitAheadOfTime) {
  Finish({Tanh(Linear(Input({140, 270}), 150))});
  GenerateAll(/*multiprocessors=*/2);
  EXPECT_THAT(Steps(), ElementsAre(HasSubstr("[1, 140, 288] x [1, 288, 150]")));
  EXPECT_THAT(Source(), Not(HasSubstr("tile.Put")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(ProductTest, AQuantizedWeightIsSplitAsItIsUnpacked) {
  const Value weight = Cast(Weight({70, 270}, DType::kI8, 40), DType::kF32) * Weight({70, 1});
  Finish({MatMul(Input({70, 270}), Transpose(weight, 0, 1))});
  GenerateAll();
  EXPECT_THAT(Source(), HasSubstr("tile.PutParts"));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(ProductTest, IntegerSumsAreScaledWhereTheyAreMade) {
  const Value x = Cast(Input({70, 300}, DType::kI8, 40), DType::kI32);
  const Value weight = Cast(Weight({136, 300}, DType::kI8, 40), DType::kI32);
  const Value sums = Cast(MatMul(x, Transpose(weight, 0, 1)), DType::kF32);
  Finish({Cast(sums * Input({70, 1}, DType::kF32, 0.01) * Weight({136}), DType::kF16)});
  GenerateAll(/*multiprocessors=*/1);
  EXPECT_THAT(Steps(), ElementsAre(StartsWith("product int8")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(ProductTest, Float8HasItsOwnTensorCoresWhereTheResultIsRounded) {
  const auto product = [&] {
    const Value weight = Cast(Weight({72, 400}, DType::kF8E4M3), DType::kF32);
    return MatMul(Cast(Input({70, 400}, DType::kF8E4M3), DType::kF32), Transpose(weight, 0, 1));
  };
  Finish({Cast(product() * Weight({72}), DType::kBF16), product()});
  GenerateAll(/*multiprocessors=*/1);
  EXPECT_THAT(Steps(), AllOf(Contains(StartsWith("product float8_e4m3fn")).Times(1),
                             Contains(StartsWith("product float32"))));
  EXPECT_EQ(Run(), absl::OkStatus());
  request_.target = ParseTarget("sm_86").value();
  EXPECT_THAT(Steps(), Not(Contains(HasSubstr("float8"))));
}

TEST_F(ProductTest, OnlyWhatTheTemplateCanDoAsWellHasARival) {
  Finish({Linear(Placeholder({64, 512}), 64), Linear(Placeholder({64, 64}), 64),
          Linear(Placeholder({64, 512}, DType::kF64), 64)});
  request_.tier = Tier::kTuned;
  EXPECT_EQ(RivalsIn(Plan()).size(), 1);
  request_.options.precision = Precision::kExact;
  EXPECT_EQ(RivalsIn(Plan()).size(), 0);
}

TEST_F(ProductTest, RivalsAreTriedInTheOrderOfTheirPromise) {
  const auto layer = [&](int64_t depth) {
    return Linear(Placeholder({64, depth}, DType::kF16), 64);
  };
  Finish({Tanh(layer(64)), Tanh(layer(72)), Tanh(layer(80)), Tanh(layer(88))});
  request_.tier = Tier::kTuned;
  const plan::Plan libraries = Plan();
  GenerateAll();
  const plan::Plan generated = Plan();
  ASSERT_THAT(libraries.steps(), testing::SizeIs(8));  // Each is followed by its tail.
  ASSERT_THAT(generated.steps(), testing::SizeIs(4));
  const auto key = [&](int step) { return generated.steps(step).rival(); };
  const std::vector<double> library_times = {10, 1, 10, 1, 10, 1, 10, 4};
  EXPECT_THAT(
      PromisingRivals(libraries, library_times, generated, std::vector<double>{12, 9, 30, 12}),
      ElementsAre(std::set{key(1), key(3)}, std::set{key(1)}));
}

TEST_F(ProductTest, RowsAreMultipliedInTheOrderInWhichTheyLie) {
  const Value x = Input({6, 10, 32}, DType::kF16);
  Finish({Tanh(Transpose(Linear(Transpose(x, 0, 1), 32), 0, 1) + x)});
  EXPECT_THAT(Steps(), ElementsAre(StartsWith("gemm"), HasSubstr("tanh")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(ProductTest, ADepthwiseConvolutionHasAKernelOfItsOwn) {
  const auto convolve = [&](DType dtype, const ir::ConvOp& settings) {
    return Conv(Input({2, 6, 15, 36}, dtype), Weight({36, 3, 5, 1}, dtype), Weight({36}, dtype),
                settings);
  };
  const Value plain = convolve(DType::kF16, {{1, 1}, {1, 1}, {1, 2}, {1, 1}, 36});
  Finish({Tanh(Relu(plain + Input(plain.shape(), DType::kF16))),
          convolve(DType::kF32, {{2, 2}, {1, 2}, {0, 3}, {1, 0}, 36})});
  GenerateAll();
  EXPECT_THAT(Steps(), ElementsAre(AllOf(StartsWith("depthwise"), HasSubstr("tanh")),
                                   StartsWith("depthwise")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

}  // namespace
}  // namespace kiln
