#pragma once

#include <gmock/gmock.h>

#include <map>
#include <random>
#include <string>
#include <vector>

#include "lowering/ir/primitives.h"
#include "lowering/plan/planner.h"

namespace kiln {

// Builds one graph over random data, then plans it or runs it on the emulator.
class PlanTest : public testing::Test, private BlobReader {
 protected:
  // Floats are normal, with this deviation; other dtypes are those floats cast.
  ir::Value Input(const Shape& shape, DType dtype = DType::kF32, double deviation = 1);
  ir::Value Input(const HostTensor& tensor);
  ir::Value Weight(const Shape& shape, DType dtype = DType::kF32, double deviation = 0.25);
  // An input with no data, for a graph that is only planned.
  ir::Value Placeholder(const Shape& shape, DType dtype = DType::kF32) {
    return builder_.Input({dtype, shape});
  }
  // x times the transpose of a weight, plus a bias, as PyTorch's Linear.
  ir::Value Linear(ir::Value x, int64_t outputs);
  ir::Value LayerNorm(ir::Value x);

  void Finish(const std::vector<ir::Value>& outputs) { graph_ = builder_.Finish(outputs); }
  // Asks for Kiln's own products in place of the libraries', as the tuner does.
  void GenerateAll(int multiprocessors = 132);
  plan::Plan Plan() const;
  // The summary of each step.
  std::vector<std::string> Steps() const;
  // OK if the plan gives the evaluator's results.
  absl::Status Run() const;
  // Those results, as the plan gives them.
  std::vector<HostTensor> Outputs() const;

  ir::Builder builder_;
  ir::Graph graph_;
  PlanRequest request_;

 private:
  absl::StatusOr<SharedBytes> Read(const Digest& blob) const override {
    return weights_.at(blob).storage();
  }
  HostTensor Random(const Shape& shape, DType dtype, double deviation);

  std::mt19937 random_;
  std::vector<HostTensor> inputs_;
  std::map<Digest, HostTensor> weights_;
};

}  // namespace kiln
