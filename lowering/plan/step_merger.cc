#include "lowering/plan/step_merger.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "lowering/codegen/side_by_side.h"

namespace kiln {
namespace {

// With these, the parameters stay within the 4 KiB that every GPU takes.
constexpr size_t kMostParts = 8;
constexpr int kMostOperands = 128;

bool TouchesWhatItWrites(const plan::Step& step, const plan::Step& writer) {
  return std::ranges::any_of(writer.writes(), [&](const plan::Operand& written) {
    return std::ranges::count(step.reads(), written.buffer(), &plan::Operand::buffer) +
               std::ranges::count(step.writes(), written.buffer(), &plan::Operand::buffer) >
           0;
  });
}

int FieldCount(const plan::Step& step) {
  return step.reads_size() + step.writes_size() + step.launch().words_size();
}

}  // namespace

void StepMerger::Offer(const codegen::KernelStep& kernels) {
  if (!CanRunSideBySide(kernels, context_.target)) return Close();
  auto& steps = *writer_.plan().mutable_steps();
  const plan::Step& added = steps[steps.size() - 1];
  plan::Step& earlier = steps[std::max(steps.size() - 2, 0)];
  if (parts_.size() == kMostParts || FieldCount(earlier) + FieldCount(added) > kMostOperands ||
      TouchesWhatItWrites(added, earlier) || TouchesWhatItWrites(earlier, added)) {
    Close();
  }
  parts_.push_back(kernels);
  if (parts_.size() == 1) return;
  const codegen::Kernel joined = SideBySide(parts_);
  if (context_.Failed(joined)) return Close();

  writer_.SetLaunch(earlier, joined);
  earlier.clear_alternatives();
  earlier.mutable_reads()->MergeFrom(added.reads());
  earlier.mutable_writes()->MergeFrom(added.writes());
  for (const std::string& module : added.modules()) {
    if (std::ranges::count(earlier.modules(), module) == 0) earlier.add_modules(module);
  }
  absl::StrAppend(earlier.mutable_summary(), "; ", added.summary());
  earlier.set_only_moves(added.only_moves());
  earlier.set_bytes(earlier.bytes() + added.bytes());
  earlier.set_flops(earlier.flops() + added.flops());
  steps.RemoveLast();
}

}  // namespace kiln
