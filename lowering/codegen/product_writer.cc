#include "lowering/codegen/product_writer.h"

#include <numeric>

namespace kiln::codegen {

using absl::StrCat;
using fusion::Element;
using fusion::ExprId;
using fusion::Index;
using fusion::Readiness;

ProductWriter::ProductWriter(const Context& context, const fusion::Group& group,
                             const Operands& operands, const ProductSizes& sizes,
                             const ProductSchedule& schedule)
    : context_(context),
      group_(group),
      sizes_(sizes),
      schedule_(schedule),
      printer_(context, operands),
      writer_(printer_.writer()),
      batch_(printer_.NewSlot(sizes.batch)) {}

std::string ProductWriter::TileArguments() const {
  return StrCat(StorageType(sizes_.dtype), ", ", StorageType(sizes_.sum_dtype),
                sizes_.split ? ", true, " : ", false, ", schedule_.rows, ", ", schedule_.columns);
}

// Neighbouring tiles go along the shorter side, so that the larger factor is read only once.
ProductWriter::Corner ProductWriter::FindTile(const char* number) {
  const int64_t down = CeilDiv(sizes_.rows, schedule_.rows);
  const int64_t across = CeilDiv(sizes_.columns, schedule_.columns);
  const Slot tile = printer_.NewSlot(schedule_.Tiles(sizes_));
  printer_.SetSlot(tile, number, false);
  const bool down_first = sizes_.rows <= sizes_.columns;
  const fusion::Coordinates at = printer_.indices().Unflatten(
      tile.index, Shape{sizes_.batch, down_first ? across : down, down_first ? down : across});
  printer_.SetSlot(batch_, printer_.IndexText(at[0]), false);
  const auto declare = [&](const char* name, Index place, int size) {
    const Index first = printer_.indices().Scale(place, size);
    writer_.Line("const int ", name, " = ", printer_.IndexText(first), ";");
    return first;
  };
  return {batch_.index, declare("first_row", at[down_first ? 2 : 1], schedule_.rows),
          declare("first_column", at[down_first ? 1 : 2], schedule_.columns)};
}

Index ProductWriter::Flat(Index row, int64_t rows, Index column, int64_t columns) {
  return printer_.indices().Flatten(std::array{batch_.index, row, column},
                                    Shape{sizes_.batch, rows, columns});
}

// One sum on the ordinary cores, for the numbers that cannot be split. Its terms are added one
// after another, which in float32 would be less accurate than a library's tree.
void ProductWriter::WritePlainSum() {
  const std::vector<ir::NodeId>& factors = context_.graph[group_.members[0]].inputs;
  const Slot row = printer_.NewSlot(sizes_.rows);
  const Slot column = printer_.NewSlot(sizes_.columns);
  const Slot k = printer_.NewSlot(sizes_.depth);
  const Slot place = printer_.NewSlot(sizes_.depth);
  fusion::Expander& expander = printer_.expander();
  const Element a = expander.Read(factors[0], Flat(row.index, sizes_.rows, k.index, k.size));
  const int count = sizes_.comes_split ? 2 : 1;
  std::vector<ExprId> parts;
  for (int part = 0; part < count; ++part) {
    const Index its_row = printer_.indices().Scale(column.index, count) + part;
    const Index flat = Flat(its_row, count * column.size, place.index, k.size);
    parts.push_back(expander.Read(factors[1], flat).value);
  }
  writer_.Open("const auto plain_sum = [&](int row, int column)");
  printer_.SetSlot(row, "row", false);
  printer_.SetSlot(column, "column", false);
  writer_.Line("double sum = 0;");
  writer_.Line("#pragma unroll 1");
  writer_.Open("for (int k = 0; k < ", writer_.Number(k.size), " && sum == sum; ++k)");
  printer_.SetSlot(k, "k", false);
  printer_.SetSlot(place, sizes_.comes_split ? "k / 32 * 32 + k % 4 * 8 + k % 32 / 4" : "k", false);
  const std::string left = printer_.Value(a.value);
  std::string right = printer_.Value(parts[0]);
  if (sizes_.comes_split) {
    const std::string rest = printer_.Value(parts[1]);
    right = StrCat("(", right, " + (", rest, " == ", rest, " ? ", rest, " : 0))");
  }
  writer_.Line("sum += double(", left, ") * ", right, ";");
  writer_.Close();
  writer_.Line("return float(sum);");
  writer_.Close(";");
}

ProductWriter::Item ProductWriter::NewItem(Index column, int width) {
  Item item{printer_.NewSlot(sizes_.rows)};
  fusion::Expander& expander = printer_.expander();
  for (int lane = 0; lane < width; ++lane) {
    item.sums.push_back(expander.exprs().Provided(sizes_.sum_dtype, Readiness::kAfterBlock));
    const Index flat = Flat(item.row.index, sizes_.rows, column + lane, sizes_.columns);
    std::ranges::copy(ExpandTail(expander, group_, flat, item.sums.back()),
                      std::back_inserter(item.elements));
  }
  return item;
}

std::vector<ExprId> ProductWriter::SharedLoads(const Item& first, const Item& second) {
  const auto loads_of = [&](const Item& item) {
    std::vector<ExprId> roots;
    AppendRoots(item.elements, roots);
    return printer_.expander().exprs().LoadsOf(roots);
  };
  std::vector<ExprId> loads = loads_of(first);
  const std::vector<ExprId> others = loads_of(second);
  std::erase_if(loads, [&](ExprId load) { return std::ranges::count(others, load) == 0; });
  return loads;
}

// A pipeline's tail has few threads, so each needs several loads under way to keep memory busy.
int ProductWriter::ItemsAtOnce(std::span<const ExprId> roots, int statements, int rounds) {
  constexpr int kMostLoadedBytes = 96;
  constexpr int kMostStatements = 1200;
  const fusion::ExprPool& exprs = printer_.expander().exprs();
  int bytes = 0;
  for (const ExprId load : exprs.LoadsOf(roots)) {
    if (2 * context_.graph[exprs[load].node].element_count() > sizes_.rows * sizes_.columns)
      bytes += ByteSize(exprs[load].dtype);
  }
  const int wanted =
      schedule_.pipelined && !sizes_.split && bytes > 0 ? kMostLoadedBytes / bytes : 2;
  const int most = std::clamp(std::min(wanted, kMostStatements / statements), 1, 6);
  return static_cast<int>(CeilDiv(rounds, CeilDiv(rounds, most)));
}

// A thread keeps to one vector of columns, so that it loads a bias only once.
void ProductWriter::WriteTail(const char* thread, int threads) {
  if (sizes_.split) WritePlainSum();
  const auto width = static_cast<int>(std::gcd(sizes_.columns, std::min(sizes_.chunk, 8)));
  const int across = schedule_.columns / width;
  const int down = threads / across;
  const Slot vector = printer_.NewSlot(sizes_.columns / width);
  const Index column = printer_.indices().Scale(vector.index, width);
  const ExprId before = printer_.expander().exprs().size();
  std::vector<Item> items = {NewItem(column, width)};
  std::vector<ExprId> roots;
  AppendRoots(items[0].elements, roots);
  const int count =
      ItemsAtOnce(roots, printer_.expander().exprs().size() - before,
                  static_cast<int>(CeilDiv(std::min<int64_t>(schedule_.rows, sizes_.rows), down)));
  while (std::ssize(items) < count)
    AppendRoots(items.emplace_back(NewItem(column, width)).elements, roots);

  writer_.Line("const int column = ", thread, " % ", across, " * ", width, ";");
  const std::string has_columns = printer_.SetSlot(
      vector, StrCat("unsigned(first_column + column) / ", width), vector.size % across != 0);
  writer_.Line("const int rows = ", Both(StrCat(thread, " < ", down * across), has_columns),
               " ? Min(", schedule_.rows, ", ", writer_.Number(sizes_.rows), " - first_row) : 0;");
  if (count > 1) printer_.Prefetch(SharedLoads(items[0], items[1]), Readiness::kAfterWait);
  writer_.Line("#pragma unroll 1");
  writer_.Open("for (int row = ", thread, " / ", across, "; row < rows; row += ", count * down,
               ")");
  for (int i = 0; i < count; ++i)
    printer_.SetSlot(items[i].row, StrCat("first_row + Min(row + ", i * down, ", rows - 1)"),
                     false);
  printer_.Prefetch(roots, Readiness::kAfterWait);
  if (schedule_.pipelined) writer_.Line("tile.AwaitTotals();");
  for (int i = 0; i < count; ++i) {
    const std::string row = StrCat("row + ", i * down);
    writer_.Open("if (", row, " < rows)");
    writer_.Line("const auto sums = tile.Totals<", width, ">(", row, ", column);");
    for (int lane = 0; lane < width; ++lane) {
      std::string sum = StrCat("sums.at[", lane, "]");
      if (sizes_.split) {
        sum = StrCat(sum, " - ", sum, " == 0 ? ", sum, " : plain_sum(first_row + ", row,
                     ", first_column + column + ", lane, ")");
      }
      printer_.Provide(items[i].sums[lane], sum);
    }
    printer_.Commit(items[i].elements, "");
    writer_.Close();
  }
  writer_.Close();
}

}  // namespace kiln::codegen
