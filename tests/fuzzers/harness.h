#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <random>
#include <string>
#include <string_view>

#include "absl/status/status.h"

// What the libFuzzer targets share. Linking it also lowers the limits, so that a run stays short.

namespace kiln::fuzzing {

inline std::string_view AsInput(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// Aborts for INTERNAL, which blames Kiln and not the input. Gives what libFuzzer expects.
int Judge(const absl::Status& status);

// Planning is slow, so it is done for one input in four.
inline bool ShouldPlan(size_t size) { return size % 4 == 0; }

// libFuzzer's own mutation, which knows the dictionary and the values that the code compares with.
std::string MutateBytes(std::string bytes);

class Dice {
 public:
  explicit Dice(unsigned seed) : random_(seed) {}

  int Below(size_t count) { return static_cast<int>(random_() % count); }
  bool OneIn(size_t count) { return Below(count) == 0; }
  template <typename Range>
  auto& Pick(Range& items) {
    return *std::next(std::begin(items), Below(std::size(items)));
  }

  // Mostly small, and otherwise at or near a power of two.
  int64_t Integer();
  double Real();

 private:
  std::mt19937 random_;
};

// Each target defines it.
std::string Mutate(std::string input, Dice& dice);

}  // namespace kiln::fuzzing
