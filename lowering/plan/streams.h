#pragma once

#include <array>
#include <span>
#include <vector>

#include "kiln/plan/plan.pb.h"

// Independent branches of a plan can run side by side, each on a stream; see Step::follows.

namespace kiln {

inline constexpr int kMaxStreams = 4;

// A step for each stream, or -1.
struct StreamMarks : std::array<int, kMaxStreams> {
  StreamMarks() { fill(-1); }
  bool Covers(const StreamMarks& other) const;
  void Add(const StreamMarks& other);
};

// For each step, the latest steps that have ended whenever it starts.
std::vector<StreamMarks> EndedBefore(const plan::Plan& plan);

struct StepCost {
  double time_us = 0;
  double floor_us = 0;  // What it would take at the GPU's peak rates.
};

// Whether some step need not wait for the one before it. Never in a plan with an If or a While.
bool HasIndependentSteps(const plan::Plan& plan);

// Spreads the steps of such a plan over streams, and lays out the arena anew. False, with no
// change, if that promises little.
bool AssignStreams(plan::Plan& plan, std::span<const StepCost> costs);

}  // namespace kiln
