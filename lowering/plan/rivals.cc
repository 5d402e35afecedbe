#include "lowering/plan/rivals.h"

#include <map>

namespace kiln {
namespace {

bool HasRival(const plan::Step& step) { return !step.has_launch() && !step.rival().empty(); }

// The time of each rival's steps with the work that their choice may change: the small kernels that
// follow each, and a copy that comes just before it.
std::map<std::string, double> TimesWithNeighbours(const plan::Plan& plan,
                                                  std::span<const double> times) {
  std::map<std::string, double> totals;
  std::string key;
  for (int i = 0; i < plan.steps_size(); ++i) {
    const plan::Step& step = plan.steps(i);
    if (!step.rung().empty()) key = step.rival();
    if (step.only_moves() && i + 1 < plan.steps_size() && !plan.steps(i + 1).rival().empty())
      key = plan.steps(i + 1).rival();
    totals[key] += times[i];
  }
  return totals;
}

}  // namespace

std::set<std::string> RivalsIn(const plan::Plan& plan) {
  std::set<std::string> keys;
  for (const plan::Step& step : plan.steps()) {
    if (HasRival(step)) keys.insert(step.rival());
  }
  return keys;
}

std::vector<std::set<std::string>> PromisingRivals(const plan::Plan& libraries,
                                                   std::span<const double> library_times,
                                                   const plan::Plan& generated,
                                                   std::span<const double> generated_times) {
  std::map<std::string, double> own_gains;
  for (int i = 0; i < libraries.steps_size(); ++i) {
    if (HasRival(libraries.steps(i))) own_gains[libraries.steps(i).rival()] += library_times[i];
  }
  for (int i = 0; i < generated.steps_size(); ++i) {
    const auto gain = own_gains.find(generated.steps(i).rival());
    if (gain != own_gains.end()) gain->second -= generated_times[i];
  }
  std::map<std::string, double> before = TimesWithNeighbours(libraries, library_times);
  std::map<std::string, double> after = TimesWithNeighbours(generated, generated_times);

  std::vector<std::set<std::string>> sets(2);
  for (const auto& [key, own_gain] : own_gains) {
    if (before[key] > after[key]) sets[0].insert(key);
    if (own_gain > 0) sets[1].insert(key);
  }
  if (sets[0] == sets[1]) sets.pop_back();
  std::erase(sets, std::set<std::string>());
  return sets;
}

}  // namespace kiln
