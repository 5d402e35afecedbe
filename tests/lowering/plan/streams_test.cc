#include "lowering/plan/streams.h"

#include "tests/lowering/plan/plan_fixture.h"

namespace kiln {
namespace {

using ir::Value;
using testing::ElementsAre;

class StreamsTest : public PlanTest {
 protected:
  // Three chains of two products, each of its own width, and then their sum.
  plan::Plan Towers() {
    Value sum;
    for (const int64_t width : {64, 72, 80}) {
      const Value y = Linear(Linear(Placeholder({64, 64}), width), 64);
      sum = sum ? sum * y : y;
    }
    Finish({sum});
    return Plan();
  }
};

TEST_F(StreamsTest, EachBranchGetsAStreamAndTheirResultsMeetOnTheFirst) {
  plan::Plan plan = Towers();
  ASSERT_TRUE(HasIndependentSteps(plan));
  ASSERT_TRUE(AssignStreams(plan, std::vector(plan.steps_size(), StepCost{10, 1})));
  std::vector<int> streams;
  for (const plan::Step& step : plan.steps()) streams.push_back(step.stream());
  EXPECT_THAT(streams, ElementsAre(0, 0, 1, 1, 2, 2, 0));
  EXPECT_THAT(plan.steps(2).follows(), ElementsAre());
  EXPECT_THAT(plan.steps(6).follows(), ElementsAre(5, 3, 1));
}

TEST_F(StreamsTest, StepsThatFillTheGpuOrAreBriefStayInOrder) {
  plan::Plan plan = Towers();
  EXPECT_FALSE(AssignStreams(plan, std::vector(plan.steps_size(), StepCost{10, 8})));
  EXPECT_FALSE(AssignStreams(plan, std::vector(plan.steps_size(), StepCost{0.2, 0})));
  EXPECT_EQ(plan.extra_streams(), 0);
}

TEST_F(StreamsTest, AChainHasNoIndependentSteps) {
  Finish({Linear(LayerNorm(Linear(Placeholder({64, 64}), 64)), 64)});
  EXPECT_FALSE(HasIndependentSteps(Plan()));
}

// Whether `writer` writes memory that `step` touches.
bool Collides(const plan::Plan& plan, const plan::Step& writer, const plan::Step& step) {
  for (const plan::Operand& write : writer.writes()) {
    for (const auto* operands : {&step.reads(), &step.writes()}) {
      for (const plan::Operand& operand : *operands) {
        const plan::Buffer& a = plan.buffers(write.buffer());
        const plan::Buffer& b = plan.buffers(operand.buffer());
        if (b.has_arena_offset() && a.arena_offset() < b.arena_offset() + b.bytes() &&
            b.arena_offset() < a.arena_offset() + a.bytes()) {
          return true;
        }
      }
    }
  }
  return false;
}

TEST_F(StreamsTest, StepsThatMayOverlapShareNoMemoryAndNoStream) {
  std::mt19937 random;
  std::vector<Value> values = {Placeholder({64, 64})};
  const auto recent = [&] {
    return values.end()[-1 - int(random() % std::min<size_t>(values.size(), 7))];
  };
  for (int i = 0; i < 120; ++i) values.push_back(MatMul(recent(), recent()));
  Finish({values.end() - 7, values.end()});
  const plan::Plan in_order = Plan();
  for (int round = 0; round < 20; ++round) {
    plan::Plan plan = in_order;
    std::vector<StepCost> costs(plan.steps_size());
    for (StepCost& cost : costs) cost = {2.0 + random() % 20, 1.0 * (random() % 3)};
    ASSERT_TRUE(AssignStreams(plan, costs));
    EXPECT_LT(plan.arena_bytes(), 4 * in_order.arena_bytes());
    std::vector<std::set<int>> earlier(plan.steps_size());
    for (int i = 0; i < plan.steps_size(); ++i) {
      const plan::Step& step = plan.steps(i);
      for (const int j : step.follows()) {
        earlier[i].insert(j);
        earlier[i].insert(earlier[j].begin(), earlier[j].end());
      }
      for (int j = 0; j < i; ++j) {
        const plan::Step& other = plan.steps(j);
        const bool conflicts = other.stream() == step.stream() || Collides(plan, step, other) ||
                               Collides(plan, other, step);
        ASSERT_TRUE(!conflicts || earlier[i].contains(j)) << j << " and " << i;
      }
    }
  }
}

}  // namespace
}  // namespace kiln
