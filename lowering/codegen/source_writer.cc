#include "lowering/codegen/source_writer.h"

#include <cstdlib>

#include "core/digest.h"
#include "lowering/ir/error.h"

namespace kiln::codegen {
namespace {

// With the pointers, this stays inside the 4 KiB of parameters that every GPU takes.
constexpr size_t kMaxNumberWords = 320;

std::string Pointer(const BufferRef& buffer, const char* prefix, size_t position) {
  return absl::StrCat(buffer.shares == 0 ? "args." : "", prefix, position);
}

std::string Find(const std::vector<BufferRef>& buffers, const char* prefix, ir::NodeId node,
                 int part) {
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (buffers[i].node == node && buffers[i].part == part) return Pointer(buffers[i], prefix, i);
  }
  return "";
}

// Adds the buffers' fields, and the lines that give a table's buffer the name that Pointer() uses.
void DeclareBuffers(const std::vector<BufferRef>& buffers, const char* qualifier,
                    const char* prefix, std::string& fields, std::string& lines) {
  for (size_t i = 0; i < buffers.size(); ++i) {
    const BufferRef& buffer = buffers[i];
    const std::string type = qualifier + StorageType(buffer.type.dtype);
    const std::string name = absl::StrCat(prefix, i);
    absl::StrAppend(&fields, "  ", type, buffer.shares == 0 ? "* " : "* const* ", name, ";\n");
    if (buffer.shares == 1) {
      absl::StrAppend(&lines, "  ", type, "* const ", name, " = *args.", name, ";\n");
    } else if (buffer.shares > 1) {
      absl::StrAppend(&lines, "  const SharesPointer<", type, ", ",
                      ElementCount(buffer.type.shape) / buffer.shares, "> ", name, "{args.", name,
                      "};\n");
    }
  }
}

}  // namespace

std::string StorageType(DType dtype) { return std::string(Info(dtype).storage_type); }

void SourceWriter::Close(const char* suffix) {
  for (; remembered_keys_.size() > scope_starts_.back(); remembered_keys_.pop_back()) {
    remembered_.erase(remembered_keys_.back());
  }
  scope_starts_.pop_back();
  Line("}", suffix);
}

std::string SourceWriter::Declare(const std::string& type, const std::string& code) {
  std::string name = NewName("v");
  Line("const ", type, " ", name, " = ", code, ";");
  return name;
}

const std::string* SourceWriter::Recall(const Key& key) const {
  const auto found = remembered_.find(key);
  return found == remembered_.end() ? nullptr : &found->second;
}

std::string SourceWriter::Remember(const Key& key, std::string name) {
  remembered_keys_.push_back(key);
  return remembered_[key] = std::move(name);
}

std::string SourceWriter::Number(int64_t value) {
  const bool small = IsSmall(std::abs(value));
  if (generic_ && kernel_.words.size() < kMaxNumberWords) {
    return absl::StrCat(small ? "int(" : "int64_t(", Word(value), ")");
  }
  return absl::StrCat(value, small ? "" : "L");
}

std::string SourceWriter::Word(uint64_t bits) {
  kernel_.words.push_back(bits);
  return absl::StrCat("args.word[", kernel_.words.size() - 1, "]");
}

std::string SourceWriter::Map(plan::TensorMap map, ir::NodeId node) {
  const auto read = std::ranges::find(operands_.reads, node, &BufferRef::node);
  map.set_read(static_cast<int>(read - operands_.reads.begin()));
  kernel_.maps.push_back(std::move(map));
  return absl::StrCat("args.map[", kernel_.maps.size() - 1, "]");
}

std::string SourceWriter::Input(ir::NodeId node, int part) const {
  std::string name = Find(operands_.reads, "in", node, part);
  if (name.empty())
    throw ir::Error(absl::StatusCode::kInternal, "a kernel reads an unlisted buffer");
  return name;
}

std::string SourceWriter::InputAt(size_t position) const {
  return Pointer(operands_.reads.at(position), "in", position);
}

std::string SourceWriter::Output(ir::NodeId node, int part) const {
  return Find(operands_.writes, "out", node, part);
}

Kernel SourceWriter::Finish(const char* stem, int64_t blocks, int threads, int shared_bytes,
                            int min_blocks) && {
  if (blocks > INT32_MAX) {
    throw ir::Error(absl::StatusCode::kResourceExhausted,
                    "a step has more elements than any GPU's memory holds; send smaller inputs");
  }
  std::string fields = "  Status* status;\n";
  std::string pointers;
  DeclareBuffers(operands_.reads, "const ", "in", fields, pointers);
  DeclareBuffers(operands_.writes, "", "out", fields, pointers);
  body_.insert(0, pointers);
  if (!kernel_.words.empty())
    absl::StrAppend(&fields, "  uint64_t word[", kernel_.words.size(), "];\n");
  // The hardware reads a map where it lies, so the parameter must not be copied.
  const char* qualifier = kernel_.maps.empty() ? "" : "__grid_constant__ ";
  if (!kernel_.maps.empty())
    absl::StrAppend(&fields, "  TensorMap map[", kernel_.maps.size(), "];\n");
  const std::string bounds = min_blocks == 1 && !runs_alone_
                                 ? absl::StrCat(threads)
                                 : absl::StrCat(threads, ", ", min_blocks);

  const std::string hash = Hasher().Add(fields).Add(bounds).Add(body_).Finish().Hex();
  const std::string& name = kernel_.name = absl::StrCat(stem, "_", hash.substr(0, 24));
  kernel_.source = absl::StrCat(
      "struct ", name, "_args {\n", fields, "};\nextern \"C\" __global__ void __launch_bounds__(",
      bounds, ")\n", name, "(const ", qualifier, name, "_args args) {\n", body_, "}\n");
  kernel_.headers.insert("kernels/device/kernel.h");
  kernel_.fields = std::move(fields);
  kernel_.body = std::move(body_);
  kernel_.blocks = blocks;
  kernel_.threads = threads;
  kernel_.shared_bytes = shared_bytes;
  return std::move(kernel_);
}

}  // namespace kiln::codegen
