#include "lowering/codegen/accesses.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace kiln::codegen {

using fusion::Index;

int PowerOfTwoAbove(int64_t value, int limit) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(value, 1, limit)));
}

Index AccessSurvey::NewVariable(int64_t size) {
  fusion::ExprPool& exprs = expander_.exprs();
  return exprs.ToIndex(exprs.Provided(DType::kI64, fusion::Readiness::kAtOnce), {0, size - 1});
}

void AccessSurvey::Record(std::span<const fusion::ExprId> roots,
                          std::span<const fusion::Element> results) {
  const auto add = [&](ir::NodeId id, Index address, bool is_store) {
    const ir::Node& node = context_.graph[id];
    const int bytes = ByteSize(node.dtype);
    major_.push_back({address, bytes, std::min(node.element_count(), points_) * bytes, is_store});
  };
  for (const fusion::ExprId load : expander_.exprs().LoadsOf(roots)) {
    add(expander_.exprs()[load].node, expander_.exprs()[load].index, false);
  }
  for (const fusion::Element& result : results) {
    if (std::ranges::count(group_.writes, result.node) != 0) add(result.node, result.flat, true);
  }
  if (major_.empty()) return;
  std::ranges::stable_sort(major_, std::greater(), &Access::bytes);
  const int64_t largest = major_[0].bytes;
  std::erase_if(major_, [&](const Access& access) { return 4 * access.bytes < largest; });
}

int64_t AccessSurvey::Step(const Access& access, Index variable, int64_t distance) {
  if (variable.IsConstant()) return 0;
  const fusion::IndexPool& indices = expander_.indices();
  const int32_t tag = indices.atom(indices.terms(variable)[0].atom).variable;
  const auto at = [&](int64_t value) {
    return indices.Evaluate(access.address,
                            [&](int32_t other) { return other == tag ? value : 0; });
  };
  return at(distance) - at(0);
}

bool AccessSurvey::IsLookedUpBy(const Access& access, Index variable) {
  std::vector<fusion::ExprId> data;
  for (const fusion::Term& term : expander_.indices().terms(access.address)) {
    const int32_t source = expander_.indices().atom(term.atom).variable;
    if (source >= 0) data.push_back(source);
  }
  return std::ranges::any_of(expander_.exprs().LoadsOf(data), [&](fusion::ExprId load) {
    return Step({expander_.exprs()[load].index}, variable) != 0;
  });
}

int AccessSurvey::VectorWidth(Index variable, int64_t size) {
  if (variable.IsConstant()) return 1;
  int64_t widest = 8;
  for (const Access& access : major_) {
    // What all lanes share is loaded once, however wide it is.
    if (Step(access, variable) != 0) widest = std::min<int64_t>(widest, 16 / access.element_bytes);
  }
  int64_t width = std::gcd(widest, size);
  if (!major_.empty() && Step(major_[0], variable) == 1) {
    // Rows that start at odd places would be loaded one element at a time, far apart.
    const fusion::IndexPool& indices = expander_.indices();
    const int32_t own = indices.terms(variable)[0].atom;
    for (const fusion::Term& term : indices.terms(major_[0].address)) {
      if (term.atom != own) width = std::gcd(width, term.factor);
    }
  }
  // Fewer variants of a generic kernel mean fewer compilations for new shapes.
  return static_cast<int>(context_.generic() && width != widest ? 1 : width);
}

int AccessSurvey::LaneBudget() {
  constexpr int kMaxStatements = 1600;
  return static_cast<int>(
      std::bit_floor<unsigned>(std::max(1, kMaxStatements / expander_.exprs().size())));
}

}  // namespace kiln::codegen
