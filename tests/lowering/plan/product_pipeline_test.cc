// Products whose tiles are fetched by the tensor memory accelerator.

#include "tests/lowering/plan/plan_fixture.h"

namespace kiln {
namespace {

using ir::Value;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

class ProductPipelineTest : public PlanTest {
 protected:
  // For each generated product, how a pipeline would fetch its two factors. Empty if none can.
  std::vector<std::string> Copies(int multiprocessors = 2) {
    GenerateAll(multiprocessors);
    std::vector<std::string> copies;
    const plan::Plan plan = Plan();
    for (const plan::Step& step : plan.steps()) {
      if (!step.summary().starts_with("product")) continue;
      std::string& kinds = copies.emplace_back();
      for (const plan::Step& other : step.alternatives()) {
        if (!kinds.empty()) break;
        for (const plan::TensorMap& map : other.launch().maps())
          kinds += map.row_axis() > 0 ? "[box]" : "[windows]";
      }
    }
    return copies;
  }

  Value Convolved(const Shape& x, const Shape& weight, const ir::ConvOp& settings,
                  DType dtype = DType::kF16) {
    return Conv(Input(x, dtype), Weight(weight, dtype), Weight({weight[0]}, dtype), settings);
  }
};

TEST_F(ProductPipelineTest, ABlockTakesOneTileAfterAnother) {
  const Value y = Linear(Input({400, 200}, DType::kF16), 136);
  Finish({Tanh(y + Input(y.shape(), DType::kF16))});
  EXPECT_THAT(Copies(), ElementsAre("[box][box]"));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(ProductPipelineTest, ALoneTilesTotalsTakeThePlaceOfItsRing) {
  Finish({Linear(Input({70, 320}, DType::kBF16), 33), Linear(Input({70, 48}, DType::kBF16), 40),
          LayerNorm(Linear(Input({70, 1600}, DType::kBF16), 40))});
  EXPECT_THAT(Copies(/*multiprocessors=*/16), AllOf(testing::SizeIs(3), Each("[box][box]")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(ProductPipelineTest, EveryKindOfFactorHasAMap) {
  const auto bytes = [&](DType dtype, DType wide, double deviation) {
    const Value weight = Cast(Weight({40, 272}, dtype, deviation), wide);
    const Value sums =
        MatMul(Cast(Input({140, 272}, dtype, deviation), wide), Transpose(weight, 0, 1));
    return Cast(Cast(sums, DType::kF32) * Weight({40}, DType::kF32, 0.001), DType::kBF16);
  };
  Finish({Linear(Input({270, 268}), 40), bytes(DType::kI8, DType::kI32, 40),
          bytes(DType::kF8E4M3, DType::kF32, 1),
          Convolved({1, 9, 9, 32}, {24, 3, 3, 32}, {{1, 1}, {1, 1}, {1, 1}, {1, 1}, 1, {}, true},
                    DType::kF32)});
  EXPECT_THAT(Copies(/*multiprocessors=*/1),
              ElementsAre("[box][box]", "[box][box]", "[box][box]", "[windows][box]"));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(ProductPipelineTest, HeadsAndSlicesAreReadWhereTheyLie) {
  const auto heads = [&](int64_t images, int64_t rows) {
    return Transpose(Slice(Input({images, rows, 3, 88}, DType::kF16), 3, 8, 72), 1, 2);
  };
  Finish({MatMul(heads(2, 70), Transpose(Broadcast(heads(1, 40), {2, 3, 40, 72}), 2, 3))});
  EXPECT_THAT(Copies(), ElementsAre("[box][box]"));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(ProductPipelineTest, WhatNoMapDescribesIsLeftToTheOtherLoop) {
  const auto half = [&](const Shape& shape) { return Placeholder(shape, DType::kF16); };
  const auto image = half({1, 9, 9, 64});
  Finish({Linear(Slice(half({70, 80}), 1, 4, 64), 40), Linear(half({70, 68}), 40),
          Linear(Transpose(half({64, 72}), 0, 1), 40),
          Linear(Pad(half({70, 64}), {1, 0}, {1, 0}, 1.0), 48),
          Conv(image, Weight({8, 2, 2, 64}, DType::kF16), {}, {{1, 1}, {1, 1}, {200, 1}, {0, 0}}),
          Conv(half({2, 40, 9, 64}), Weight({8, 2, 2, 64}, DType::kF16), {},
               {{9, 1}, {1, 1}, {0, 0}, {0, 0}})});
  EXPECT_THAT(Copies(), AllOf(testing::SizeIs(6), Each("")));
}

TEST_F(ProductPipelineTest, ConvolutionsOfAnyRankReadWindows) {
  Finish({Convolved({3, 7, 9, 64}, {24, 3, 2, 64}, {{2, 1}, {1, 2}, {1, 2}, {2, 0}}),
          Convolved({2, 9, 11, 64}, {24, 2, 2, 64}, {{1, 3}, {1, 1}, {0, 0}, {0, 0}}),
          Convolved({1, 12, 12, 56}, {16, 3, 1, 56}, {{1, 1}, {1, 1}, {1, 1}, {1, 0}}),
          Convolved({1, 40, 9, 64}, {8, 2, 2, 64}, {{9, 1}, {1, 1}, {0, 0}, {0, 0}}),
          Convolved({3, 61, 64}, {16, 3, 64}, {{2}, {5}, {4}, {3}}),
          Convolved({2, 3, 5, 6, 64}, {8, 2, 1, 2, 64},
                    {{1, 1, 1}, {1, 1, 1}, {1, 0, 1}, {0, 0, 0}})});
  EXPECT_THAT(Copies(), AllOf(testing::SizeIs(6), Each("[windows][box]")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(ProductPipelineTest, AFirstLayerReadsWholeRowsOfItsWindows) {
  const auto layer = [&](int64_t window, int64_t stride) {
    const Shape pad(2, window / 2);
    return Conv(MoveAxis(Input({2, 3, 15, 18}, DType::kF16), 1, -1),
                Weight({16, window, window, 3}, DType::kF16), {},
                {{stride, stride}, {1, 1}, pad, pad});
  };
  Finish({layer(7, 2), layer(3, 2), layer(3, 1)});
  EXPECT_THAT(Copies(), AllOf(testing::SizeIs(3), Each("[windows][box]")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(ProductPipelineTest, AConvolutionWritesItsChannelsFirstIfTheyLeaveSo) {
  const Value x = MoveAxis(Input({2, 64, 8, 9}, DType::kF16), 1, -1);
  const Value y = Conv(x, Weight({72, 3, 3, 64}, DType::kF16), Weight({72}, DType::kF16),
                       {{1, 1}, {1, 1}, {1, 1}, {1, 1}});
  Finish({Tanh(MoveAxis(y, -1, 1) + Input({2, 72, 8, 9}, DType::kF16))});
  EXPECT_THAT(Copies(), ElementsAre("[box][windows]"));
  EXPECT_THAT(Steps(),
              ElementsAre(HasSubstr("copy"), AllOf(StartsWith("product"), HasSubstr("tanh"))));
  EXPECT_EQ(Run(), absl::OkStatus());
}

}  // namespace
}  // namespace kiln
