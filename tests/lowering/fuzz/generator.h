#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <random>
#include <vector>

#include "lowering/ir/builder.h"
#include "tests/lowering/fuzz/random_program.h"

namespace kiln::fuzz {

inline constexpr int kUnbounded = -1;
// Whole numbers up to this size sum exactly in float32, however many a tensor holds.
inline constexpr int kSmall = 8;

struct Tensor {
  ir::Value value;
  // Unless it is kUnbounded, every element is a whole number of at most this magnitude.
  int bound = kUnbounded;
};

// The random choices, sources and values so far of one program.
class Generator {
 public:
  explicit Generator(uint64_t seed);
  ~Generator();

  // Both ends are included.
  int64_t Between(int64_t low, int64_t high);
  bool OneIn(int count) { return Between(1, count) == 1; }
  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Between(0, std::ssize(choices) - 1)];
  }
  // 0 to `count` - 1, in a random order.
  std::vector<int64_t> Shuffled(int64_t count);
  DType AnyDType();
  // An odd, unit or vector-friendly size of at most `most`.
  int64_t AnySize(int64_t most);
  // A shape of at most `most` elements.
  Shape AnyShape(int64_t rank, int64_t most);
  int64_t max_elements() const { return max_elements_; }

  // A new input, weight or constant. Unbounded floats are sometimes NaN or infinite.
  Tensor Source(const Shape& shape, DType dtype, int bound);
  ir::Value Source(const Shape& shape, DType dtype, const std::vector<double>& numbers);
  // Something to combine with `x`: an earlier value, or a source that broadcasts to its dims.
  Tensor Partner(ir::Value x, DType dtype);
  // `x`, folded into whole numbers within `bound` unless it already is.
  static Tensor Bounded(const Tensor& x, int bound);

  ir::Builder& builder() { return builder_; }
  // Usually the latest value, so that programs are deep.
  Tensor Recent();
  void Keep(const Tensor& tensor) { pool_.push_back(tensor); }
  // Adds an output that rounds differently on each device, and so must feed nothing else.
  void KeepInexact(ir::Value value) { inexact_.push_back(value); }
  // For the end of a block, whose values cannot be outputs.
  void Forget() {
    pool_.clear();
    inexact_.clear();
  }
  // The outputs are the values that nothing reads, and up to two others.
  RandomProgram Finish();

 private:
  class Blobs;

  std::mt19937_64 random_;
  int64_t max_elements_;
  ir::Builder builder_;
  std::vector<HostTensor> inputs_;
  std::shared_ptr<Blobs> blobs_;
  std::vector<Tensor> pool_;
  std::vector<ir::Value> inexact_;
};

}  // namespace kiln::fuzz
