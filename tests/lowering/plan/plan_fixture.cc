#include "tests/lowering/plan/plan_fixture.h"

#include "lowering/plan/rivals.h"
#include "tests/emulator/emulate.h"

namespace kiln {

using ir::Value;

HostTensor PlanTest::Random(const Shape& shape, DType dtype, double deviation) {
  std::normal_distribution<double> normal(0, deviation);
  std::vector<double> numbers(ElementCount(shape));
  for (double& number : numbers) number = normal(random_);
  const HostTensor wide = HostTensor::FromValues<double>({DType::kF64, shape}, numbers);
  ir::Builder builder;
  const Value x = builder.Input(wide.type());
  const Value narrow = dtype == DType::kBool ? x > -deviation : Cast(x, dtype);
  return Evaluate(builder.Finish({&narrow, 1}), {&wide, 1}, nullptr)->outputs[0];
}

Value PlanTest::Input(const HostTensor& tensor) {
  return builder_.Input(inputs_.emplace_back(tensor).type());
}

Value PlanTest::Input(const Shape& shape, DType dtype, double deviation) {
  return Input(Random(shape, dtype, deviation));
}

Value PlanTest::Weight(const Shape& shape, DType dtype, double deviation) {
  const HostTensor tensor = Random(shape, dtype, deviation);
  const Digest blob = Digest::Of(tensor.bytes());
  weights_[blob] = tensor;
  return builder_.Weight(tensor.type(), blob, 0);
}

Value PlanTest::Linear(Value x, int64_t outputs) {
  const Value weight = Weight({outputs, x.size(-1)}, x.dtype());
  return MatMul(x, Transpose(weight, 0, 1), Weight({outputs}, x.dtype()));
}

Value PlanTest::LayerNorm(Value x) {
  const auto mean = [](Value v) { return Reduce(v, ir::Combiner::kSum, {-1}, true) / v.size(-1); };
  const Value wide = Cast(x, DType::kF32);
  const Value centred = wide - mean(wide);
  const Value gain = Cast(Weight({x.size(-1)}, x.dtype()), DType::kF32);
  return Cast(centred * Rsqrt(mean(centred * centred) + 1e-5) * gain, x.dtype());
}

void PlanTest::GenerateAll(int multiprocessors) {
  request_.tier = Tier::kTuned;
  request_.target.multiprocessors = multiprocessors;
  request_.generated = RivalsIn(Plan());
}

plan::Plan PlanTest::Plan() const {
  const absl::StatusOr<plan::Plan> plan = MakePlan(graph_, request_, this);
  EXPECT_TRUE(plan.ok()) << plan.status();
  return plan.value_or(plan::Plan());
}

std::vector<std::string> PlanTest::Steps() const {
  const plan::Plan plan = Plan();
  std::vector<std::string> summaries;
  for (const plan::Step& step : plan.steps()) summaries.push_back(step.summary());
  return summaries;
}

absl::Status PlanTest::Run() const {
  return emulator::Emulate(graph_, request_, inputs_, this).status();
}

std::vector<HostTensor> PlanTest::Outputs() const {
  const absl::StatusOr<ir::Evaluation> result = emulator::Emulate(graph_, request_, inputs_, this);
  EXPECT_TRUE(result.ok()) << result.status();
  return result.value_or(ir::Evaluation()).outputs;
}

}  // namespace kiln
