#pragma once

#include <span>

#include "lowering/codegen/kernel.h"

// Small kernels that do not depend on one another can share a launch, each with its own blocks.

namespace kiln::codegen {

// Whether its launch costs more than its work, and its threads never wait for one another.
bool CanRunSideBySide(const KernelStep& step, const Target& target);

// One kernel for the first candidates of `steps`. Its reads and its writes are theirs, in order.
Kernel SideBySide(std::span<const KernelStep> steps);

}  // namespace kiln::codegen
