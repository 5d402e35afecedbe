#pragma once

#include <string>

#include "lowering/codegen/printer.h"
#include "lowering/codegen/product_schedule.h"

namespace kiln::codegen {

// What both main loops of a product need around them: the tile's place, and the tail. The kernel
// has an object named `tile`, with the totals.
class ProductWriter {
 public:
  ProductWriter(const Context& context, const fusion::Group& group, const Operands& operands,
                const ProductSizes& sizes, const ProductSchedule& schedule);

  Printer& printer() { return printer_; }
  // The template arguments that both kinds of `tile` start with.
  std::string TileArguments() const;

  struct Corner {
    fusion::Index batch, row, column;
  };
  // Declares first_row and first_column for the tile of that number.
  Corner FindTile(const char* number);
  // The position of [the tile's batch, row, column] in a tensor of such matrices.
  fusion::Index Flat(fusion::Index row, int64_t rows, fusion::Index column, int64_t columns);
  // So many `threads` share the work, and `thread` numbers them.
  void WriteTail(const char* thread, int threads);

 private:
  // One vector of the result.
  struct Item {
    Slot row;
    std::vector<fusion::ExprId> sums;
    std::vector<fusion::Element> elements;
  };

  void WritePlainSum();
  Item NewItem(fusion::Index column, int width);
  std::vector<fusion::ExprId> SharedLoads(const Item& first, const Item& second);
  int ItemsAtOnce(std::span<const fusion::ExprId> roots, int statements, int rounds);

  const Context& context_;
  const fusion::Group& group_;
  const ProductSizes& sizes_;
  const ProductSchedule& schedule_;
  Printer printer_;
  SourceWriter& writer_;
  Slot batch_;
};

}  // namespace kiln::codegen
