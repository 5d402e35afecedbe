#include "lowering/codegen/product_schedule.h"

#include <algorithm>

namespace kiln::codegen {
namespace {

constexpr ProductSchedule kWarpTiles[] = {{128, 128, 2, 4}, {128, 64, 2, 2}, {64, 64, 2, 2},
                                          {128, 32, 4, 1},  {128, 16, 4, 1}, {32, 64, 1, 4},
                                          {32, 32, 2, 2},   {16, 64, 1, 4}};
constexpr ProductSchedule kWarpgroupTiles[] = {
    {128, 128, 8, 1, true}, {128, 96, 8, 1, true}, {128, 64, 8, 1, true},
    {64, 128, 4, 1, true},  {64, 96, 4, 1, true},  {64, 64, 4, 1, true},
    {64, 48, 4, 1, true},   {128, 32, 8, 1, true}, {64, 32, 4, 1, true}};
// With a split factor, each warp takes 16 whole rows.
constexpr ProductSchedule kSplitWarpTiles[] = {{128, 96, 8, 1}, {128, 64, 8, 1}, {64, 64, 4, 1},
                                               {64, 32, 4, 1},  {32, 32, 2, 1},  {16, 32, 1, 1}};
constexpr ProductSchedule kSplitWarpgroupTiles[] = {
    {128, 144, 8, 1, true}, {128, 128, 8, 1, true}, {128, 96, 8, 1, true}, {128, 64, 8, 1, true},
    {64, 96, 4, 1, true},   {64, 64, 4, 1, true},   {128, 32, 8, 1, true}, {64, 32, 4, 1, true}};

int StageBytes(const ProductSchedule& s, const ProductSizes& sizes) {
  return 128 * (sizes.split ? 2 * s.columns + (s.pipelined ? s.rows : 0) : s.rows + s.columns);
}

// A rough count of cycles for a step, which only has to rank the tiles.
double Cycles(const ProductSchedule& s, const ProductSizes& sizes, const Target& target) {
  const double multiplying = s.rows * s.columns / 64.0 * (sizes.split ? 3 : 1);
  const auto loaded = std::min<int64_t>(s.rows, sizes.rows) +
                      std::min<int64_t>(s.columns, sizes.columns) * (sizes.split ? 2 : 1);
  const int64_t waves = CeilDiv(s.Tiles(sizes), target.multiprocessors);
  return static_cast<double>(waves) * (multiplying + 3.0 * static_cast<double>(loaded));
}

// Half of an H100's, so that another block, or the next kernel's, fits beside it.
constexpr int kHalfSharedBytes = 112 << 10;

int PipelineStages(ProductSchedule s, const ProductSizes& sizes, const Target& target) {
  const int wanted = s.several ? 8 : std::max(4, kHalfSharedBytes / StageBytes(s, sizes));
  s.stages = s.several ? wanted : static_cast<int>(std::min<int64_t>(wanted, sizes.steps()));
  while (s.stages > 3 && s.SharedBytes(sizes) > target.shared_bytes_per_block) --s.stages;
  return s.stages;
}

int StageCount(const ProductSchedule& s, const ProductSizes& sizes, const Context& context) {
  if (s.pipelined) return PipelineStages(s, sizes, context.target);
  if (sizes.split) return s.warpgroups ? 4 : 3;
  const int fewest = s.warpgroups ? 3 : 2;
  // Factors that are rounded to TF32 come through registers, so they are never more than a step
  // ahead.
  if (sizes.dtype == DType::kF32 || context.generic()) return fewest;
  // A block that has a multiprocessor to itself hides the memory's latency only by asking early.
  const bool alone = s.Tiles(sizes) <= context.target.multiprocessors;
  const int64_t useful = std::min<int64_t>(sizes.steps() + fewest - 1, alone ? 12 : 4);
  const int64_t room =
      std::min<int64_t>(kHalfSharedBytes, context.target.shared_bytes_per_block - 1024);
  return std::max(fewest, static_cast<int>(std::min(useful, room / StageBytes(s, sizes))));
}

void AddBest(std::span<const ProductSchedule> tiles, size_t count, const ProductSizes& sizes,
             const Context& context, std::vector<ProductSchedule>& chosen, bool pipelined = false) {
  std::vector<ProductSchedule> fitting;
  for (ProductSchedule s : tiles) {
    s.pipelined = pipelined;
    s.several = pipelined && s.Tiles(sizes) > context.target.multiprocessors;
    s.stages = StageCount(s, sizes, context);
    // Every thread must supply equally many chunks.
    if (!pipelined && 8 * s.columns * (sizes.comes_split ? 2 : 1) % s.threads() != 0) continue;
    if (s.SharedBytes(sizes) <= context.target.shared_bytes_per_block) fitting.push_back(s);
  }
  std::ranges::stable_sort(
      fitting, {}, [&](const ProductSchedule& s) { return Cycles(s, sizes, context.target); });
  std::copy_n(fitting.begin(), std::min(count, fitting.size()), std::back_inserter(chosen));
}

}  // namespace

ProductSizes::ProductSizes(const ir::Graph& graph, const ir::Node& product)
    : dtype(graph[product.inputs[0]].dtype),
      sum_dtype(product.dtype),
      split(dtype == DType::kF32 && !product.As<ir::ProductOp>()->tf32),
      comes_split(product.As<ir::ProductOp>()->is_split),
      chunk(16 / ByteSize(dtype)),
      rows(product.dims[product.rank() - 2].bound),
      columns(product.dims.back().bound),
      depth(graph[product.inputs[0]].dims.back().bound) {
  batch = product.element_count() / (rows * columns);
}

int64_t ProductSchedule::Tiles(const ProductSizes& sizes) const {
  return sizes.batch * CeilDiv(sizes.rows, rows) * CeilDiv(sizes.columns, columns);
}

int ProductSchedule::SharedBytes(const ProductSizes& sizes) const {
  constexpr int kAlignment = 1024;
  const int ring = stages * StageBytes(*this, sizes);
  const int totals = 4 * rows * (columns + 8);
  const int counters = pipelined ? 16 * (stages + 1) : 0;
  return kAlignment + (several ? ring + totals : std::max(ring, totals)) + counters;
}

std::vector<ProductSchedule> ChooseProductSchedules(const Context& context,
                                                    const ProductSizes& sizes, bool have_maps) {
  using Tiles = std::span<const ProductSchedule>;
  std::vector<ProductSchedule> chosen;
  const bool has_warpgroups = HasWarpgroups(context.target, context.tier);
  const size_t count = context.tier == Tier::kTuned && !has_warpgroups ? 4 : 1;
  AddBest(sizes.split ? Tiles(kSplitWarpTiles) : kWarpTiles, count, sizes, context, chosen);
  if (!has_warpgroups) return chosen;
  const Tiles tiles = sizes.split ? Tiles(kSplitWarpgroupTiles) : kWarpgroupTiles;
  if (have_maps) AddBest(tiles, 4, sizes, context, chosen, /*pipelined=*/true);
  AddBest(tiles, have_maps ? 1 : 4, sizes, context, chosen);
  return chosen;
}

}  // namespace kiln::codegen
