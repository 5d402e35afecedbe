#pragma once

#include <vector>

#include "lowering/plan/plan_writer.h"

namespace kiln {

// Joins small steps that follow one another, and that touch nothing that another of them writes.
class StepMerger {
 public:
  StepMerger(const codegen::Context& context, PlanWriter& writer)
      : context_(context), writer_(writer) {}

  // The plan's last step has just been made of `kernels`, and described.
  void Offer(const codegen::KernelStep& kernels);
  // No later step joins an earlier one.
  void Close() { parts_.clear(); }

 private:
  const codegen::Context& context_;
  PlanWriter& writer_;
  std::vector<codegen::KernelStep> parts_;  // Of the last step, if another may join it.
};

}  // namespace kiln
