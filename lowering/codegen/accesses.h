#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "lowering/codegen/kernel.h"

namespace kiln::codegen {

// The memory accesses of a group at a symbolic position, from which templates choose schedules.
class AccessSurvey {
 public:
  struct Access {
    fusion::Index address;
    int element_bytes = 0;
    int64_t bytes = 0;  // An estimate of the distinct bytes that the whole kernel moves.
    bool is_store = false;
  };

  // The kernel visits `points` positions.
  AccessSurvey(const Context& context, const fusion::Group& group, int64_t points)
      : context_(context),
        group_(group),
        points_(points),
        expander_(context.graph, context.placement) {}

  fusion::Expander& expander() { return expander_; }
  fusion::Index NewVariable(int64_t size);
  // Takes the loads under `roots`, and the stores among `results`.
  void Record(std::span<const fusion::ExprId> roots, std::span<const fusion::Element> results);

  // Largest first, without those that are too small to matter.
  const std::vector<Access>& major() const { return major_; }
  // How far the address moves when `variable` goes from 0 to `distance`.
  int64_t Step(const Access& access, fusion::Index variable, int64_t distance = 1);
  // Whether part of the address is data that changes with `variable`. Step() takes it to stand
  // still.
  bool IsLookedUpBy(const Access& access, fusion::Index variable);
  // The widest vector along `variable`, a power of two that divides `size`, for which a warp's
  // accesses stay side by side.
  int VectorWidth(fusion::Index variable, int64_t size);
  // How many copies of the expressions a thread can take before the source gets slow to compile.
  int LaneBudget();

 private:
  const Context& context_;
  const fusion::Group& group_;
  int64_t points_;
  fusion::Expander expander_;
  std::vector<Access> major_;
};

// The least power of two that is at least `value`, within [1, limit].
int PowerOfTwoAbove(int64_t value, int limit);

}  // namespace kiln::codegen
