#include "kernels/gemm.h"

#include <cmath>
#include <numbers>
#include <ostream>

#include "kernels/operand.h"
#include "tests/kernels/gpu_support.h"

namespace kiln::cuda {
namespace {

struct GemmCase {
  const char* name;
  DType dtype = DType::kF16;
  int64_t batch = 1, m = 72, n = 136, k = 88;
  bool transpose_a = false, transpose_b = true;
  bool shared_b = false;  // One b serves the whole batch.
  int64_t skipped = 0;    // Elements before each row of a factor, which is then a strided view.
  bool bias = false, addend = false;
  plan::Activation activation = plan::ACTIVATION_NONE;
  bool tf32 = false;
};

void PrintTo(const GemmCase& test, std::ostream* out) { *out << test.name; }

// Adds a [batch, rows, columns] view to the step, and gives its numbers in row-major order.
std::vector<double> AddFactor(TestStep& test, const GemmCase& c, int64_t rows, int64_t columns,
                              bool transposed, bool shared) {
  const int64_t outer = transposed ? columns : rows;
  const int64_t leading = (transposed ? rows : columns) + c.skipped;
  const HostTensor stored =
      RandomTensor({c.dtype, {c.batch, outer, leading}}, test.step.reads_size());
  plan::Operand& view = test.Read(stored);
  view.set_byte_offset(c.skipped * ByteSize(c.dtype));
  view.set_shape(1, rows);
  view.set_shape(2, columns);
  view.set_strides(0, shared ? 0 : outer * leading);
  view.set_strides(1, transposed ? 1 : leading);
  view.set_strides(2, transposed ? leading : 1);

  const std::vector<double> all = ToNumbers(stored);
  std::vector<double> numbers;
  for (int64_t i = 0; i < c.batch * rows * columns; ++i) {
    numbers.push_back(all[c.skipped + i / columns / rows * view.strides(0) +
                          i / columns % rows * view.strides(1) + i % columns * view.strides(2)]);
  }
  for (int axis = 0; axis < 3; ++axis) {
    if (view.shape(axis) == 1) view.set_strides(axis, 0);
  }
  return numbers;
}

std::vector<double> AddTerm(TestStep& test, bool present, const TensorType& type) {
  if (!present) return std::vector<double>(ElementCount(type.shape));
  const HostTensor term = RandomTensor(type, test.step.reads_size(), 4);
  test.Read(term);
  return ToNumbers(term);
}

double Activate(plan::Activation activation, double x) {
  if (activation == plan::ACTIVATION_RELU) return std::max(x, 0.0);
  if (activation == plan::ACTIVATION_NONE) return x;
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

class GemmTest : public testing::TestWithParam<GemmCase> {};

TEST_P(GemmTest, MatchesPlainLoops) {
  KILN_SKIP_WITHOUT_GPU();
  const GemmCase& c = GetParam();
  TestStep test;
  const std::vector<double> a = AddFactor(test, c, c.m, c.k, c.transpose_a, false);
  const std::vector<double> b = AddFactor(test, c, c.k, c.n, c.transpose_b, c.shared_b);
  const std::vector<double> bias = AddTerm(test, c.bias, {c.dtype, {c.n}});
  std::vector<double> expected = AddTerm(test, c.addend, {c.dtype, {c.batch, c.m, c.n}});
  test.Write({c.dtype, {c.batch, c.m, c.n}});
  plan::Gemm& gemm = *test.step.mutable_gemm();
  gemm.set_tf32(c.tf32);
  gemm.mutable_epilogue()->set_bias(c.bias);
  gemm.mutable_epilogue()->set_addend(c.addend);
  gemm.mutable_epilogue()->set_activation(c.activation);

  for (int64_t i = 0; i < std::ssize(expected); ++i) {
    const int64_t row = i / c.n;
    double sum = expected[i] + bias[i % c.n];
    for (int64_t j = 0; j < c.k; ++j) {
      sum += a[row * c.k + j] * b[(row / c.m * c.k + j) * c.n + i % c.n];
    }
    expected[i] = Activate(c.activation, sum);
  }
  // One rounding of the result, and those of a sum in the compute type.
  const double tolerance = Epsilon(c.tf32 ? DType::kF16 : c.dtype) +
                           Epsilon(ComputeType(c.dtype)) * std::sqrt(static_cast<double>(c.k));
  test.ExpectAllAlgorithmsGive(expected, tolerance, *Must(OpenCublas()));
}

constexpr auto kRelu = plan::ACTIVATION_RELU;

INSTANTIATE_TEST_SUITE_P(
    Cases, GemmTest,
    testing::ValuesIn(std::vector<GemmCase>{
        {.name = "Linear"},
        {.name = "RowMajor", .transpose_b = false},
        {.name = "BothTransposed", .transpose_a = true},
        {.name = "FirstTransposed", .transpose_a = true, .transpose_b = false},
        {.name = "BiasRelu", .bias = true, .activation = kRelu},
        {.name = "BiasGelu", .bias = true, .activation = plan::ACTIVATION_GELU_TANH},
        {.name = "Addend", .addend = true},
        {.name = "BiasAddendRelu", .bias = true, .addend = true, .activation = kRelu},
        {.name = "BFloat16", .dtype = DType::kBF16, .bias = true},
        {.name = "Float32", .dtype = DType::kF32, .bias = true, .activation = kRelu},
        {.name = "Tf32", .dtype = DType::kF32, .bias = true, .tf32 = true},
        {.name = "Float64", .dtype = DType::kF64, .addend = true},
        {.name = "Batched", .batch = 3, .transpose_b = false},
        {.name = "BatchSharesB", .batch = 3, .shared_b = true, .bias = true},
        {.name = "Strided", .skipped = 8},
        {.name = "Misaligned", .batch = 2, .m = 7, .n = 13, .k = 5, .skipped = 1},
        {.name = "OneRow", .m = 1, .bias = true},
        {.name = "OneColumn", .dtype = DType::kF32, .n = 1},
        {.name = "OuterProduct", .dtype = DType::kF32, .k = 1},
        {.name = "LongSum", .m = 16, .n = 16, .k = 16384},
    }),
    testing::PrintToStringParamName());

TEST(Gemm, ReluKeepsNan) {
  KILN_SKIP_WITHOUT_GPU();
  for (const DType dtype : {DType::kF16, DType::kF32}) {
    TestStep test;
    const TensorType square = {dtype, {1, 64, 64}};
    const std::vector<double> nans(size_t{64} * 64, std::nan(""));
    test.Read(FromNumbers(square, nans));
    test.Read(RandomTensor(square, 1));
    test.Write(square);
    test.step.mutable_gemm()->mutable_epilogue()->set_activation(kRelu);
    test.ExpectAllAlgorithmsGive(nans, 0, *Must(OpenCublas()));
  }
}

// cuBLASLt before 13.8 offers algorithms for these that drop the last eight terms.
TEST(Gemm, NoAlgorithmLosesTheLastTerms) {
  KILN_SKIP_WITHOUT_GPU();
  for (const int64_t depth : {5128, 11528, 23048}) {
    TestStep test;
    std::vector<double> a(32 * depth);
    for (int64_t i = 0; i < std::ssize(a); ++i) a[i] = i % depth >= depth - 8 ? 1 : 0;
    test.Read(FromNumbers({DType::kF16, {1, 32, depth}}, a));
    test.Read(FromNumbers({DType::kF16, {1, depth, 32}}, std::vector<double>(a.size(), 1)));
    test.Write({DType::kF16, {1, 32, 32}});
    test.step.mutable_gemm();
    test.ExpectAllAlgorithmsGive(std::vector<double>(size_t{32} * 32, 8), 0, *Must(OpenCublas()));
  }
}

TEST(Gemm, DeclinesWhatItCannotDescribe) {
  KILN_SKIP_WITHOUT_GPU();
  const auto declines = [](DType dtype, int64_t m) {
    plan::Step step;
    step.mutable_gemm();
    *step.add_reads() = DenseOperand(0, {dtype, {1, m, 8}});
    *step.add_reads() = DenseOperand(1, {dtype, {1, 8, 8}});
    *step.add_writes() = DenseOperand(2, {dtype, {1, m, 8}});
    return absl::IsUnimplemented(Must(OpenCublas())->Prepare(step).status());
  };
  EXPECT_TRUE(declines(DType::kI64, 8));
  EXPECT_TRUE(declines(DType::kF16, int64_t{1} << 31));
}

}  // namespace
}  // namespace kiln::cuda
