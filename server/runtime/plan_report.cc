#include "server/runtime/plan_report.h"

#include "kiln/plan/plan.pb.h"

namespace kiln {
namespace {

const char* KindOf(const plan::Step& step) {
  switch (step.action_case()) {
    case plan::Step::kLaunch:
      return "generated";
    case plan::Step::kGemm:
      return "cublas";
    case plan::Step::kConv:
    case plan::Step::kAttention:
      return "cudnn";
    case plan::Step::kFft:
      return "cufft";
    case plan::Step::kSort:
      return "cub";
    case plan::Step::kBranch:
    case plan::Step::kLoop:
      return "control";
    case plan::Step::ACTION_NOT_SET:
      break;
  }
  return "unknown";
}

// What goes before each step's summary to show the tree: a bar for each loop around it, and "then"
// or "else" for each branch. Steps that run beside the first stream have their own stream's number.
std::vector<std::string> Margins(const plan::Plan& plan) {
  std::vector<std::string> margins(plan.steps_size());
  const auto mark = [&](int first, int count, const char* text) {
    for (int index = first; index < first + count; ++index) margins[index] += text;
  };
  for (int index = 0; index < plan.steps_size(); ++index) {
    const plan::If& branch = plan.steps(index).branch();
    if (const int stream = plan.steps(index).stream(); stream > 0)
      margins[index] = "stream " + std::to_string(stream + 1) + " | ";
    mark(index + 1, plan.steps(index).loop().body_steps(), "| ");
    mark(index + 1, branch.then_steps(), "then | ");
    mark(index + 1 + branch.then_steps(), branch.else_steps(), "else | ");
  }
  return margins;
}

}  // namespace

PlanReport ReportPlan(const plan::Plan& plan) {
  PlanReport report{.arena_bytes = plan.arena_bytes()};
  for (const plan::Buffer& buffer : plan.buffers()) {
    if (buffer.has_weight()) report.weight_bytes += buffer.bytes();
  }
  const std::vector<std::string> margins = Margins(plan);
  for (const plan::Step& step : plan.steps()) {
    report.steps.push_back({
        .kind = KindOf(step),
        .summary = margins[report.steps.size()] + step.summary(),
        .modules = {step.modules().begin(), step.modules().end()},
        .rung = step.rung(),
        .passed_over = {step.passed_over().begin(), step.passed_over().end()},
        .source = step.has_launch() ? plan.kernels(step.launch().kernel()).source() : "",
        .bytes = step.bytes(),
        .flops = step.flops(),
    });
  }
  return report;
}

}  // namespace kiln
