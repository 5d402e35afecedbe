// Loops that are one kernel, in each of their schedules.

#include <algorithm>

#include "lowering/ir/control_flow.h"
#include "lowering/plan/rungs.h"
#include "tests/lowering/plan/plan_fixture.h"

namespace kiln {
namespace {

using ir::Combiner;
using ir::Turn;
using ir::Value;
using ir::Values;
using testing::Contains;
using testing::IsSupersetOf;
using testing::StartsWith;

class PersistentLoopTest : public PlanTest {
 protected:
  PersistentLoopTest() { request_.tier = Tier::kTuned; }

  // Its state is narrowed to `projected` numbers, unless that is 0.
  void FinishLstm(int64_t batch, int64_t width, DType dtype, int64_t projected = 0) {
    const Value driven = Input({8, batch, 4 * width}, dtype);
    const Values start = {Input({batch, projected > 0 ? projected : width}, dtype),
                          Input({batch, width}, dtype)};
    const Turn all = ir::ScanRows(start, {driven}, [&](const Values& state, const Values& rows) {
      const Value gates = rows[0] + Linear(state[0], 4 * width);
      const auto gate = [&](int i) { return Sigmoid(Slice(gates, 1, i * width, width)); };
      const Value memory = gate(0) * state[1] + gate(1) * gate(2);
      Value hidden = gate(3) * Tanh(memory);
      if (projected > 0) hidden = Linear(hidden, projected);
      return Turn{{hidden, memory}, {hidden}};
    });
    Finish({all.rows[0], all.state[1]});
  }

  // The cluster size of each candidate of the last step.
  std::vector<int> Clusters() const {
    const plan::Step step = *Plan().steps().rbegin();
    std::vector<int> sizes = {step.launch().cluster_blocks()};
    for (const plan::Step& other : step.alternatives())
      sizes.push_back(other.launch().cluster_blocks());
    return sizes;
  }
};

TEST_F(PersistentLoopTest, EachSequenceHasABlock) {
  FinishLstm(3, 21, DType::kF32);
  EXPECT_THAT(Steps(), Contains(StartsWith("persistent loop[3] of 8 turns")));
  EXPECT_EQ(Clusters()[0], 1);
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PersistentLoopTest, WeightsThatOutgrowABlockAreSpreadOverACluster) {
  FinishLstm(2, 128, DType::kF16);
  EXPECT_THAT(Clusters(), IsSupersetOf({4, 8}));
  EXPECT_EQ(Run(), absl::OkStatus());
  request_.target = *ParseTarget("sm_86");
  EXPECT_THAT(Steps(), Contains("loop: 8 turns"));
}

TEST_F(PersistentLoopTest, TheStateMayComeStraightFromAProduct) {
  FinishLstm(1, 100, DType::kF32, 36);
  EXPECT_THAT(Clusters(), IsSupersetOf({1, 2}));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PersistentLoopTest, ALargeBatchOrASkippedRungKeepsTheLibrary) {
  FinishLstm(200, 32, DType::kF32);
  EXPECT_THAT(Steps(), Contains(StartsWith("gemm")));
  request_.target.multiprocessors = 200;
  EXPECT_THAT(Steps(), Contains(StartsWith("persistent loop[200]")));
  request_.options.skipped_rungs = {rung::kPersistentLoop};
  EXPECT_THAT(Steps(), Contains(StartsWith("gemm")));
}

TEST_F(PersistentLoopTest, AScanWithoutWeightsIsSplitAlongItsChannels) {
  const Turn all =
      ir::ScanRows({Input({262, 16})}, {Input({7, 262, 1}), Input({7, 16})},
                   [&](const Values& state, const Values& rows) {
                     const Value next = state[0] * Sigmoid(rows[0]) + rows[1];
                     return Turn{{next}, {Reduce(next * rows[1], Combiner::kMax, {1})}};
                   });
  Finish({all.rows[0]});
  EXPECT_THAT(Steps(), Contains(StartsWith("persistent loop[131]")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PersistentLoopTest, RowsThatReadEachOtherStayTogether) {
  const Values start = {Input({6, 50}, DType::kI32, 9), Input({6, 50}, DType::kI32, 9)};
  const Turn all = ir::ScanRows(
      start, {Input({5, 50}, DType::kI32, 9)}, [&](const Values& x, const Values& rows) {
        return Turn{{x[1], Slice(x[0], 0, 5, 6, -1) + rows[0]}, {x[0] > x[1]}};
      });
  Finish({all.state[0], all.state[1], all.rows[0]});
  EXPECT_THAT(Steps(), Contains(StartsWith("persistent loop[1]")));
  EXPECT_EQ(Run(), absl::OkStatus());
}

TEST_F(PersistentLoopTest, ABadIndexInOneTurnFailsTheRequest) {
  const Value indices = Input(
      HostTensor::FromValues<int64_t>({DType::kI64, {4}}, std::array<int64_t, 4>{0, 2, 3, 1}));
  Finish(ir::ScanRows({Input({3})}, {indices}, [&](const Values& x, const Values& rows) {
           return Turn{{x[0] + Take(x[0], 0, rows[0], ir::IndexPolicy::kCheck)}};
         }).state);
  EXPECT_THAT(Steps(), Contains(StartsWith("persistent loop[1]")));
  EXPECT_THAT(Run().message(), testing::HasSubstr("index 3 is out"));
}

}  // namespace
}  // namespace kiln
