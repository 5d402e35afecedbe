#include "lowering/ir/control_flow.h"

#include <future>
#include <latch>

#include "kernels/cuda_status.h"
#include "lowering/ir/evaluator.h"
#include "server/runtime/cuda/capture.h"
#include "server/runtime/cuda/lane.h"
#include "tests/server/cuda/device_fixture.h"

namespace kiln {
namespace {

using ir::Turn;
using ir::Value;

HostTensor Integer(double number) { return FromNumbers({DType::kI64, {}}, {number}); }

// Repeats `step` on `x`, and counts its turns, until there have been `turns`.
Value Repeat(Value x, Value turns, const std::function<Value(Value x, Value turn)>& step) {
  const auto body = [&](Value turn, const ir::Values& state) {
    return Turn{.state = {step(state[0], turn)}, .condition = turn + 1 < turns};
  };
  return TryLoop(x.builder(), {.state = {x}, .condition = turns > 0}, {}, body).value().state[0];
}

Value Mixed(Value x, Value turn) { return (x * 3 + turn) & ScalarLike(x, int64_t{0xffff}); }

class ControlFlowTest : public DeviceTest {
 protected:
  // Also checks that no decision waited for the host, and gives how often loops paused.
  int64_t ExpectRightInOneGraph(Executable& executable, const ir::Graph& graph,
                                const Inputs& inputs, double epsilons = 0) {
    const CudaCounters before = CountersOf(*device_);
    ExpectSameAsEvaluator(executable, graph, inputs, epsilons);
    const CudaCounters after = CountersOf(*device_);
    EXPECT_EQ(after.direct_runs, before.direct_runs);
    return after.graph_launches - before.graph_launches - 1;
  }

  const HostTensor x_ = RandomTensor({DType::kI64, {300}}, 0, 100);
};

TEST_F(ControlFlowTest, BranchesAndLoopsFollowEachRequestsValues) {
  const ir::Graph graph = Build({x_, Integer(0)}, [](const Values& in) {
    const auto branch = [&](bool first) {
      return Values{first ? Repeat(in[0] + 1, in[1], Mixed) * 2 : in[0] - 7};
    };
    const Value y = ir::TryIf(in[1] < 20, branch).value()[0];
    return Values{Repeat(y, in[1], Mixed) + in[0]};
  });
  for (const Tier tier : {Tier::kGeneric, Tier::kTuned}) {
    const auto executable = Compile(graph, tier, {x_, Integer(3)});
    for (const int turns : {3, 0, 25, 1, 19}) {
      ExpectRightInOneGraph(*executable, graph, {x_, Integer(turns)});
    }
    EXPECT_EQ(Must(executable->Time({Inputs{x_, Integer(3)}}, 4)).size(), 4);
    EXPECT_FALSE(Must(executable->Profile({Inputs{x_, Integer(3)}})).steps.empty());
  }
}

TEST_F(ControlFlowTest, ASpoiltBodyFailsItsCaptureAndLeavesTheStreamUsable) {
  const cuda::Stream stream = Must(cuda::CreateStream());
  const std::function<absl::Status(int, bool)> nest = [&](int depth, bool spoils) {
    if (depth == 0) return spoils ? KILN_CUDA_STATUS(cudaDeviceSynchronize()) : absl::OkStatus();
    cudaStreamCaptureStatus capture{};
    cudaGraph_t graph = nullptr;
    cudaGraphConditionalHandle handle = 0;
    KILN_RETURN_IF_CUDA_ERROR(cudaStreamGetCaptureInfo(stream.get(), &capture, nullptr, &graph));
    KILN_RETURN_IF_CUDA_ERROR(cudaGraphConditionalHandleCreate(&handle, graph));
    const std::function<absl::Status()> body = [&] { return nest(depth - 1, spoils); };
    return cuda::CaptureConditional(stream.get(), cudaGraphCondTypeIf, handle, {&body, 1});
  };
  for (const int depth : {1, 2}) {
    EXPECT_FALSE(cuda::Capture(stream.get(), [&] { return nest(depth, true); }).ok());
    EXPECT_EQ(cuda::Capture(stream.get(), [&] { return nest(depth, false); }).status(),
              absl::OkStatus());
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  }
}

TEST_F(ControlFlowTest, CountedLoopsAreUnrolledOrRunInPasses) {
  for (const int64_t rows : {100, 5003}) {
    const Inputs inputs = {RandomTensor({DType::kI64, {rows, 40}}, 1, 100)};
    const ir::Graph graph = Build(inputs, [](const Values& in) {
      const auto body = [](const Values& state, const Values& row) {
        const Value next = Mixed(state[0], row[0]);
        return Turn{.state = {next}, .rows = {next + 1}};
      };
      const Turn all = ir::TryScan({Pick(in[0], 0, 0)}, {in[0]}, body).value();
      return Values{all.state[0], all.rows[0]};
    });
    const auto executable = Compile(graph);
    ExpectSameAsEvaluator(*executable, graph, inputs);
    ExpectRightInOneGraph(*executable, graph, inputs);
  }
}

TEST_F(ControlFlowTest, LibrariesRunInsideLoops) {
  const Inputs inputs = {RandomTensor({DType::kF32, {2, 12, 12, 64}}, 0), Integer(3)};
  const ir::Graph graph = Build(inputs, [&](const Values& in) {
    const Value filter = Weight(in[0], RandomTensor({DType::kF32, {64, 3, 3, 64}}, 1, 0.05));
    const Value matrix = Weight(in[0], RandomTensor({DType::kF32, {64, 64}}, 2, 0.2));
    return Values{Repeat(in[0], in[1], [&](Value x, Value) {
      return Tanh(MatMul(Conv(x, filter, {}, {{1, 1}, {1, 1}, {1, 1}, {1, 1}}), matrix));
    })};
  });
  const auto executable = Must(
      device_->Compile(graph, {.precision = Precision::kExact}, Tier::kTuned, blobs_, {inputs}));
  ExpectRightInOneGraph(*executable, graph, inputs, /*epsilons=*/100);
}

// Each pause lets another plan overwrite the lane's arena and its mailbox.
TEST_F(ControlFlowTest, NestedLoopsPauseAndGoOn) {
  const Inputs inputs = {x_, Integer(4), Integer(5000)};
  const ir::Graph graph = Build(inputs, [](const Values& in) {
    const auto outer = [&](Value x, Value turn) {
      const auto branch = [&](bool odd) {
        return Values{odd ? Repeat(x + 5, in[2], Mixed) + 1 : x * 2};
      };
      const Value y = ir::TryIf((turn & ScalarLike(turn, int64_t{1})) > 0, branch).value()[0];
      return Repeat(y + in[0], in[2], Mixed) - 3;
    };
    return Values{Repeat(in[0] * 2, in[1], outer) + in[0]};
  });
  const Inputs others = {RandomTensor({DType::kI64, {3000}}, 1, 100)};
  const ir::Graph other = Build(others, [](const Values& in) { return Values{in[0] * 5}; });
  const auto intruder = Compile(other);
  int pauses = 0;
  const auto checkpoint = [&] {
    ++pauses;
    return intruder->Run({others}).status();
  };
  const auto executable = Compile(graph);
  const HostTensor got =
      Must(executable->Run({.tensors = inputs, .checkpoint = checkpoint})).tensors[0];
  EXPECT_EQ(ToNumbers(got), ToNumbers(Must(ir::Evaluate(graph, inputs, nullptr)).outputs[0]));
  EXPECT_GT(pauses, 0);
  EXPECT_GT(ExpectRightInOneGraph(*executable, graph, inputs), 0);
}

TEST_F(ControlFlowTest, PausedLoopsHoldNoLaneAndCanBeCancelled) {
  const Inputs endless = {x_, Integer(1e15)};
  const ir::Graph graph =
      Build(endless, [](const Values& in) { return Values{Repeat(in[0], in[1], Mixed)}; });
  const auto executable = Compile(graph);
  // More loops than there are lanes can reach this only if each gives its lane up.
  constexpr int kLoops = cuda::kLanes + 2;
  std::latch all_paused(kLoops);
  const auto run = [&] {
    const auto checkpoint = [&] {
      all_paused.arrive_and_wait();
      return absl::CancelledError("gone");
    };
    return executable->Run({.tensors = endless, .checkpoint = checkpoint}).status();
  };
  std::vector<std::future<absl::Status>> runs;
  for (int i = 0; i < kLoops; ++i) runs.push_back(std::async(std::launch::async, run));
  for (auto& status : runs) EXPECT_EQ(status.get(), absl::CancelledError("gone"));
  ExpectRightInOneGraph(*executable, graph, {x_, Integer(5)});
}

TEST_F(ControlFlowTest, LoopsOfSeveralCallersTakeTurns) {
  const Inputs inputs = {x_, Integer(3000)};
  const ir::Graph graph =
      Build(inputs, [](const Values& in) { return Values{Repeat(in[0], in[1], Mixed)}; });
  const auto executable = Compile(graph);
  std::vector<std::future<void>> runs(cuda::kLanes);
  for (std::future<void>& run : runs)
    run =
        std::async(std::launch::async, [&] { ExpectSameAsEvaluator(*executable, graph, inputs); });
}

TEST_F(ControlFlowTest, AFailedCheckEndsALoop) {
  const ir::Graph graph = Build({x_, Integer(0)}, [](const Values& in) {
    return Values{Repeat(in[0], in[1], [&](Value x, Value turn) {
      return x + Take(in[0], 0, turn, ir::IndexPolicy::kCheck);
    })};
  });
  const auto executable = Compile(graph);
  EXPECT_TRUE(absl::IsInvalidArgument(executable->Run({Inputs{x_, Integer(1e15)}}).status()));
  ExpectRightInOneGraph(*executable, graph, {x_, Integer(300)});
}

}  // namespace
}  // namespace kiln
