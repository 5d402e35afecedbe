// Float products of dequantized factors. The scales are powers of two, so every answer is exact.

#include "tests/lowering/plan/plan_fixture.h"

namespace kiln {
namespace {

using ir::Value;
using testing::Contains;
using testing::Not;
using testing::StartsWith;

class IntegerProductTest : public PlanTest {
 protected:
  static Value Float(Value x) { return Cast(x, DType::kF32); }
  static Value PowersOfTwo(Value bytes) {
    return Float((bytes & ScalarLike(bytes, int64_t{1})) + 1);
  }

  Value Activations(const Shape& shape) { return (Float(Input(shape, DType::kU8, 40)) - 7) * 0.25; }
  Value Weights(Value zero, Value scale) {
    return Transpose((Float(Weight({72, 96}, DType::kI8, 30)) - zero) * scale, 0, 1);
  }
  Value ByChannel() { return PowersOfTwo(Weight({72, 1}, DType::kI8, 9)); }
  Value Number(double value) { return builder_.Constant(value, DType::kF32); }

  void Expect(Value y, bool integers) {
    Finish({y});
    const auto on_int8_cores = Contains(StartsWith("gemm int32"));
    if (integers) {
      EXPECT_THAT(Steps(), on_int8_cores);
    } else {
      EXPECT_THAT(Steps(), Not(on_int8_cores));
    }
    EXPECT_EQ(Run(), absl::OkStatus());
  }
};

TEST_F(IntegerProductTest, ScalesByTensorAndByChannelFollowTheSums) {
  const Value bias = Float(Weight({72}, DType::kI8, 9));
  Expect(MatMul(Activations({2, 20, 96}), Weights(Number(0), ByChannel()), bias), true);
}

TEST_F(IntegerProductTest, AZeroPointMayHaveAnyDTypeIfItsValuesAreBytes) {
  const Value zero = Float(Weight({72, 1}, DType::kI64, 9));
  Expect(MatMul(Activations({40, 96}), Weights(zero, ByChannel())), true);
}

TEST_F(IntegerProductTest, AScaleForEachRowPassesThroughReshapesAndCounts) {
  const Value rows = Float(Input({4, 10, 96}, DType::kI8, 30));
  const Value x = Reshape(rows * PowersOfTwo(Input({4, 10, 1}, DType::kI8, 9)), {40, 96});
  const ir::Dim kept = Compact(Input({40}) > 0).dim(0);
  Expect(MatMul(Limit(x, 0, kept), Weights(Number(3), Number(0.5))), true);
}

TEST_F(IntegerProductTest, AZeroPointMayComeWithTheRequest) {
  const Value x = Float(Input({40, 96}, DType::kU8, 40)) - Float(Input({}, DType::kU8, 40));
  Expect(MatMul(x, Weights(Number(0), ByChannel())), true);
}

TEST_F(IntegerProductTest, AScaleAlongTheSumStaysInTheProduct) {
  const Value scale = PowersOfTwo(Weight({1, 96}, DType::kI8, 9));
  Expect(MatMul(Activations({40, 96}), Weights(Number(0), scale)), false);
}

TEST_F(IntegerProductTest, AFractionIsNoZeroPoint) {
  Expect(MatMul(Activations({40, 96}), Weights(Number(0.5), ByChannel())), false);
}

TEST_F(IntegerProductTest, ANumberBeyondABytesRangeIsNoZeroPoint) {
  Expect(MatMul(Activations({40, 96}), Weights(Number(130), ByChannel())), false);
}

TEST_F(IntegerProductTest, ExactPrecisionKeepsTheFloatProduct) {
  request_.options.precision = Precision::kExact;
  Expect(MatMul(Activations({40, 96}), Weights(Number(0), ByChannel())), false);
}

}  // namespace
}  // namespace kiln
