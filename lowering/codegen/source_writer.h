#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "lowering/codegen/kernel.h"

namespace kiln::codegen {

// The text of one kernel: its lines, scopes, names and parameters. Names depend only on the order
// of writing, so the same work in another layer gives the same source.
class SourceWriter {
 public:
  // If `generic`, numbers become launch arguments.
  SourceWriter(const Operands& operands, bool generic) : operands_(operands), generic_(generic) {}

  bool generic() const { return generic_; }

  template <typename... Pieces>
  void Line(const Pieces&... pieces) {
    body_.append(2 * scope_starts_.size() + 2, ' ');
    absl::StrAppend(&body_, pieces..., "\n");
  }
  template <typename... Pieces>
  void Open(const Pieces&... pieces) {
    Line(pieces..., " {");
    scope_starts_.push_back(remembered_keys_.size());
  }
  void Close(const char* suffix = "");

  // Writes `const TYPE NAME = CODE;` and returns the new name.
  std::string Declare(const std::string& type, const std::string& code);
  std::string NewName(const char* prefix) { return absl::StrCat(prefix, next_name_++); }

  // Names that hold until the current scope closes.
  using Key = std::array<int64_t, 4>;
  const std::string* Recall(const Key& key) const;
  std::string Remember(const Key& key, std::string name);

  // An int if it is small and otherwise an int64_t.
  std::string Number(int64_t value);
  // A uint64_t launch argument, even in a kernel that is not generic.
  std::string Word(uint64_t bits);
  // A TensorMap launch argument, for the read of `node`.
  std::string Map(plan::TensorMap map, ir::NodeId node);
  std::string Input(ir::NodeId node, int part = 0) const;
  std::string InputAt(size_t position) const;
  // Empty if the step does not write it.
  std::string Output(ir::NodeId node, int part = 0) const;
  void Include(const char* header) { kernel_.headers.insert(header); }
  // Otherwise the compiler repeats work to save registers, so that more blocks could run at once.
  void RunAlone() { runs_alone_ = true; }

  // `min_blocks` of the kernel must fit on a multiprocessor at once, which bounds its registers.
  Kernel Finish(const char* stem, int64_t blocks, int threads, int shared_bytes = 0,
                int min_blocks = 1) &&;

 private:
  const Operands& operands_;
  bool generic_;
  bool runs_alone_ = false;
  Kernel kernel_;
  std::string body_;
  int next_name_ = 0;
  absl::flat_hash_map<Key, std::string> remembered_;
  std::vector<Key> remembered_keys_;
  std::vector<size_t> scope_starts_;
};

// The C++ types of an element in memory and in a register.
std::string StorageType(DType dtype);
inline std::string RegisterType(DType dtype) { return StorageType(ComputeType(dtype)); }

// Whether the sum of two numbers of this magnitude fits an int.
constexpr bool IsSmall(int64_t magnitude) { return magnitude < (int64_t{1} << 30); }
constexpr const char* IndexType(int64_t magnitude) {
  return IsSmall(magnitude) ? "int" : "int64_t";
}

}  // namespace kiln::codegen
