#include "server/runtime/cuda/plan_launcher.h"

#include <functional>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "kernels/cuda_status.h"
#include "server/runtime/cuda/capture.h"

namespace kiln::cuda {
namespace {

// How long a loop keeps the device from other work. A pause costs it some tens of microseconds, and
// two copies of its arena, so a large arena earns it some twenty times as long as those take.
uint64_t SliceNs(const LoadedPlan& loaded) { return 5'000'000 + loaded.state_bytes() / 32; }

class Launcher {
 public:
  Launcher(const LoadedPlan& loaded, LaunchContext& context,
           std::span<const LoadedPlan::Moved> moved)
      : loaded_(loaded),
        control_(loaded.control),
        context_(context),
        status_(static_cast<Status*>(context.status)),
        memory_(loaded.ControlMemory(context)),
        moved_(moved.begin(), moved.end()) {}

  // Around a loop that may pause, the other steps must be skipped while it is paused.
  absl::Status Steps(StepRange range) {
    if (!control_.MayPause(range)) return InOrder(range);
    for (StepRange part = {range.first, range.first}; part.end < range.end;) {
      part.first = part.end;
      while (part.end < range.end && !control_[part.end].may_pause)
        part.end = control_[part.end].end;
      if (part.end > part.first) {
        KILN_RETURN_IF_ERROR(IfRunning([&] { return InOrder(part); }));
      } else {
        part.end = control_[part.first].end;
        KILN_RETURN_IF_ERROR(InOrder(part));
      }
    }
    return absl::OkStatus();
  }

 private:
  using Body = std::function<absl::Status()>;
  // Launches the kernel that makes a decision.
  using Decider = std::function<cudaError_t(Decision)>;

  absl::Status InOrder(StepRange range) {
    for (int index = range.first; index < range.end; index = control_[index].end) {
      const plan::Step& step = loaded_.plan.steps(index);
      if (step.has_branch()) {
        KILN_RETURN_IF_ERROR(Branch(index));
      } else if (step.has_loop()) {
        KILN_RETURN_IF_ERROR(Repeat(index));
      } else {
        KILN_RETURN_IF_ERROR(loaded_.EnqueueStep(index, context_, moved_));
        context_.overlap = true;
      }
    }
    return absl::OkStatus();
  }

  const bool* Condition(const plan::Step& step) const {
    if (step.reads().empty()) return nullptr;
    return reinterpret_cast<const bool*>(loaded_.Address(step.reads(0), context_));
  }

  absl::Status IfRunning(const Body& body) {
    return If(
        [&](Decision decision) { return DecideIfRunning(status_, decision, context_.stream); },
        {body});
  }

  absl::Status Branch(int index) {
    const plan::Step& step = loaded_.plan.steps(index);
    const StepRange first = {index + 1, index + 1 + step.branch().then_steps()};
    const StepRange second = {first.end, control_[index].end};
    const auto decide = [&](Decision decision) {
      return DecideBranch(status_, Condition(step), first, decision, context_.stream);
    };
    // A branch without a loop has nothing of its own to skip it when the other one is paused.
    const auto body = [&](StepRange range) -> Body {
      const Body steps = [this, range] { return Steps(range); };
      if (!control_[index].may_pause || control_.MayPause(range)) return steps;
      return [this, steps] { return IfRunning(steps); };
    };
    return If(decide, {body(first), body(second)});
  }

  absl::Status Repeat(int index) {
    const plan::Step& step = loaded_.plan.steps(index);
    const ControlFlow::Step& layout = control_[index];
    auto* const words = reinterpret_cast<int64_t*>(memory_ + layout.memory_offset);
    const Loop loop = {
        .step = index,
        .body = {index + 1, layout.end},
        .condition = Condition(step),
        .max_turns = step.loop().max_turns(),
        .turn = reinterpret_cast<int64_t*>(loaded_.Address(step.writes(0), context_)),
        .turns_per_pass = layout.turns_per_pass,
        .turns = words + 1,
        .start_ns = reinterpret_cast<uint64_t*>(words),
        .slice_ns = SliceNs(loaded_)};
    if (!layout.may_pause) {
      KILN_RETURN_IF_CUDA_ERROR(NumberTurns(loop.turns, loop.turns_per_pass, context_.stream));
      return Turns(loop, loop.turns_per_pass);
    }
    KILN_RETURN_IF_ERROR(While(
        [&](Decision decision) { return EnterLoop(status_, loop, decision, context_.stream); },
        [&] {
          return loop.turns_per_pass == 1 ? Steps(loop.body) : Turns(loop, loop.turns_per_pass);
        },
        [&](Decision decision) { return RepeatLoop(status_, loop, decision, context_.stream); }));
    const auto rest = static_cast<int>(loop.max_turns % loop.turns_per_pass);
    return rest == 0 ? absl::OkStatus() : IfRunning([&] { return Turns(loop, rest); });
  }

  // Each turn reads its number from a place of its own, so that nothing need run between turns.
  absl::Status Turns(const Loop& loop, int count) {
    moved_.push_back({loaded_.plan.steps(loop.step).writes(0).buffer(), nullptr});
    const absl::Cleanup restore = [this] { moved_.pop_back(); };
    for (int turn = 0; turn < count; ++turn) {
      moved_.back().address = reinterpret_cast<std::byte*>(loop.turns + turn);
      KILN_RETURN_IF_ERROR(InOrder(loop.body));
    }
    return absl::OkStatus();
  }

  // Runs the first body if the decision is yes, and otherwise the second, if there is one.
  absl::Status If(const Decider& decide, const std::vector<Body>& bodies) {
    KILN_ASSIGN_OR_RETURN(const Decision decision, NewDecision());
    KILN_RETURN_IF_CUDA_ERROR(decide(decision));
    if (decision.word == nullptr) return AddNode(cudaGraphCondTypeIf, decision, bodies);
    KILN_ASSIGN_OR_RETURN(const bool yes, Read(decision));
    return yes ? bodies[0]() : bodies.size() > 1 ? bodies[1]() : absl::OkStatus();
  }

  absl::Status While(const Decider& enter, const Body& body, const Decider& repeat) {
    KILN_ASSIGN_OR_RETURN(const Decision decision, NewDecision());
    KILN_RETURN_IF_CUDA_ERROR(enter(decision));
    const Body pass = [&]() -> absl::Status {
      KILN_RETURN_IF_ERROR(body());
      return KILN_CUDA_STATUS(repeat(decision));
    };
    if (decision.word == nullptr) return AddNode(cudaGraphCondTypeWhile, decision, {pass});
    while (true) {
      KILN_ASSIGN_OR_RETURN(const bool yes, Read(decision));
      if (!yes) return absl::OkStatus();
      KILN_RETURN_IF_ERROR(pass());
    }
  }

  absl::StatusOr<Decision> NewDecision() const {
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    cudaGraph_t graph = nullptr;
    KILN_RETURN_IF_CUDA_ERROR(cudaStreamGetCaptureInfo(context_.stream, &capture, nullptr, &graph));
    if (capture == cudaStreamCaptureStatusNone) {
      return Decision{.word = reinterpret_cast<uint32_t*>(memory_)};
    }
    Decision decision;
    KILN_RETURN_IF_CUDA_ERROR(cudaGraphConditionalHandleCreate(&decision.handle, graph));
    return decision;
  }

  absl::StatusOr<bool> Read(Decision decision) {
    uint32_t word = 0;
    KILN_RETURN_IF_CUDA_ERROR(cudaMemcpyAsync(&word, decision.word, sizeof word,
                                              cudaMemcpyDeviceToHost, context_.stream));
    KILN_RETURN_IF_CUDA_ERROR(cudaStreamSynchronize(context_.stream));
    context_.overlap = false;
    return word != 0;
  }

  absl::Status AddNode(cudaGraphConditionalNodeType type, Decision decision,
                       const std::vector<Body>& bodies) {
    // No kernel starts early across the edge of a graph.
    std::vector<Body> apart;
    for (const Body& body : bodies) {
      apart.emplace_back([&] {
        context_.overlap = false;
        return body();
      });
    }
    const absl::Cleanup after = [this] { context_.overlap = false; };
    return CaptureConditional(context_.stream, type, decision.handle, apart);
  }

  const LoadedPlan& loaded_;
  const ControlFlow& control_;
  LaunchContext& context_;
  Status* const status_;
  std::byte* const memory_;
  std::vector<LoadedPlan::Moved> moved_;  // Ends with the turns of the loops being unrolled.
};

// One CUDA stream captures them all, and is told before each step which nodes that one follows.
absl::Status CaptureStreams(const LoadedPlan& loaded, LaunchContext& context,
                            std::span<const LoadedPlan::Moved> moved, const GraphNodes& start) {
  const auto workspaces = loaded.WorkspaceOffsets();
  std::vector<GraphNodes> ends;  // Of each step.
  GraphNodes loose_ends;
  for (const plan::Step& step : loaded.plan.steps()) {
    GraphNodes before = step.follows().empty() ? start : GraphNodes();
    for (const int earlier : step.follows())
      before.insert(ends[earlier].begin(), ends[earlier].end());
    KILN_RETURN_IF_ERROR(CaptureAfter(context.stream, before));
    LaunchContext own = context;
    own.workspace = static_cast<std::byte*>(context.workspace) + workspaces[step.stream()];
    own.overlap = context.overlap || before != start;
    KILN_RETURN_IF_ERROR(loaded.EnqueueStep(static_cast<int>(ends.size()), own, moved));
    KILN_ASSIGN_OR_RETURN(const std::optional<GraphNodes> after, CapturedEnds(context.stream));
    if (!after) return absl::InternalError("the capture was spoilt");
    for (cudaGraphNode_t node : before) loose_ends.erase(node);
    loose_ends.insert(after->begin(), after->end());
    ends.push_back(*after);
  }
  context.overlap = true;
  return CaptureAfter(context.stream, loose_ends);
}

}  // namespace

absl::Status EnqueuePlan(const LoadedPlan& loaded, LaunchContext& context,
                         std::span<const LoadedPlan::Moved> moved) {
  if (loaded.plan.extra_streams() > 0) {
    KILN_ASSIGN_OR_RETURN(const std::optional<GraphNodes> start, CapturedEnds(context.stream));
    if (start) return CaptureStreams(loaded, context, moved, *start);
  }
  return Launcher(loaded, context, moved).Steps({0, loaded.plan.steps_size()});
}

}  // namespace kiln::cuda
