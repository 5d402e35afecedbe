#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lowering/codegen/printer.h"
#include "lowering/codegen/product_schedule.h"

namespace kiln::codegen {

// How sm_90's tensor memory accelerator can fetch the tiles of a product's factor: as boxes of a
// strided tensor, or as windows of one that is padded with zeros, which is what a convolution
// reads.
class TileSource {
 public:
  // Where a tile's step begins. A factor that comes split has two parts.
  struct Position {
    fusion::Index batch, row, part, k;
  };

  // For factor 0 or 1. Nothing if it has to be computed, or does not lie along its depth in aligned
  // rows.
  static std::optional<TileSource> Find(const Context& context, const fusion::Group& group,
                                        const ProductSizes& sizes, int factor);

  // The buffer that it is read from.
  ir::NodeId base() const { return base_; }
  plan::TensorMap Map(int tile_rows) const;
  // Writes the start of a copy. `destination` is the call's arguments up to the map.
  void WriteCopy(Printer& printer, const Position& first, const std::string& destination) const;

 private:
  TileSource(const ir::Graph& graph, const ProductSizes& sizes, ir::NodeId factor, int parts);

  // Along the map's axes.
  fusion::Coordinates CoordinatesOf(fusion::IndexPool& indices, const Position& position) const;
  bool FindAxes(const Context& context, const fusion::Group& group);
  bool MatchRows();
  bool MatchWindows();

  const ir::Graph* graph_;
  const ProductSizes* sizes_;
  ir::NodeId factor_;
  int parts_;
  Shape shape_;  // The factor's, with an axis for the parts after the rows.
  // The factor, or a tensor that it is a view or a padding of. The map has that one's axes.
  ir::NodeId mapped_;
  ir::NodeId base_ = ir::kNoNode;
  std::vector<int> axes_;  // Innermost first.
  plan::TensorMap map_;
};

}  // namespace kiln::codegen
