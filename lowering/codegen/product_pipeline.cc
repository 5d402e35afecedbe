#include "lowering/codegen/product_pipeline.h"

#include "lowering/codegen/product_writer.h"

namespace kiln::codegen {

Kernel GeneratePipelinedProduct(const Context& context, const fusion::Group& group,
                                const Operands& operands, const ProductSizes& sizes,
                                const ProductSchedule& schedule,
                                std::span<const TileSource> sources) {
  constexpr int kFinishers = 224;
  ProductWriter product(context, group, operands, sizes, schedule);
  Printer& printer = product.printer();
  SourceWriter& writer = printer.writer();
  writer.Include("kernels/device/product_pipeline.h");
  const std::array maps = {writer.Map(sources[0].Map(schedule.rows), sources[0].base()),
                           writer.Map(sources[1].Map(schedule.columns), sources[1].base())};
  writer.Line("if (threadIdx.x == 64) PrefetchMap(", maps[0], "), PrefetchMap(", maps[1], ");");
  writer.Line("ProductPipeline<", product.TileArguments(), ", ", schedule.stages,
              schedule.several ? ", true" : ", false", "> tile(", schedule.Tiles(sizes), ", ",
              sizes.steps(), ");");

  writer.Open(
      "const auto copy = [&](int number, int step, unsigned char* stage, uint64_t* counter, "
      "bool early)");
  const ProductWriter::Corner corner = product.FindTile("number");
  const Slot step = printer.NewSlot(sizes.steps());
  printer.SetSlot(step, "step", false);
  const fusion::Index k = printer.indices().Scale(step.index, int64_t{8} * sizes.chunk);
  const auto copy = [&](int factor, int part, int stage_row) {
    const bool is_weight = context.placement[sources[factor].base()] == fusion::Place::kWeight;
    writer.Open(is_weight ? "if (early)" : "if (!early)");
    sources[factor].WriteCopy(
        printer, {corner.batch, factor == 0 ? corner.row : corner.column, {0, part}, k},
        absl::StrCat("stage + ", 128 * stage_row, ", counter, ", maps[factor]));
    writer.Close();
  };
  copy(0, 0, sizes.split ? 2 * schedule.columns : 0);
  copy(1, 0, sizes.split ? 0 : schedule.rows);
  if (sizes.split) copy(1, 1, schedule.columns);
  writer.Close(";");

  writer.Open("const auto finish = [&](int number, unsigned thread)");
  product.FindTile("number");
  product.WriteTail("thread", kFinishers);
  writer.Close(";");
  writer.Line("tile.Run(copy, finish);");
  writer.RunAlone();
  return std::move(writer).Finish(
      "product", schedule.several ? context.target.multiprocessors : schedule.Tiles(sizes),
      schedule.threads(), schedule.SharedBytes(sizes));
}

}  // namespace kiln::codegen
