#include "server/supervisor/quarantine.h"

#include <cerrno>
#include <fstream>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "core/file.h"
#include "core/status.h"
#include "server/store/files.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr char kFolder[] = "quarantine";
constexpr char kPayload[] = "kiln/quarantined";
constexpr size_t kLongestReason = 200;

std::string ReadReason(const fs::path& path) {
  std::string reason;
  std::getline(std::ifstream(path), reason);
  std::erase_if(reason, [](char c) { return c < ' ' || c > '~'; });
  return reason.empty() ? "brought the server down" : reason.substr(0, kLongestReason);
}

}  // namespace

Quarantine::Quarantine(const StateDir& state) : tenants_(state.tenants()) { Refresh(); }

absl::Status Quarantine::Add(const GraphId& graph, const std::string& reason) {
  // The name may come from the memory of a worker that went wild.
  if (!IsTenantName(graph.tenant())) return absl::DataLossError("its tenant's name is damaged");
  const fs::path path = PathOf(graph);
  KILN_RETURN_IF_ERROR(CreateFolders(path.parent_path()));
  // Written in place: the file counts even if a full disk leaves it empty.
  std::ofstream file(path);
  if (!file) return FileError("create", path, errno);
  file << reason << '\n';
  file.close();
  Refresh();
  return SyncToDisk(path.parent_path());
}

absl::StatusOr<bool> Quarantine::Lift(const GraphId& graph) {
  const fs::path path = PathOf(graph);
  std::error_code error;
  const bool removed = fs::remove(path, error);
  if (error) return FileError("remove", path, error.value());
  Refresh();
  if (removed) KILN_RETURN_IF_ERROR(SyncToDisk(path.parent_path()));
  return removed;
}

void Quarantine::Refresh() {
  const std::lock_guard refreshing(refreshing_);
  // Where a folder cannot be listed, its quarantines stand as they were.
  const absl::StatusOr<std::vector<std::string>> tenants = ListFolder(tenants_);
  if (!tenants.ok()) return;
  std::map<GraphId, std::string> found;
  for (const std::string& tenant : *tenants) {
    const absl::StatusOr<std::vector<std::string>> files = ListFolder(tenants_ / tenant / kFolder);
    if (!files.ok()) {
      for (const auto& known : graphs()) {
        if (known.first.tenant() == tenant) found.insert(known);
      }
      continue;
    }
    for (const std::string& file : *files) {
      const std::optional<Digest> digest = Digest::Parse("sha256:" + file);
      if (digest) found[{tenant, *digest}] = ReadReason(PathOf({tenant, *digest}));
    }
  }
  const std::lock_guard lock(mutex_);
  graphs_.swap(found);
  is_empty_ = graphs_.empty();
}

absl::Status Quarantine::Check(const GraphId& graph) const {
  if (is_empty_) return absl::OkStatus();
  const std::lock_guard lock(mutex_);
  const auto found = graphs_.find(graph);
  if (found == graphs_.end()) return absl::OkStatus();
  absl::Status refusal = absl::FailedPreconditionError(
      absl::StrCat("this graph is quarantined because it ", found->second,
                   "; to let it run again, use `kiln lift ", graph.digest().ToString(), "`"));
  refusal.SetPayload(kPayload, absl::Cord());
  return refusal;
}

std::map<GraphId, std::string> Quarantine::graphs() const {
  const std::lock_guard lock(mutex_);
  return graphs_;
}

fs::path Quarantine::PathOf(const GraphId& graph) const {
  return tenants_ / graph.tenant() / kFolder / graph.digest().Hex();
}

bool IsQuarantined(const absl::Status& status) { return status.GetPayload(kPayload).has_value(); }

}  // namespace kiln
