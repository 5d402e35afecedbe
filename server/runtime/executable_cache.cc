#include "server/runtime/executable_cache.h"

#include <cstring>
#include <mutex>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/status.h"
#include "core/stopwatch.h"
#include "core/units.h"
#include "lowering/ir/budget.h"
#include "server/log.h"
#include "server/runtime/build_id.h"

namespace kiln {
namespace {

// Each waiting task holds a request's inputs.
constexpr size_t kWaitingToTune = 4;

// A disk entry is this, then the serialized executable.
struct EntryHeader {
  int32_t asks = 0;
  ir::LoopStart repeats;
};

std::string Describe(const Stage& stage) {
  const auto append_type = [](std::string* text, const TensorType& type) {
    *text += ToString(type);
  };
  return absl::StrCat(stage.graph->digest.Hex().substr(0, 12), "(",
                      absl::StrJoin(stage.input_types, ", ", append_type), ")",
                      stage.answers.empty() ? "" : absl::StrCat(" stage ", stage.answers.size()));
}

}  // namespace

struct ExecutableCache::Slot {
  CompiledStage Current() {
    const std::lock_guard lock(mutex);
    return current;
  }
  void Replace(CompiledStage compiled) {
    compiled.source = CacheSource::kMemory;
    const std::lock_guard lock(mutex);
    std::swap(current, compiled);
  }

  // Dropping one that a request is using would free nothing.
  bool IsIdle() {
    const std::lock_guard lock(mutex);
    return current.executable.use_count() == 1;
  }

  std::shared_ptr<const std::atomic<bool>> named;  // Its graph's.
  std::mutex mutex;
  CompiledStage current;
  std::mutex tuning;  // Held throughout, so that it happens once.
  std::atomic<int64_t> runs = 0;
};

ExecutableCache::ExecutableCache(Device& device, ArtifactCache& disk, const Limits& limits,
                                 Sentry* sentry)
    : device_(device),
      disk_(disk),
      limits_(limits),
      sentry_(sentry),
      slots_(limits.executables),
      tuner_(kWaitingToTune) {}

absl::StatusOr<CompiledStage> ExecutableCache::Get(const Stage& stage, const StageInputs& inputs,
                                                   bool tune) {
  const bool tunable = IsTunable(stage);
  CacheSource source = CacheSource::kMemory;
  const auto make_slot = [&]() -> absl::StatusOr<std::shared_ptr<Slot>> {
    std::optional<CompiledStage> compiled = tunable ? Read(stage, /*tuned=*/true) : std::nullopt;
    if (!compiled) {
      KILN_ASSIGN_OR_RETURN(compiled, ReadOrCompile(stage, inputs, tunable && tune));
    }
    source = compiled->source;
    auto slot = std::make_shared<Slot>();
    slot->named = stage.graph->named;
    slot->Replace(*std::move(compiled));
    return slot;
  };
  KILN_ASSIGN_OR_RETURN(const auto slot, slots_.GetOrMake(stage.Key(), make_slot));

  CompiledStage compiled = slot->Current();
  compiled.source = source;
  if (!tunable || compiled.tuned) return compiled;
  if (tune) return Tune(*slot, stage, inputs);
  TuneIfHot(slot, stage, inputs);
  return compiled;
}

std::optional<CompiledStage> ExecutableCache::Find(const Stage& stage, const StageInputs& inputs,
                                                   bool tune) {
  const std::shared_ptr<Slot> slot = slots_.Find(stage.Key());
  if (!slot) return std::nullopt;
  CompiledStage compiled = slot->Current();
  if (compiled.tuned || !IsTunable(stage)) return compiled;
  if (tune) return std::nullopt;
  TuneIfHot(slot, stage, inputs);
  return compiled;
}

bool ExecutableCache::IsTunable(const Stage& stage) const {
  return device_.has_tiers() && !stage.options.deterministic;
}

absl::StatusOr<CompiledStage> ExecutableCache::ReadOrCompile(const Stage& stage,
                                                             const StageInputs& inputs, bool tune) {
  const std::optional<FileLock> claim = disk_.Claim(CacheLayer::kPlan, DiskKey(stage, tune));
  if (std::optional<CompiledStage> stored = Read(stage, tune)) return *std::move(stored);
  return Compile(stage, inputs, tune);
}

std::optional<CompiledStage> ExecutableCache::Read(const Stage& stage, bool tuned) {
  const std::optional<std::string> entry = disk_.Get(CacheLayer::kPlan, DiskKey(stage, tuned));
  if (!entry || entry->size() < sizeof(EntryHeader)) return std::nullopt;
  EntryHeader header;
  std::memcpy(&header, entry->data(), sizeof header);
  auto executable = MakingRoom([&] {
    return device_.Load(std::string_view(*entry).substr(sizeof header), stage.graph->weights);
  });
  if (!executable.ok()) {
    LogWarning(absl::StrCat("cannot use the cached plan for ", Describe(stage), ": ",
                            executable.status().message()));
    return std::nullopt;
  }
  ++read_from_disk_;
  return CompiledStage{*std::move(executable), header.asks != 0, tuned, CacheSource::kDisk,
                       header.repeats};
}

absl::StatusOr<CompiledStage> ExecutableCache::Compile(const Stage& stage,
                                                       const StageInputs& inputs, bool tuned) {
  const Stopwatch stopwatch;
  const ir::CompileBudget budget;  // One for lowering and planning together.
  KILN_ASSIGN_OR_RETURN(const ir::Graph graph, stage.Lower());
  const Tier tier = tuned ? Tier::kTuned : stage.FirstTier();
  const auto compile = [&] {
    return device_.Compile(graph, stage.options, tier, stage.graph->weights, inputs);
  };
  KILN_ASSIGN_OR_RETURN(std::unique_ptr<Executable> executable, MakingRoom(compile));
  const EntryHeader header{graph.asks ? 1 : 0, graph.repeats};
  disk_.Put(
      CacheLayer::kPlan, DiskKey(stage, tuned),
      std::string(reinterpret_cast<const char*>(&header), sizeof header) + executable->Serialize());
  ++compiled_;
  if (tuned) ++tuned_;
  LogInfo(absl::StrCat(tuned ? "tuned " : "compiled ", Describe(stage), " in ",
                       FormatDuration(stopwatch.elapsed_us())));
  return CompiledStage{std::move(executable), graph.asks, tuned, CacheSource::kMiss, graph.repeats};
}

absl::StatusOr<CompiledStage> ExecutableCache::Tune(Slot& slot, const Stage& stage,
                                                    const StageInputs& inputs) {
  const std::lock_guard lock(slot.tuning);
  if (CompiledStage current = slot.Current(); current.tuned) return current;
  KILN_ASSIGN_OR_RETURN(CompiledStage tuned, ReadOrCompile(stage, inputs, /*tune=*/true));
  slot.Replace(tuned);
  return tuned;
}

absl::Status ExecutableCache::TuneInBackground(Slot& slot, const Stage& stage,
                                               const StageInputs& inputs) {
  KILN_ASSIGN_OR_RETURN(const Sentry::Watch watch,
                        WatchCompiling(sentry_, {stage.graph->tenant, stage.graph->digest}));
  absl::Status status = Tune(slot, stage, inputs).status();
  watch.CheckDevice(status);
  return status;
}

void ExecutableCache::TuneIfHot(const std::shared_ptr<Slot>& slot, const Stage& stage,
                                const StageInputs& inputs) {
  if (++slot->runs != limits_.runs_before_tuning) return;
  const auto added = tuner_.TryAdd(
      [this, slot, stage, tensors = std::vector(inputs.tensors.begin(), inputs.tensors.end()),
       carried = std::vector(inputs.carried.begin(), inputs.carried.end()),
       more_rows = MoreRows(inputs.more_rows.begin(), inputs.more_rows.end())] {
        const absl::Status status = TuneInBackground(*slot, stage, {tensors, carried, more_rows});
        if (status.ok()) return;
        LogWarning(absl::StrCat("cannot tune ", Describe(stage), ": ", status.message()));
        if (absl::IsInvalidArgument(status)) slot->runs = 0;  // Another request may do better.
      });
  if (!added) slot->runs = 0;
}

Digest ExecutableCache::DiskKey(const Stage& stage, bool tuned) const {
  const std::string device = device_.cache_key();
  return Digest::Of(
      absl::StrCat(BuildId(), tuned ? "T" : "F", device.size(), ":", device, stage.Key()));
}

bool ExecutableCache::FreeDeviceMemory() {
  if (device_.stats().memory_used_bytes == 0) return false;
  std::vector<const Slot*> named;
  std::vector<const Slot*> unnamed;
  for (const std::shared_ptr<Slot>& slot : slots_.Values()) {
    if (slot->IsIdle()) (*slot->named ? named : unnamed).push_back(slot.get());
  }
  const std::vector<const Slot*>& idle = unnamed.empty() ? named : unnamed;
  const std::set<const Slot*> older_half(idle.begin() + std::ssize(idle) / 2, idle.end());
  slots_.DropIf([&](const std::string&, const Slot& slot) { return older_half.contains(&slot); });
  return !older_half.empty();
}

void ExecutableCache::Forget(const std::string& graph_key) {
  slots_.DropIf([&](const std::string& key, const Slot&) { return key.starts_with(graph_key); });
}

ExecutableCache::Counts ExecutableCache::counts() const {
  return {static_cast<int64_t>(slots_.size()), compiled_, tuned_, read_from_disk_};
}

}  // namespace kiln
