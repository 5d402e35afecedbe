// Sorts and scans in each of their schedules. A GPU of one multiprocessor takes few rows for many.

#include "tests/lowering/plan/plan_fixture.h"

namespace kiln {
namespace {

using ir::Combiner;
using ir::Value;
using testing::ElementsAre;
using testing::StartsWith;

struct SortCase {
  int64_t rows, length, kept;
  DType dtype;
};

class SortTest : public PlanTest, public testing::WithParamInterface<SortCase> {};

TEST_P(SortTest, GivesTheStableOrderInOneKernel) {
  const auto [rows, length, kept, dtype] = GetParam();
  Finish({SortOrder(RoundEven(Input({rows, length}, dtype, 40)), 1, length % 2 == 0, kept)});
  request_.target.multiprocessors = 1;
  request_.tier = Tier::kTuned;
  EXPECT_THAT(Steps(), ElementsAre(StartsWith("sort[")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

INSTANTIATE_TEST_SUITE_P(
    Sizes, SortTest,
    testing::Values(SortCase{131, 2, 2, DType::kF32}, SortCase{150, 13, 5, DType::kF16},
                    SortCase{9, 100, 100, DType::kF64}, SortCase{5, 1000, 1000, DType::kF16},
                    SortCase{1, 4099, 4099, DType::kF32}, SortCase{4, 3001, 200, DType::kF16},
                    SortCase{4, 3001, 700, DType::kF64}));

TEST_F(PlanTest, AScanTakesItsOperandsAndWhatFollowsIntoItsKernel) {
  Finish({Scan(Exp(Input({7, 100}, DType::kF16)), Combiner::kSum, 1) * 2,
          Scan(Input({3, 21, 12}), Combiner::kMax, 1), Scan(Input({50, 3}), Combiner::kMin, 0)});
  request_.target.multiprocessors = 1;
  EXPECT_THAT(Steps(), ElementsAre(StartsWith("scan[7, 100]"), StartsWith("scan[36, 21]"),
                                   StartsWith("scan[3, 50]")));
  EXPECT_EQ(Plan().steps(0).bytes(), 2 * 7 * 100 * 2);
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PlanTest, ManyRowsAcrossAnOuterAxisAreScannedAsVectors) {
  Finish({Scan(Input({5, 1028}), Combiner::kProduct, 0)});
  request_.target.multiprocessors = 1;
  EXPECT_THAT(Plan().kernels(0).source(), testing::HasSubstr("Store<4>"));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PlanTest, FewLongRowsAreScannedInParts) {
  Finish({Scan(Input({2, 5120}, DType::kI64, 1e6), Combiner::kSum, 1),
          Scan(Input({9001, 8}), Combiner::kSum, 0)});
  EXPECT_THAT(Steps(),
              testing::IsSupersetOf({StartsWith("scan[20, 512]"), StartsWith("scan[2, 10]"),
                                     StartsWith("scan[1128, 64]")}));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PlanTest, ScattersOfManyWideRowsShareOneSortOfTheirIndex) {
  constexpr int64_t kEdges = 4501;
  const auto nodes = [&] {
    return ir::Map(ir::ScalarOp::kMinimum, {Abs(Input({kEdges}, DType::kI64, 60)),
                                            builder_.Constant(int64_t{149}, DType::kI64)});
  };
  const Value from = nodes();
  const Value to = Broadcast(Reshape(nodes(), {kEdges, 1, 1}), {kEdges, 2, 32});
  Value x = RoundEven(Input({150, 2, 32}, DType::kF32, 9));
  for (const Combiner combiner : {Combiner::kSum, Combiner::kMax}) {
    const Value updates = Take(x, 0, from, ir::IndexPolicy::kCheck);
    x = Scatter(x, updates,
                {to, Coordinate(builder_, to.dims(), 1), Coordinate(builder_, to.dims(), 2)},
                combiner, ir::IndexPolicy::kCheck);
  }
  Finish({x});
  request_.target.multiprocessors = 1;
  EXPECT_THAT(Steps(), testing::Contains(StartsWith("sort")).Times(1));
  EXPECT_THAT(Plan().kernels().rbegin()->source(), testing::HasSubstr("RunTotals<MaxOf"));
  EXPECT_EQ(Run(), absl::OkStatus());
}

}  // namespace
}  // namespace kiln
