#pragma once

#include <span>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "lowering/codegen/source_writer.h"
#include "lowering/fusion/expander.h"

namespace kiln::codegen {

// A position that each thread works out for itself, below some size.
struct Slot {
  fusion::ExprId variable = fusion::kNoExpr;
  fusion::Index index;
  int64_t size = 0;
};

// Writes expressions as statements, each once in a scope and only when it is needed. Expand all
// that a scope needs before printing any of it: loads of neighbouring elements then become one
// access.
class Printer {
 public:
  Printer(const Context& context, const Operands& operands)
      : context_(context),
        expander_(context.graph, context.placement),
        writer_(operands, context.generic()) {}

  fusion::Expander& expander() { return expander_; }
  fusion::IndexPool& indices() { return expander_.indices(); }
  SourceWriter& writer() { return writer_; }

  Slot NewSlot(int64_t size, fusion::Readiness readiness = fusion::Readiness::kAtOnce);
  // Gives a slot its value in this scope. If that `may_overrun`, a thread past the end repeats the
  // last position, so that its loads need no guard; the result is then the test for being inside.
  std::string SetSlot(const Slot& slot, const std::string& code, bool may_overrun);
  // Gives a provided register its value in this scope.
  void Provide(fusion::ExprId id, const std::string& code);
  // Makes the searches by `node` use the SearchTree of that name.
  void UseSearchTree(ir::NodeId node, std::string name) { search_trees_[node] = std::move(name); }
  // Makes loads of `node` use the array of that name, which has its elements from `start` on, in
  // their register type.
  void KeepInShared(ir::NodeId node, fusion::Index start, std::string name) {
    expander_.KeepInShared(node, start);
    shared_arrays_[node] = std::move(name);
  }

  // The name or literal that holds an expression's value.
  std::string Value(fusion::ExprId id);
  // The same in storage form, as code.
  std::string Stored(fusion::ExprId id);
  std::string IndexText(fusion::Index index);
  // `condition` and the guard; empty if both always hold.
  std::string Guarded(const std::string& condition, fusion::ExprId guard);

  // Issues the loads under `roots` that are ready, ahead of the arithmetic, so that they overlap.
  void Prefetch(std::span<const fusion::ExprId> roots, fusion::Readiness readiness);
  // Loads weights, waits for the earlier kernels, then loads the rest.
  void PrefetchAroundWait(std::span<const fusion::ExprId> roots);
  // Where `condition` holds, stores the elements that the step writes and reports failed checks.
  void Commit(std::span<const fusion::Element> elements, const std::string& condition);
  // Writes the statement under `condition`, which may be empty.
  void If(const std::string& condition, const std::string& statement);

 private:
  enum KeyKind : int64_t { kValueKey, kUnroundedKey, kFormKey, kAtomKey, kPackKey };

  const fusion::ExprPool& exprs() { return expander_.exprs(); }
  std::string Code(fusion::ExprId id);
  std::string Rounded(fusion::ExprId id, const std::string& code);
  std::string LoadCode(const fusion::Expr& load);
  std::string SearchCode(const fusion::Expr& search);
  std::string AtomName(int32_t id);
  std::string QuotientCode(const fusion::Atom& atom);
  std::string FormName(fusion::Index index);
  // The widest aligned access that an address of this form allows, in elements.
  int64_t PackWidth(ir::NodeId node, fusion::Index address);
  SourceWriter::Key PackKey(const fusion::Expr& load, int64_t first) const;

  const Context& context_;
  fusion::Expander expander_;
  SourceWriter writer_;
  absl::flat_hash_map<ir::NodeId, std::string> search_trees_, shared_arrays_;
  // For each widest pack, which of its elements are loaded.
  absl::flat_hash_map<SourceWriter::Key, uint32_t> loaded_lanes_;
  fusion::ExprId surveyed_ = 0;
};

// Joins two conditions, either of which may be empty for "always".
std::string Both(const std::string& a, const std::string& b);

// The device header's name for a combiner: "SumOf".
const char* CombinerName(ir::Combiner combiner);

}  // namespace kiln::codegen
