#include "tests/lowering/fuzz/random_program.h"

#include "lowering/ir/control_flow.h"
#include "lowering/ir/error.h"
#include "lowering/ir/primitives.h"
#include "tests/lowering/fuzz/generator.h"
#include "tests/lowering/fuzz/moves.h"

namespace kiln::fuzz {
namespace {

constexpr int kMaxRank = 6;

struct WeightedMove {
  Move move;
  int weight;
};

constexpr WeightedMove kMoves[] = {
    {Permute, 16}, {Slice, 14},  {Reshape, 16}, {Broadcast, 6}, {Windows, 4},  {Pad, 8},
    {Concat, 8},   {Gather, 10}, {Scatter, 8},  {Compact, 10},  {Unary, 14},   {Binary, 32},
    {Cast, 14},    {Select, 8},  {Check, 2},    {Reduce, 24},   {Scan, 4},     {Sort, 6},
    {Search, 6},   {MatMul, 12}, {Conv, 5},     {Attention, 2}, {Suppress, 1},
};

Move AnyMove(Generator& generator) {
  int total = 0;
  Move chosen = nullptr;
  for (const auto& [move, weight] : kMoves) {
    total += weight;
    if (generator.Between(1, total) <= weight) chosen = move;
  }
  return chosen;
}

// False if the move did not suit its operand or grew too large.
bool TryMove(Generator& generator) {
  const Move move = AnyMove(generator);
  const absl::StatusOr<Tensor> result =
      ir::Catching([&] { return move(generator, generator.Recent()); });
  if (!result.ok() || result->value.rank() > kMaxRank ||
      result->value.node().element_count() > 4 * generator.max_elements()) {
    return false;
  }
  generator.Keep(*result);
  return true;
}

// A few moves from `x`, and then small whole numbers in the type of `x` again.
ir::Value NextState(Generator& generator, Tensor x) {
  const ir::Value old = x.value;
  for (int64_t moves = generator.Between(1, 4); moves > 0; --moves) {
    const Move move = generator.OneOf<Move>({MatMul, MatMul, MatMul, MatMul, Reduce, Binary, Binary,
                                             Unary, Cast, Select, Slice, Permute, Gather, Concat});
    const absl::StatusOr<Tensor> next = ir::Catching([&] { return move(generator, x); });
    const int64_t count = next.ok() ? next->value.node().element_count() : 0;
    if (count > 0 && count < 20'000) x = *next;
  }
  const int64_t count = x.value.element_count();
  const int64_t rows = count % old.size(0) == 0 ? old.size(0) : 1;
  const ir::Value small =
      ir::Cast(ir::Abs(ir::Cast(Generator::Bounded(x, kSmall).value, DType::kI32)), old.dtype());
  return old + ir::Pad(ir::Reshape(small, {rows, count / rows}), {0, 0},
                       {0, old.size(1) - count / rows}, int64_t{1});
}

}  // namespace

RandomProgram MakeRandomLoop(uint64_t seed) {
  Generator generator(seed);
  const Shape shape = {generator.OneOf({1, 1, 2, 3, 6}), generator.AnySize(260)};
  const DType dtype = generator.OneOf({DType::kF32, DType::kF32, DType::kF16, DType::kI32});
  const Tensor start = generator.Source(shape, dtype, 1);
  generator.Keep(start);
  const Tensor driven = generator.Source({generator.Between(3, 8), shape[0], shape[1]}, dtype, 1);
  const ir::Turn all = ir::ScanRows(
      {start.value, start.value}, {driven.value},
      [&](const ir::Values& state, const ir::Values& rows) {
        const auto next = [&](ir::Value x) {
          return Generator::Bounded({NextState(generator, {x, kSmall})}, 3).value;
        };
        const ir::Value first = next(state[0] + rows[0]);
        return ir::Turn{{generator.OneIn(2) ? first : next(first - state[1]), state[0]}, {first}};
      });
  generator.Forget();
  for (const ir::Value result : {all.rows[0], all.state[0], all.state[1]}) generator.Keep({result});
  return generator.Finish();
}

RandomProgram MakeRandomProgram(uint64_t seed) {
  Generator generator(seed);
  const int rank = generator.OneOf({0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4, 4});
  const Shape shape = generator.AnyShape(rank, generator.max_elements());
  const DType dtype = generator.AnyDType();
  generator.Keep(generator.Source(shape, dtype, generator.OneOf({1, kSmall, kUnbounded})));
  for (int64_t moves = generator.Between(2, 12); moves > 0;) {
    if (TryMove(generator)) --moves;
  }
  return generator.Finish();
}

}  // namespace kiln::fuzz
