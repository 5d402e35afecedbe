#pragma once

#include <optional>

#include "lowering/codegen/kernel.h"
#include "lowering/fusion/loop.h"

// One template for each kind of group.

namespace kiln::codegen {

KernelStep GeneratePointwise(const Context& context, const fusion::Group& group);
KernelStep GenerateRows(const Context& context, const fusion::Group& group);
KernelStep GenerateProduct(const Context& context, const fusion::Group& group);
KernelStep GenerateScatter(const Context& context, const fusion::Group& group);
KernelStep GenerateScan(const Context& context, const fusion::Group& group);
KernelStep GenerateSort(const Context& context, const fusion::Group& group);
KernelStep GenerateSuppress(const Context& context, const fusion::Group& group);
KernelStep GenerateDepthwise(const Context& context, const fusion::Group& group);
// Nothing if the loop does not fit on the chip.
std::optional<KernelStep> GenerateLoop(const Context& context, const fusion::Loop& loop);

struct AttentionSteps {
  KernelStep attend;
  std::optional<KernelStep> merge;  // If that leaves results for parts of the keys.
};
AttentionSteps GenerateAttention(const Context& context, const fusion::Group& group);

struct CompactionSteps {
  KernelStep flag;
  // The inclusive sum of the tiles' counts, where there are too many for `gather` to add up itself.
  std::optional<KernelStep> scan;
  KernelStep gather;
};
CompactionSteps GenerateCompaction(const Context& context, const fusion::Group& group);

}  // namespace kiln::codegen
