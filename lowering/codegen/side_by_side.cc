#include "lowering/codegen/side_by_side.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "lowering/codegen/source_writer.h"

namespace kiln::codegen {

bool CanRunSideBySide(const KernelStep& step, const Target& target) {
  const Kernel& kernel = step.candidates[0];
  const bool is_plain =
      absl::StartsWith(step.form, "pointwise") || absl::StartsWith(step.form, "scatter");
  return is_plain && kernel.headers.size() == 1 && kernel.blocks > 0 &&
         kernel.blocks * kernel.threads <= int64_t{256} * target.multiprocessors;
}

Kernel SideBySide(std::span<const KernelStep> steps) {
  Operands all;
  int threads = 0;
  for (const KernelStep& step : steps) {
    std::ranges::copy(step.operands.reads, std::back_inserter(all.reads));
    std::ranges::copy(step.operands.writes, std::back_inserter(all.writes));
    threads = std::max(threads, step.candidates[0].threads);
  }
  SourceWriter writer(all, /*generic=*/false);
  int64_t blocks = 0;
  size_t reads = 0;
  size_t writes = 0;
  for (const KernelStep& step : steps) {
    const Kernel& kernel = step.candidates[0];
    std::vector<std::string> values = {"args.status"};
    for (size_t i = 0; i < step.operands.reads.size(); ++i)
      values.push_back(absl::StrCat("args.in", reads++));
    for (size_t i = 0; i < step.operands.writes.size(); ++i)
      values.push_back(absl::StrCat("args.out", writes++));
    for (const uint64_t word : kernel.words) values.push_back(writer.Word(word));
    writer.Open("if (const unsigned block = blockIdx.x - ", blocks, "; block < ", kernel.blocks,
                ")");
    if (kernel.threads < threads)
      writer.Line("if (threadIdx.x >= ", kernel.threads, ") return WaitForEarlierKernels();");
    writer.Line("const struct {", absl::StrReplaceAll(kernel.fields, {{"\n ", ""}, {"\n", " "}}),
                "} own = {", absl::StrJoin(values, ", "), "};");
    const std::string body =
        absl::StrReplaceAll(kernel.body, {{"args.", "own."}, {"blockIdx.x", "block"}});
    for (const auto line : absl::StrSplit(body, '\n', absl::SkipEmpty()))
      writer.Line(line.substr(2));
    writer.Close();
    blocks += kernel.blocks;
  }
  return std::move(writer).Finish("side_by_side", blocks, threads);
}

}  // namespace kiln::codegen
