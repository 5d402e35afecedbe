#include "client/cli/text_reports.h"

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/json_reports.h"
#include "client/cli/terminal.h"
#include "client/tensors/format.h"
#include "core/units.h"

namespace kiln::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

std::string TypeText(const v1::TensorSpec& spec) {
  if (spec.dtype() == v1::DTYPE_UNSPECIFIED) return "None";
  const std::string dtype = ShortName(v1::DType_Name(spec.dtype()));
  if (spec.is_number()) return dtype + " number";
  const auto append_axis = [](std::string* text, const v1::Axis& axis) {
    if (axis.size() < 0) {
      *text += "?";
    } else {
      *text += axis.expression().empty() ? absl::StrCat(axis.size()) : axis.expression();
    }
  };
  return absl::StrCat(dtype, "[", absl::StrJoin(spec.axes(), ", ", append_axis), "]");
}

std::string RangeText(const v1::Axis& axis) {
  const std::string range = axis.has_max() ? absl::StrCat(axis.min(), " to ", axis.max())
                                           : absl::StrCat(axis.min(), " or more");
  return absl::StrCat(range, "; ", axis.size(), " in the example");
}

void AddSpecs(const char* heading, const google::protobuf::RepeatedPtrField<v1::TensorSpec>& specs,
              Rows& rows) {
  for (int i = 0; i < specs.size(); ++i) {
    rows.push_back({i == 0 ? heading : "", specs[i].name(), TypeText(specs[i])});
  }
}

void AddDynamicSizes(const v1::GraphInfo& graph, Rows& rows) {
  std::set<std::string> seen;
  for (const v1::TensorSpec& input : graph.inputs()) {
    for (const v1::Axis& axis : input.axes()) {
      if (axis.expression().empty() || !seen.insert(axis.expression()).second) continue;
      rows.push_back({seen.size() == 1 ? "sizes" : "", axis.expression(), RangeText(axis)});
    }
  }
}

std::string FlopsText(int64_t flops) {
  if (flops == 0) return "";
  return flops < 1'000'000'000 ? absl::StrFormat("%.3g MFLOP", static_cast<double>(flops) / 1e6)
                               : absl::StrFormat("%.1f GFLOP", static_cast<double>(flops) / 1e9);
}

// The rate of whichever of arithmetic and memory is likelier to limit the step.
std::string RateText(const v1::Step& step) {
  constexpr int64_t kFlopsPerByteWhenComputeBound = 32;
  if (step.time_us() <= 0 || step.bytes() == 0) return "";
  if (step.flops() / step.bytes() >= kFlopsPerByteWhenComputeBound) {
    return absl::StrFormat("%.1f TFLOP/s",
                           static_cast<double>(step.flops()) / step.time_us() / 1e6);
  }
  return absl::StrFormat("%.0f GB/s", static_cast<double>(step.bytes()) / step.time_us() / 1e3);
}

std::string FloorText(const v1::Step& step) {
  if (!step.has_floor_us() || step.time_us() <= 0) return "";
  return absl::StrFormat("%.0f%% of peak", 100 * step.floor_us() / step.time_us());
}

std::string WorkText(const v1::Step& step) {
  constexpr int kMostModules = 3;
  std::string text = step.summary();
  if (!step.rung().empty()) absl::StrAppend(&text, " by ", step.rung());
  if (step.modules().empty()) return text;
  const auto first = step.modules().begin();
  return absl::StrCat(
      text, "  <", absl::StrJoin(first, first + std::min(step.modules_size(), kMostModules), ", "),
      step.modules_size() > kMostModules ? ", ...>" : ">");
}

std::string StepsText(const v1::ExplainResponse& plan) {
  Rows rows;
  const auto add_note = [&](const std::string& note) {
    rows.push_back({"", "", "", "", "", "", "", note});
  };
  for (int i = 0; i < plan.steps_size(); ++i) {
    const v1::Step& step = plan.steps(i);
    if (i > 0 && step.stage() != plan.steps(i - 1).stage()) add_note("-- the host waits here --");
    rows.push_back({absl::StrCat(i), step.kind(),
                    step.has_time_us() ? FormatDuration(step.time_us()) : "",
                    step.bytes() > 0 ? FormatBytes(step.bytes()) : "", FlopsText(step.flops()),
                    RateText(step), FloorText(step), WorkText(step)});
    for (const std::string& reason : step.passed_over()) add_note("  passed over " + reason);
  }
  return FormatTable(rows, "rlrrrrrl");
}

// Each distinct kernel once, in order of first use.
std::string SourcesText(const v1::ExplainResponse& plan) {
  std::map<std::string, std::vector<int>> users;
  for (int i = 0; i < plan.steps_size(); ++i) users[plan.steps(i).source()].push_back(i);
  std::string text;
  for (int i = 0; i < plan.steps_size(); ++i) {
    const std::string& source = plan.steps(i).source();
    if (source.empty() || users[source].front() != i) continue;
    absl::StrAppend(&text, "\n\n// Step ", absl::StrJoin(users[source], ", "), "\n", source);
  }
  return text;
}

std::string MemoryTable(const v1::GetStatusResponse& status) {
  constexpr int kMostRows = 20;
  Rows rows = {{"weights", "working", "plans", "graph"}};
  for (int i = 0; i < std::min(status.graphs_size(), kMostRows); ++i) {
    const v1::GraphMemory& graph = status.graphs(i);
    rows.push_back({FormatBytes(graph.weight_bytes()), FormatBytes(graph.working_bytes()),
                    absl::StrCat(graph.plans()),
                    graph.names().empty() ? graph.digest() : absl::StrJoin(graph.names(), ", ")});
  }
  if (status.graphs_size() > kMostRows) {
    rows.push_back(
        {"", "", "", absl::StrCat("and ", status.graphs_size() - kMostRows, " smaller ones")});
  }
  return FormatTable(rows, "rrrl");
}

}  // namespace

std::string OutputsText(const Client::Result& result, std::span<const std::string> files) {
  std::vector<std::string> lines;
  for (size_t position = 0; position < result.outputs.size(); ++position) {
    const auto& [name, tensor] = result.outputs[position];
    std::string line = absl::StrCat(AsCell(name), ": ", tensor ? ToString(tensor->type()) : "None");
    if (tensor) line += files.empty() ? "\n" + FormatTensor(*tensor) : " in " + files[position];
    lines.push_back(std::move(line));
  }
  return absl::StrJoin(lines, "\n");
}

std::string RunSummary(const std::string& device, v1::Cache cache, const v1::Timings& timings) {
  std::string text =
      absl::StrCat("device: ", device, ", cache: ", ShortName(v1::Cache_Name(cache)));
  if (cache != v1::CACHE_MEMORY) {
    absl::StrAppend(&text, cache == v1::CACHE_MISS ? ", compiled in " : ", loaded in ",
                    FormatDuration(timings.compile_us()));
  }
  return absl::StrCat(text, ", ran in ", FormatDuration(timings.run_us()));
}

std::string GraphText(const v1::GraphInfo& graph, const v1::Batching& batching) {
  Rows facts = {
      {"digest   ", graph.digest()},
      {"format", absl::StrCat(graph.format(), ", from ", graph.producer())},
      {"weights", absl::StrCat(graph.weight_count(), ", ", FormatBytes(graph.weight_bytes()))},
      {"batches", batching.batches() ? "yes" : "no: " + batching.reason()}};
  for (int i = 0; i < batching.axes_size(); ++i) {
    const v1::Batching::Axis& axis = batching.axes(i);
    facts.push_back(
        {i == 0 ? "plans" : "",
         absl::StrCat(axis.symbol(), " (axis ", axis.axis(), " of ", axis.input(), "): ",
                      axis.shares_plans()
                          ? "nearby sizes share a plan"
                          : "each size has its own plan and batches, because " + axis.reason())});
  }
  Rows tensors;
  AddSpecs("inputs   ", graph.inputs(), tensors);
  AddDynamicSizes(graph, tensors);
  AddSpecs("outputs  ", graph.outputs(), tensors);
  Rows operators;
  for (const v1::OperatorUse& use : graph.operators()) {
    operators.push_back(
        {operators.empty() ? "operators" : "", absl::StrCat(use.count()), use.name()});
  }
  return absl::StrCat(FormatTable(facts, "ll"), "\n", FormatTable(tensors, "lll"), "\n",
                      FormatTable(operators, "lrl"));
}

std::string PlanText(const v1::ExplainResponse& plan) {
  std::string text = absl::StrCat("device: ", plan.device(), ", steps: ", plan.steps_size(),
                                  ", host_syncs: ", plan.host_syncs(),
                                  ", arena: ", FormatBytes(plan.arena_bytes()),
                                  ", weights: ", FormatBytes(plan.weight_bytes()));
  double total_us = 0;
  for (const v1::Step& step : plan.steps()) total_us += step.time_us();
  if (total_us > 0) absl::StrAppend(&text, ", sum of steps: ", FormatDuration(total_us));
  return absl::StrCat(text, "\n", StepsText(plan), SourcesText(plan));
}

std::string StatusText(const v1::GetStatusResponse& status, const std::string& address) {
  std::vector<std::vector<std::string>> rows = {
      {"server", absl::StrFormat("kilnd %s at %s, ready, up for %.0f s", status.version(), address,
                                 status.uptime_s())},
      {"device", absl::StrCat(status.device(), " (", status.device_description(), ")")},
      {"memory", absl::StrCat(FormatBytes(status.memory_used_bytes()), " of ",
                              FormatBytes(status.memory_limit_bytes()))},
      {"graphs", absl::StrCat(status.graphs_in_memory(), " in memory")},
      {"plans", absl::StrCat(status.plans_in_memory(), " in memory; ", status.plans_compiled(),
                             " compiled, ", status.plans_tuned(), " of them tuned; ",
                             status.plans_read_from_disk(), " read from disk; ",
                             status.plans_in_progress(), " in progress")},
      {"kernels", absl::StrCat(status.kernels_compiled(), " compiled")},
      {"tenant", status.tenant()}};
  if (status.handles() > 0) {
    rows.push_back(
        {"handles", absl::StrCat(status.handles(), ", ", FormatBytes(status.handle_bytes()))});
  }
  if (status.restarts() > 0) rows.push_back({"restarts", absl::StrCat(status.restarts())});
  for (const v1::QuarantinedGraph& graph : status.quarantined()) {
    rows.push_back({"quarantined", absl::StrCat(graph.digest(), ": it ", graph.reason())});
  }
  return FormatTable(rows, "ll") + (status.graphs().empty() ? "" : "\n\n" + MemoryTable(status));
}

}  // namespace kiln::cli
