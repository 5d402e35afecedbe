// Wrong algorithms, kernels that do not load and libraries that run out of memory are planted in a
// real GPU's runtime.

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>

#include "core/status.h"
#include "kernels/jit/kernel_compiler.h"
#include "lowering/ir/control_flow.h"
#include "lowering/ir/evaluator.h"
#include "lowering/ir/primitives.h"
#include "lowering/plan/rungs.h"
#include "server/runtime/cuda/candidates.h"
#include "server/runtime/cuda/executable.h"
#include "server/runtime/cuda/plan_loader.h"
#include "server/runtime/cuda/rung_trials.h"
#include "server/runtime/cuda/step_check.h"
#include "tests/kernels/gpu_support.h"

namespace kiln::cuda {
namespace {

using ir::Value;

// An operation that is launched `times` times, under a name of its own.
class Repeated final : public Operation {
 public:
  Repeated(OperationPtr inner, int times, std::string name)
      : inner_(std::move(inner)), times_(times), name_(std::move(name)) {}

  absl::Status Enqueue(std::span<void* const> operands,
                       const LaunchContext& context) const override {
    for (int i = 0; i < times_; ++i) KILN_RETURN_IF_ERROR(inner_->Enqueue(operands, context));
    return absl::OkStatus();
  }
  int64_t workspace_bytes() const override { return inner_->workspace_bytes(); }
  std::string choice() const override { return name_; }

 private:
  OperationPtr inner_;
  int times_;
  std::string name_;
};

// A library of products with the algorithms that a test names, the first being its suggestion.
class PlantedLibrary final : public Library {
 public:
  PlantedLibrary(std::unique_ptr<Library> real, std::vector<std::string> names)
      : real_(std::move(real)), names_(std::move(names)) {}

  std::string version() const override { return "a planted library"; }
  absl::StatusOr<OperationPtr> Prepare(const plan::Step& step) const override {
    return Make(step, names_[0]);
  }
  absl::StatusOr<std::vector<OperationPtr>> Candidates(const plan::Step& step) const override {
    std::vector<OperationPtr> operations;
    for (const std::string& name : names_) {
      KILN_ASSIGN_OR_RETURN(operations.emplace_back(), Make(step, name));
    }
    return operations;
  }

 private:
  absl::StatusOr<OperationPtr> Make(plan::Step step, const std::string& name) const {
    if (name == "full") return absl::ResourceExhaustedError("no memory");
    if (name == "loses a term") {
      step.mutable_reads(0)->set_shape(2, step.reads(0).shape(2) - 1);
      step.mutable_reads(1)->set_shape(1, step.reads(1).shape(1) - 1);
    }
    KILN_ASSIGN_OR_RETURN(OperationPtr real, real_->Prepare(step));
    const std::map<std::string, int> launches = {{"slow", 400}, {"fair", 40}, {"idle", 0}};
    return std::make_shared<Repeated>(real, launches.contains(name) ? launches.at(name) : 1, name);
  }

  std::unique_ptr<Library> real_;
  std::vector<std::string> names_;
};

class CheckTest : public testing::Test {
 protected:
  void SetUp() override {
    KILN_SKIP_WITHOUT_GPU();
    cache_ = Must(ArtifactCache::Open(folder_, int64_t{1} << 30));
    gpu_ = Must(Gpu::Open({.cache = cache_.get()}));
  }
  void TearDown() override {
    gpu_.reset();
    std::filesystem::remove_all(folder_);
  }

  void Plant(std::vector<std::string> names) {
    gpu_->libraries.cublas =
        std::make_unique<PlantedLibrary>(Must(std::move(gpu_->libraries.cublas)), std::move(names));
  }

  ir::Graph Build(const std::function<Value(const std::vector<Value>&)>& formula) const {
    ir::Builder builder;
    std::vector<Value> values;
    for (const HostTensor& input : inputs_) values.push_back(builder.Input(input.type()));
    const Value result = formula(values);
    return builder.Finish({&result, 1});
  }

  // Of its 16,384 terms, one changes a bfloat16 result by about as much as rounding does.
  ir::Graph LongProduct() {
    inputs_ = {RandomTensor({DType::kBF16, {32, 16384}}, 0),
               RandomTensor({DType::kBF16, {16384, 32}}, 1)};
    return Build([](const auto& in) { return MatMul(in[0], in[1]); });
  }

  absl::StatusOr<LoadedPlan> Load(const ir::Graph& graph, Tier tier = Tier::kLiteral) {
    return PlanAndLoad(*gpu_, graph, {.tier = tier}, nullptr);
  }

  // With the libraries alone.
  absl::StatusOr<LoadedPlan> Tuned(const ir::Graph& graph) {
    const PlanRequest request = {.options = {.skipped_rungs = {rung::kFusedProduct}},
                                 .tier = Tier::kTuned};
    return FindFastestPlan(*gpu_, graph, request, nullptr, {inputs_});
  }

  void ExpectRight(LoadedPlan loaded, const ir::Graph& graph) {
    const HostTensor got =
        Must(MakeExecutable(*gpu_, std::move(loaded))->Run({inputs_})).tensors[0];
    const HostTensor want = Must(ir::Evaluate(graph, inputs_, nullptr)).outputs[0];
    EXPECT_TRUE(Near(ToNumbers(got), ToNumbers(want), 2 * Epsilon(want.dtype())));
  }

  // Stores something that is no machine code in place of the kernel's.
  void Spoil(const plan::Kernel& kernel) {
    const auto put = [&](const Digest& key, std::string_view value) {
      cache_->Put(CacheLayer::kCubin, key, key == Digest::Of(value) ? "spoilt" : value);
    };
    const GpuProperties& gpu = gpu_->properties;
    jit::KernelCompiler compiler(
        {gpu.target.architecture, gpu.target.architecture != gpu.architecture}, {.put = put});
    Must(compiler.Compile(std::vector{&kernel})[0]);
  }

  const std::filesystem::path folder_ =
      std::filesystem::path(testing::TempDir()) / ("kiln-check-" + std::to_string(getpid()));
  std::unique_ptr<ArtifactCache> cache_;
  std::unique_ptr<Gpu> gpu_;
  std::vector<HostTensor> inputs_;
};

TEST_F(CheckTest, TheTunerTurnsDownFasterCandidatesThatAreWrong) {
  Plant({"slow", "loses a term", "idle", "fair"});
  const ir::Graph graph = LongProduct();
  const LoadedPlan tuned = Must(Tuned(graph));
  EXPECT_EQ(tuned.plan.steps(0).choice(), "fair");
  ExpectRight(tuned, graph);
}

TEST_F(CheckTest, AWrongFirstAlgorithmGivesWayToTheNext) {
  Plant({"loses a term", "idle", "right"});
  EXPECT_EQ(Must(Load(LongProduct())).plan.steps(0).choice(), "right");
}

TEST_F(CheckTest, ALibraryThatIsAlwaysWrongGivesWayToTheNextRung) {
  Plant({"loses a term"});
  const ir::Graph graph = LongProduct();
  const LoadedPlan loaded = Must(Load(graph));
  EXPECT_EQ(loaded.plan.steps(0).rung(), "fused_product");
  EXPECT_THAT(loaded.plan.steps(0).passed_over(),
              testing::Contains(testing::HasSubstr("wrong result")));
  ExpectRight(loaded, graph);
}

TEST_F(CheckTest, ALibraryThatLacksMemoryHasNotDeclined) {
  Plant({"full"});
  EXPECT_TRUE(absl::IsResourceExhausted(Load(LongProduct()).status()));
}

TEST_F(CheckTest, GeneratedKernelsThatLoseATermAreTurnedDown) {
  const auto expect_turned_down = [&](const auto& formula, int64_t terms) {
    const LoadedPlan whole = Must(Load(Build([&](const auto& in) { return formula(in, terms); })));
    const LoadedPlan part =
        Must(Load(Build([&](const auto& in) { return formula(in, terms - 1); })));
    const plan::Step& step = whole.plan.steps(0);
    const std::vector candidates = {whole.operations[0], part.operations[0], whole.operations[0]};
    const DeviceBytes scratch =
        Must(gpu_->memory.Allocate(CheckBytes(whole.plan, step, candidates), "a test"));
    const LanePool::Lease lane = Must(gpu_->lanes.Acquire(whole.memory_bytes()));
    const auto verdicts = Must(CheckCandidates(
        whole, step, candidates, whole.ContextOn(*lane, lane->memory.get()), scratch.get()));
    EXPECT_TRUE(absl::IsDataLoss(verdicts[1])) << step.summary();
    EXPECT_EQ(verdicts[2], absl::OkStatus()) << step.summary();
  };
  inputs_ = {RandomTensor({DType::kBF16, {2048, 4096}}, 0)};
  expect_turned_down(
      [](const auto& in, int64_t terms) {
        return Reduce(Slice(in[0], 1, 0, terms), ir::Combiner::kSum, {1});
      },
      4096);
  const HostTensor keys = RandomTensor({DType::kBF16, {1, 4096, 2, 64}}, 1);
  inputs_ = {RandomTensor({DType::kBF16, {1, 1, 2, 64}}, 0), keys, keys};
  expect_turned_down(
      [](const auto& in, int64_t terms) {
        return Attention(in[0], Slice(in[1], 1, 0, terms), Slice(in[2], 1, 0, terms), {}, {0.125});
      },
      4096);
}

TEST_F(CheckTest, ALoopMayAddInAnotherOrder) {
  inputs_ = {RandomTensor({DType::kF16, {20, 1, 256}}, 0), RandomTensor({DType::kF16, {1, 256}}, 1),
             RandomTensor({DType::kF16, {256, 256}}, 2, 0.05)};
  const ir::Graph graph = Build([](const auto& in) {
    const auto turn = [&](const ir::Values& state, const ir::Values& rows) {
      const Value next = Tanh(rows[0] + MatMul(state[0], in[2]));
      return ir::Turn{{next}, {next}};
    };
    return ir::ScanRows({in[1]}, {in[0]}, turn).rows[0];
  });
  const LoadedPlan loaded = Must(Load(graph, Tier::kTuned));
  const Contest contest = Must(GatherContests(*gpu_, loaded)).back();
  const plan::Step& step = loaded.plan.steps(contest.steps[0]);
  ASSERT_THAT(step.summary(), testing::StartsWith("persistent loop"));
  const DeviceBytes scratch =
      Must(gpu_->memory.Allocate(CheckBytes(loaded.plan, step, contest.operations), "a test"));
  const LanePool::Lease lane = Must(gpu_->lanes.Acquire(loaded.memory_bytes()));
  EXPECT_THAT(Must(CheckCandidates(loaded, step, contest.operations,
                                   loaded.ContextOn(*lane, lane->memory.get()), scratch.get())),
              testing::Each(absl::OkStatus()));
}

TEST_F(CheckTest, ASampleThatIsRefusedTunesNothing) {
  inputs_ = {RandomTensor({DType::kF32, {64, 4096}}, 0), FromNumbers({DType::kI64, {2}}, {0, 64})};
  const ir::Graph graph =
      Build([](const auto& in) { return Take(in[0], 0, in[1], ir::IndexPolicy::kCheck); });
  EXPECT_TRUE(absl::IsInvalidArgument(Tuned(graph).status()));
}

TEST_F(CheckTest, AKernelThatFailsGivesWayToASimplerScheduleAndThenToUnfusedKernels) {
  inputs_ = {RandomTensor({DType::kF32, {8, 2048}}, 0)};
  const ir::Graph graph =
      Build([](const auto& in) { return Reduce(Exp(in[0]), ir::Combiner::kMax, {1}); });
  PlanRequest request = {.target = gpu_->properties.target};
  const plan::Kernel best = Must(MakePlan(graph, request, nullptr)).kernels(0);
  request.declined[best.name()] = "spoilt";
  const plan::Kernel simplest = Must(MakePlan(graph, request, nullptr)).kernels(0);

  Spoil(best);
  LoadedPlan loaded = Must(Load(graph));
  EXPECT_EQ(loaded.plan.kernels(0).name(), simplest.name());
  ExpectRight(std::move(loaded), graph);

  Spoil(simplest);
  gpu_ = Must(Gpu::Open({.cache = cache_.get()}));
  loaded = Must(Load(graph));
  EXPECT_EQ(loaded.plan.steps_size(), 2);
  ExpectRight(std::move(loaded), graph);
}

}  // namespace
}  // namespace kiln::cuda
