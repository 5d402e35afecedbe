#include "lowering/codegen/thin_product.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_join.h"
#include "lowering/codegen/accesses.h"
#include "lowering/codegen/printer.h"
#include "lowering/codegen/weight_codes.h"
#include "lowering/fusion/routines.h"

namespace kiln::codegen {
namespace {

using absl::StrCat;
using fusion::ExprId;
using fusion::Index;
using fusion::Readiness;

// In each round a thread takes `unroll` chunks of `width` elements, and a warp four times as many.
struct ThinSchedule {
  int columns = 16;
  int warps = 4;
  int unroll = 2;
  int width = 8;

  int round_chunks() const { return 4 * unroll * warps; }
  bool operator==(const ThinSchedule&) const = default;
};

int ThinSharedBytes(const ThinSchedule& s, const ProductSizes& sizes) {
  return 4 * s.warps * static_cast<int>(RoundUp(sizes.rows, 8)) * (s.columns + 4);
}

class ThinKernel {
 public:
  ThinKernel(const Context& context, const fusion::Group& group, const Operands& operands,
             const ProductSizes& sizes, const ThinSchedule& schedule)
      : group_(group),
        inputs_(context.graph[group.members[0]].inputs),
        sizes_(sizes),
        schedule_(schedule),
        printer_(context, operands),
        writer_(printer_.writer()),
        type_(StorageType(sizes.dtype)),
        chunks_(sizes.depth / schedule.width),
        batch_(printer_.NewSlot(sizes.batch)) {}

  Kernel Generate() && {
    writer_.Include("kernels/device/thin_product.h");
    writer_.Line("ThinProduct<", type_, ", ", RoundUp(sizes_.rows, 8), ", ", schedule_.columns,
                 ", ", schedule_.warps, "> product;");
    const int64_t across = CeilDiv(sizes_.columns, schedule_.columns);
    const Slot block = printer_.NewSlot(sizes_.batch * across);
    printer_.SetSlot(block, "blockIdx.x", false);
    const auto at = printer_.indices().Unflatten(block.index, Shape{sizes_.batch, across});
    printer_.SetSlot(batch_, printer_.IndexText(at[0]), false);
    writer_.Line("const int first_column = ",
                 printer_.IndexText(printer_.indices().Scale(at[1], schedule_.columns)), ";");
    WriteMainLoop();
    writer_.Line("product.Finish();");
    WriteTail();
    // Left to itself, the compiler takes just too many registers for 32 warps of the smallest.
    const bool is_small = sizes_.rows <= 8 && schedule_.columns * schedule_.unroll <= 32;
    return std::move(writer_).Finish("product", block.size, 32 * schedule_.warps,
                                     ThinSharedBytes(schedule_, sizes_),
                                     is_small ? 32 / schedule_.warps : 1);
  }

 private:
  using Lanes = std::vector<ExprId>;

  // What a thread multiplies of one chunk: its row among each 8, and its column among each 8.
  struct Chunk {
    Slot number;
    std::string inside;
    std::vector<Lanes> rows, columns;
  };

  Index Flat(const Slot& row, Index column, int64_t columns) {
    return printer_.indices().Flatten(std::array{batch_.index, row.index, column},
                                      Shape{sizes_.batch, row.size, columns});
  }

  std::vector<Slot> EveryEighth(const char* first, int64_t count, int64_t size) {
    std::vector<Slot> slots;
    for (int64_t start = 0; start < count; start += 8) {
      printer_.SetSlot(slots.emplace_back(printer_.NewSlot(size)),
                       StrCat(first, start, " + threadIdx.x % 32 / 4"), size % count != 0);
    }
    return slots;
  }

  std::vector<Lanes> Expand(ir::NodeId factor, const std::vector<Slot>& rows, const Slot& chunk) {
    const Index k = printer_.indices().Scale(chunk.index, schedule_.width);
    std::vector<Lanes> all;
    for (const Slot& row : rows) {
      Lanes& lanes = all.emplace_back();
      for (int lane = 0; lane < schedule_.width; ++lane) {
        lanes.push_back(printer_.expander().Read(factor, Flat(row, k + lane, sizes_.depth)).value);
      }
    }
    return all;
  }

  // The first round's weights are fetched while the kernel before this one still runs.
  void WriteMainLoop() {
    const std::vector<Slot> rows = EveryEighth("", RoundUp(sizes_.rows, 8), sizes_.rows);
    const std::vector<Slot> columns =
        EveryEighth("first_column + ", schedule_.columns, sizes_.columns);
    std::vector<Chunk> chunks(schedule_.unroll);
    Lanes of_columns;
    for (Chunk& chunk : chunks) {
      chunk.number = printer_.NewSlot(chunks_);
      chunk.rows = Expand(inputs_[0], rows, chunk.number);
      chunk.columns = Expand(inputs_[1], columns, chunk.number);
      for (const Lanes& lanes : chunk.columns)
        std::ranges::copy(lanes, std::back_inserter(of_columns));
    }
    writer_.Line("#pragma unroll 1");
    writer_.Open("for (int start = 0; start < ", writer_.Number(chunks_),
                 "; start += ", schedule_.round_chunks(), ")");
    for (int i = 0; i < schedule_.unroll; ++i) {
      chunks[i].inside =
          printer_.SetSlot(chunks[i].number,
                           StrCat("start + threadIdx.x / 32 * ", 4 * schedule_.unroll, " + ", 4 * i,
                                  " + threadIdx.x % 4"),
                           chunks_ % schedule_.round_chunks() != 0);
    }
    printer_.Prefetch(of_columns, Readiness::kAtOnce);
    writer_.Line("if (start == 0) WaitForEarlierKernels();");
    printer_.Prefetch(of_columns, Readiness::kAfterWait);
    for (const Chunk& chunk : chunks) Multiply(chunk);
    writer_.Close();
  }

  // The depth is a whole number of a warp's four chunks, so its lanes are inside or outside alike.
  void Multiply(const Chunk& chunk) {
    std::vector<WeightCodes> codes;
    for (const Lanes& lanes : chunk.columns) {
      if (auto match = WeightCodes::Match(printer_.expander().exprs(), lanes))
        codes.push_back(*std::move(match));
    }
    const bool packed =
        codes.size() == chunk.columns.size() &&
        std::ranges::count(codes, codes[0].bits, &WeightCodes::bits) == std::ssize(codes);
    std::vector<std::string> rows;
    for (const Lanes& lanes : chunk.rows)
      rows.push_back(AsPairs(lanes, packed ? codes[0].bits : 16));
    for (size_t first = 0; first < chunk.columns.size(); first += 2) {
      const auto column = [&](size_t i) {
        return packed ? Unpacked(codes[i]) : AsPairs(chunk.columns[i], 16);
      };
      const std::string low = column(first);
      const std::string high = column(first + 1);
      for (size_t row = 0; row < rows.size(); ++row) {
        printer_.If(chunk.inside, StrCat("product.Multiply(", 8 * row, ", ", 8 * first, ", ",
                                         rows[row], ", ", low, ", ", high, ");"));
      }
    }
  }

  // In the order in which weights of so many `bits` are paired: those half a word apart.
  std::string AsPairs(const Lanes& lanes, int bits) {
    const size_t word = 32 / bits;
    std::vector<std::string> elements;
    for (size_t i = 0; i < lanes.size(); ++i) {
      const size_t lane = i / word * word + i % word / 2 + i % 2 * (word / 2);
      elements.push_back(printer_.Stored(lanes[lane]));
    }
    return writer_.Declare("auto", StrCat("AsPairs<", type_, ", ", lanes.size(), ">({{",
                                          absl::StrJoin(elements, ", "), "}})"));
  }

  std::string Unpacked(const WeightCodes& codes) {
    std::vector<std::string> bytes;
    for (const ExprId byte : codes.bytes) bytes.push_back(printer_.Value(byte));
    const std::string byte_type = StorageType(printer_.expander().exprs()[codes.bytes[0]].dtype);
    const std::string all = StrCat(bytes.size(), ">({{", absl::StrJoin(bytes, ", "), "}}");
    std::string code = codes.bits == 4
                           ? StrCat("NibblePairs<", type_, ", ", all, ", ", codes.offset, ")")
                           : StrCat("BytePairs<", type_, ", ", byte_type, ", ", all, ")");
    for (const WeightCodes::Step& step : codes.steps) {
      const auto number = [&](ExprId id, const char* absent) {
        return id == fusion::kNoExpr ? absent : StrCat("float(", printer_.Value(id), ")");
      };
      const std::string scale = number(step.scale, "1");
      code = StrCat("Scaled<", type_, ">(", code, ", ", scale, step.subtracts ? ", -" : ", ",
                    number(step.offset, "0"), ")");
    }
    return writer_.Declare("auto", code);
  }

  void WriteTail() {
    const Slot row = printer_.NewSlot(sizes_.rows);
    const Slot column = printer_.NewSlot(sizes_.columns);
    const ExprId sum = printer_.expander().exprs().Provided(DType::kF32, Readiness::kAfterBlock);
    const std::vector<fusion::Element> elements =
        ExpandTail(printer_.expander(), group_, Flat(row, column.index, column.size), sum);
    writer_.Line("#pragma unroll 1");
    writer_.Open("for (unsigned i = threadIdx.x; i < ", writer_.Number(sizes_.rows), " * ",
                 schedule_.columns, "U; i += ", 32 * schedule_.warps, ")");
    writer_.Line("const int row = i / ", schedule_.columns, ", column = i % ", schedule_.columns,
                 ";");
    printer_.SetSlot(row, "row", false);
    const std::string inside =
        printer_.SetSlot(column, "first_column + column", column.size % schedule_.columns != 0);
    printer_.Provide(sum, "product.Total(row, column)");
    printer_.Commit(elements, inside);
    writer_.Close();
  }

  const fusion::Group& group_;
  const std::vector<ir::NodeId>& inputs_;
  const ProductSizes& sizes_;
  const ThinSchedule& schedule_;
  Printer printer_;
  SourceWriter& writer_;
  const std::string type_;
  const int64_t chunks_;
  Slot batch_;
};

// The elements in 16 bytes of the second factor as it is stored, or fewer if the depth needs that.
// 0 if that factor's depth does not run along memory.
int ChunkWidth(const Context& context, const fusion::Group& group, const ProductSizes& sizes) {
  AccessSurvey survey(context, group, sizes.columns * sizes.depth);
  fusion::IndexPool& indices = survey.expander().indices();
  const Index k = survey.NewVariable(sizes.depth);
  const Index flat = indices.Add(indices.Scale(survey.NewVariable(sizes.columns), sizes.depth), k);
  const ExprId value =
      survey.expander().Read(context.graph[group.members[0]].inputs[1], flat).value;
  survey.Record({&value, 1}, {});
  if (survey.major().empty()) return 0;
  const AccessSurvey::Access& access = survey.major()[0];
  const int64_t bytes_of_eight = std::abs(survey.Step(access, k, 8)) * access.element_bytes;
  if (bytes_of_eight > 32) return 0;
  int width = bytes_of_eight <= 4 ? 32 : bytes_of_eight <= 8 ? 16 : 8;
  while (sizes.depth % (int64_t{4} * width) != 0) width /= 2;
  return width;
}

std::vector<ThinSchedule> ChooseThinSchedules(const Context& context, const ProductSizes& sizes,
                                              int width) {
  const int64_t quads = sizes.depth / width / 4;
  const int64_t multiprocessors = context.target.multiprocessors;
  std::vector<ThinSchedule> schedules;
  const auto add = [&](int columns, int unroll, int64_t warps_each) {
    const int64_t blocks = sizes.batch * CeilDiv(sizes.columns, columns);
    ThinSchedule s{.columns = columns, .width = width};
    s.warps = std::min(PowerOfTwoAbove(CeilDiv(warps_each * multiprocessors, blocks), 16),
                       PowerOfTwoAbove(quads, 16));
    s.warps = std::max(s.warps, 2);
    s.unroll = std::min(unroll, PowerOfTwoAbove(CeilDiv(quads, s.warps), 4));
    if (ThinSharedBytes(s, sizes) <= context.target.shared_bytes_per_block &&
        std::ranges::find(schedules, s) == schedules.end()) {
      schedules.push_back(s);
    }
  };
  // More columns in a block means fewer readings of the first factor, but fewer blocks.
  const int64_t narrow_blocks = sizes.batch * CeilDiv(sizes.columns, 16);
  const bool wide =
      narrow_blocks >= (sizes.rows > 8 ? 3 * multiprocessors / 2 : 4 * multiprocessors);
  add(wide ? 32 : 16, 2, 16);
  if (context.tier != Tier::kTuned) return schedules;
  add(wide ? 32 : 16, 2, 32);
  add(wide ? 32 : 16, 4, 12);
  add(wide ? 16 : 32, 2, 16);
  if (wide) add(sizes.rows > 8 ? 64 : 16, sizes.rows > 8 ? 2 : 4, 16);
  return schedules;
}

}  // namespace

std::vector<Kernel> GenerateThinProducts(const Context& context, const fusion::Group& group,
                                         const Operands& operands, const ProductSizes& sizes) {
  if (ByteSize(sizes.dtype) != 2 || sizes.rows > fusion::kMostThinRows || sizes.depth % 32 != 0)
    return {};
  const int width = ChunkWidth(context, group, sizes);
  if (width == 0) return {};
  std::vector<Kernel> kernels;
  for (const ThinSchedule& schedule : ChooseThinSchedules(context, sizes, width)) {
    kernels.push_back(ThinKernel(context, group, operands, sizes, schedule).Generate());
  }
  return kernels;
}

}  // namespace kiln::codegen
