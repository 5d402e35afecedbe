#include "absl/strings/str_join.h"
#include "lowering/codegen/accesses.h"
#include "lowering/codegen/product_pipeline.h"
#include "lowering/codegen/product_writer.h"
#include "lowering/codegen/templates.h"
#include "lowering/codegen/thin_product.h"

namespace kiln::codegen {
namespace {

using absl::StrCat;
using fusion::Expr;
using fusion::ExprId;
using fusion::ExprKind;
using fusion::Index;
using fusion::Readiness;

bool Implies(const fusion::ExprPool& exprs, ExprId guard, ExprId condition) {
  const Expr& both = exprs[guard];
  return guard == condition ||
         (both.kind == ExprKind::kMap && both.function == ir::ScalarOp::kAnd &&
          (Implies(exprs, both.args[0], condition) || Implies(exprs, both.args[1], condition)));
}

// The load that `id` is, once padding with zeros is left to its guard. Null if there is none.
const Expr* PlainLoad(const fusion::ExprPool& exprs, ExprId id) {
  const Expr& expr = exprs[id];
  if (expr.kind != ExprKind::kSelect) return expr.kind == ExprKind::kLoad ? &expr : nullptr;
  const Expr& fill = exprs[expr.args[2]];
  const Expr* load = PlainLoad(exprs, expr.args[1]);
  const bool zero = fill.kind == ExprKind::kLiteral && fill.bits == 0;
  return zero && load != nullptr && Implies(exprs, load->args[0], expr.args[0]) ? load : nullptr;
}

// Whether a factor lies in memory with its rows side by side, and not its depth.
bool RowsAreNearer(const Context& context, const fusion::Group& group, ir::NodeId id, int64_t rows,
                   int64_t depth) {
  AccessSurvey survey(context, group, rows * depth);
  fusion::IndexPool& indices = survey.expander().indices();
  const Index row = survey.NewVariable(rows);
  const Index k = survey.NewVariable(depth);
  const ExprId value = survey.expander().Read(id, indices.Add(indices.Scale(row, depth), k)).value;
  survey.Record({&value, 1}, {});
  return !survey.major().empty() && survey.Step(survey.major()[0], row) == 1 &&
         std::abs(survey.Step(survey.major()[0], k)) > 1;
}

// One thread's share of a factor in each step.
struct FactorShare {
  struct Chunk {
    std::string tile_row, place;  // Where it is in the step, as code.
    Slot row, number;             // And in the factor.
    std::string row_inside, inside;
    std::vector<ExprId> lanes;
  };

  int first_row = 0;  // Of a stage.
  std::vector<Chunk> chunks;
  std::vector<ExprId> roots;
  bool copied = true;  // Each chunk is 16 aligned bytes in memory, so it needs no register.
  bool early = true;   // It reads only weights.
};

class ProductKernel {
 public:
  ProductKernel(const Context& context, const fusion::Group& group, const Operands& operands,
                const ProductSizes& sizes, const ProductSchedule& schedule)
      : context_(context),
        group_(group),
        inputs_(context.graph[group.members[0]].inputs),
        sizes_(sizes),
        schedule_(schedule),
        product_(context, group, operands, sizes, schedule),
        printer_(product_.printer()),
        writer_(printer_.writer()) {}

  Kernel Generate() && {
    writer_.Include("kernels/device/product.h");
    writer_.Line("ProductTile<", product_.TileArguments(), ", ", schedule_.warps_down, ", ",
                 schedule_.warps_across, ", ", schedule_.stages,
                 schedule_.warpgroups ? ", true" : ", false", "> tile;");
    writer_.Line("const int steps = ", writer_.Number(sizes_.steps()), ";");
    product_.FindTile("blockIdx.x");
    if (sizes_.split) {
      held_ = HeldShare();
      const int parts = sizes_.comes_split ? 2 : 1;
      shares_ = {Share(inputs_[1], parts * sizes_.columns, parts * schedule_.columns,
                       sizes_.comes_split ? "2 * first_column" : "first_column", 0)};
    } else {
      shares_ = {
          Share(inputs_[0], sizes_.rows, schedule_.rows, "first_row", 0),
          Share(inputs_[1], sizes_.columns, schedule_.columns, "first_column", schedule_.rows)};
    }
    FillRing(/*early=*/true);
    writer_.Line("WaitForEarlierKernels();");
    FillRing(/*early=*/false);
    if (sizes_.split) {
      WriteSplitLoop();
    } else {
      WriteMainLoop();
    }
    product_.WriteTail("threadIdx.x", schedule_.threads());
    return std::move(writer_).Finish("product", schedule_.Tiles(sizes_), schedule_.threads(),
                                     schedule_.SharedBytes(sizes_));
  }

 private:
  // A chunk that is `spread` takes every eighth element of its step.
  void AddChunk(FactorShare& share, ir::NodeId id, int64_t rows, int tile_rows, const char* start,
                const std::string& tile_row, std::string place, bool spread = false) {
    FactorShare::Chunk& chunk = share.chunks.emplace_back();
    chunk.tile_row = writer_.Declare("int", tile_row);
    chunk.place = std::move(place);
    chunk.row = printer_.NewSlot(rows);
    chunk.row_inside =
        printer_.SetSlot(chunk.row, StrCat(start, " + ", chunk.tile_row), rows % tile_rows != 0);
    chunk.number = printer_.NewSlot(sizes_.chunks());
    fusion::IndexPool& indices = printer_.indices();
    const Index number = chunk.number.index;
    const Index k = spread ? indices.Add(number, indices.Scale(indices.Divide(number, 8), 24))
                           : indices.Scale(number, sizes_.chunk);
    for (int lane = 0; lane < sizes_.chunk; ++lane) {
      const Index flat =
          product_.Flat(chunk.row.index, rows, k + (spread ? 8 * lane : lane), sizes_.depth);
      share.roots.push_back(chunk.lanes.emplace_back(printer_.expander().Read(id, flat).value));
      share.early &= exprs().readiness(share.roots.back()) == Readiness::kAtOnce;
    }
    share.copied &= IsOneAccess(chunk.lanes);
  }

  FactorShare Share(ir::NodeId id, int64_t rows, int tile_rows, const char* start, int first_row) {
    const bool by_rows = !sizes_.split && RowsAreNearer(context_, group_, id, rows, sizes_.depth);
    FactorShare share{.first_row = first_row};
    for (int first = 0; first < 8 * tile_rows; first += schedule_.threads()) {
      const std::string item = StrCat("(threadIdx.x + ", first, ")");
      AddChunk(share, id, rows, tile_rows, start,
               by_rows ? StrCat(item, " % ", tile_rows) : item + " / 8",
               by_rows ? StrCat("int(", item, " / ", tile_rows, ")") : "int(threadIdx.x % 8)");
    }
    return share;
  }

  // The first factor, as ProductTile::Hold() takes it.
  FactorShare HeldShare() {
    FactorShare share;
    for (int part = 0; part < 4; ++part) {
      AddChunk(share, inputs_[0], sizes_.rows, schedule_.rows, "first_row",
               StrCat("threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + ", part % 2 * 8),
               StrCat("int(threadIdx.x % 4) + ", part / 2 * 4), !sizes_.comes_split);
    }
    return share;
  }

  bool IsOneAccess(const std::vector<ExprId>& lanes) {
    const Expr* first = PlainLoad(exprs(), lanes[0]);
    // A float32 is rounded or split on its way, unless it comes split.
    if ((sizes_.dtype == DType::kF32 && !sizes_.comes_split) || first == nullptr) return false;
    for (int lane = 1; lane < sizes_.chunk; ++lane) {
      const Expr* load = PlainLoad(exprs(), lanes[lane]);
      if (load == nullptr || load->node != first->node || load->args[0] != first->args[0] ||
          load->index != first->index + lane) {
        return false;
      }
    }
    return first->index.constant % sizes_.chunk == 0 &&
           printer_.indices().Alignment(first->index, sizes_.chunk) == sizes_.chunk;
  }

  // The step may be past the last.
  void SetNumbers(FactorShare& share, const char* step = "next") {
    for (FactorShare::Chunk& chunk : share.chunks) {
      chunk.inside = printer_.SetSlot(chunk.number, StrCat("8 * ", step, " + ", chunk.place), true);
    }
  }

  void Supply(const FactorShare& share) {
    for (const FactorShare::Chunk& chunk : share.chunks) {
      const std::string place =
          StrCat("next, ", share.first_row, " + ", chunk.tile_row, ", ", chunk.place, ", ");
      const std::string inside = Both(chunk.row_inside, chunk.inside);
      if (share.copied) {
        const Expr load = *PlainLoad(exprs(), chunk.lanes[0]);
        const std::string valid = writer_.Declare("bool", printer_.Guarded(inside, load.args[0]));
        const std::string address = printer_.IndexText(load.index);
        writer_.Line("tile.Copy(", place, writer_.Input(load.node), " + (", valid, " ? ", address,
                     " : 0), ", valid, ");");
      } else {
        std::vector<std::string> values;
        for (const ExprId lane : chunk.lanes) values.push_back(printer_.Stored(lane));
        writer_.Line(sizes_.split && !sizes_.comes_split ? "tile.PutParts(" : "tile.Put(", place,
                     "{{", absl::StrJoin(values, ", "), "}}, ", inside, ");");
      }
    }
  }

  // Weights are fetched while the kernel before this one still runs.
  void FillRing(bool early) {
    writer_.Line("#pragma unroll 1");
    writer_.Open("for (int next = 0; next < tile.kAhead; ++next)");
    writer_.Open("if (next < steps)");
    for (FactorShare& share : shares_) {
      if (share.early != early) continue;
      SetNumbers(share);
      if (!share.copied) printer_.Prefetch(share.roots, Readiness::kAfterWait);
      Supply(share);
    }
    writer_.Close();
    if (!early) writer_.Line("CommitCopies();");
    writer_.Close();
  }

  // The next loads are under way during the products, and are first needed after them.
  void WriteMainLoop() {
    const auto supply = [&](bool copied) {
      writer_.Open("if (next < steps)");
      for (const FactorShare& share : shares_) {
        if (share.copied == copied) Supply(share);
      }
      writer_.Close();
    };
    writer_.Line("#pragma unroll 1");
    writer_.Open("for (int step = 0, next = tile.kAhead; step < steps; ++step, ++next)");
    writer_.Line("tile.Await();");
    if (schedule_.warpgroups) writer_.Line("tile.Multiply(step);");
    for (FactorShare& share : shares_) {
      SetNumbers(share);
      if (!share.copied) printer_.Prefetch(share.roots, Readiness::kAfterWait);
    }
    supply(/*copied=*/true);
    writer_.Line("CommitCopies();");
    if (!schedule_.warpgroups) writer_.Line("tile.Multiply(step);");
    supply(/*copied=*/false);
    writer_.Line("tile.EndStep();");
    writer_.Close();
    writer_.Line("tile.Finish();");
  }

  void Hold() {
    for (size_t part = 0; part < held_.chunks.size(); ++part) {
      std::vector<std::string> values;
      for (const ExprId lane : held_.chunks[part].lanes) values.push_back(printer_.Value(lane));
      writer_.Line("tile.Hold(", part, ", {{", absl::StrJoin(values, ", "), "}});");
    }
  }

  // The next step's barrier comes while the products run, so that two warpgroups can take turns:
  // one adds up its step and splits its next, while the other multiplies.
  void WriteSplitLoop() {
    FactorShare& share = shares_[0];
    writer_.Open("if (steps > 0)");
    SetNumbers(held_, "0");
    Hold();
    writer_.Close();
    writer_.Line("tile.Await();");
    writer_.Line("#pragma unroll 1");
    writer_.Open("for (int step = 0, next = tile.kAhead; step < steps; ++step, ++next)");
    writer_.Line("tile.AwaitOwnCopies<1>();");
    SetNumbers(held_, "(step + 1)");
    printer_.Prefetch(held_.roots, Readiness::kAfterWait);
    writer_.Line(
        "__syncwarp();");  // Or the compiler would put some loads off until the products end.
    writer_.Line("tile.Multiply(step);");
    writer_.Line("__syncthreads();");
    writer_.Open("if (next < steps)");
    SetNumbers(share);
    Supply(share);
    writer_.Close();
    writer_.Line("CommitCopies();");
    writer_.Line("tile.EndStep();");
    Hold();
    writer_.Close();
    writer_.Line("tile.Finish();");
  }

  const fusion::ExprPool& exprs() { return printer_.expander().exprs(); }

  const Context& context_;
  const fusion::Group& group_;
  const std::vector<ir::NodeId>& inputs_;
  const ProductSizes& sizes_;
  const ProductSchedule& schedule_;
  ProductWriter product_;
  Printer& printer_;
  SourceWriter& writer_;
  std::vector<FactorShare> shares_;  // Of the factors that go through the ring.
  FactorShare held_;
};

}  // namespace

KernelStep GenerateProduct(const Context& context, const fusion::Group& group) {
  const ProductSizes sizes(context.graph, context.graph[group.members[0]]);
  KernelStep step{
      StrCat("product ", Name(sizes.dtype), ToString(Shape{sizes.batch, sizes.rows, sizes.depth}),
             " x ", ToString(Shape{sizes.batch, sizes.depth, sizes.columns})),
      context.OperandsOf(group)};
  step.candidates = GenerateThinProducts(context, group, step.operands, sizes);
  // Beside those, a tile of shared memory can win only with enough rows to share it.
  const size_t most = step.candidates.empty()                          ? SIZE_MAX
                      : context.tier == Tier::kTuned && sizes.rows > 8 ? step.candidates.size() + 2
                                                                       : 0;
  std::vector<TileSource> sources;
  for (int factor = 0; factor < 2 && HasWarpgroups(context.target, context.tier); ++factor) {
    if (auto source = TileSource::Find(context, group, sizes, factor)) sources.push_back(*source);
  }
  for (const ProductSchedule& schedule :
       ChooseProductSchedules(context, sizes, sources.size() == 2)) {
    if (step.candidates.size() >= most) break;
    step.candidates.push_back(
        schedule.pipelined
            ? GeneratePipelinedProduct(context, group, step.operands, sizes, schedule, sources)
            : ProductKernel(context, group, step.operands, sizes, schedule).Generate());
  }
  if (context.Failed(step.candidates[0])) {
    constexpr ProductSchedule kSimplest = {32, 32, 2, 1, false, 3};
    step.candidates[0] = ProductKernel(context, group, step.operands, sizes, kSimplest).Generate();
  }
  return step;
}

}  // namespace kiln::codegen
