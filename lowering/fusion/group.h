#pragma once

#include <cstdint>
#include <vector>

#include "lowering/fusion/expander.h"
#include "lowering/ir/graph.h"

namespace kiln::fusion {

// The elements of a Reduce's or a Scan's operand, as rows of the columns that are combined.
class RowSpace {
 public:
  RowSpace() = default;
  RowSpace(const ir::Graph& graph, const ir::Node& node);

  int64_t rows() const { return ElementCount(row_shape_); }
  int64_t columns() const { return ElementCount(column_shape_); }
  // The row-major position of an element in the operand.
  Index Flat(IndexPool& indices, Index row, Index column) const;

  bool operator==(const RowSpace&) const = default;

 private:
  // Neighbouring axes of one kind are joined, so that equal spaces compare equal.
  Shape row_shape_, row_strides_;
  Shape column_shape_, column_strides_;
};

enum class GroupKind : uint8_t {
  kPointwise,  // The members have equally many elements.
  kRows,  // Each member is a Reduce over `space`, or has an element per row or per column of each.
  kScatter,     // The updates of the one member, whose base an earlier group has copied.
  kCompaction,  // A Count, its Compact, and values with a short row for each selected element.
  kSort,        // A Sort within one block, and values of its shape.
  kScan,        // A Scan along `space`, and values with as many elements.
  kProduct,     // A Product, and values with as many elements.
  kDepthwise,   // The same for a generated Conv.
  kRoutine,     // One member; see routines.h.
  kLoop,        // All the turns of a small loop; see loop.h.
  kControl,     // One Block, If or While node. No group reaches across it.
};

// Stored nodes that are computed together: one step of the plan, or three for a compaction. A
// member reads an earlier one only at an element that the same thread holds.
struct Group {
  GroupKind kind = GroupKind::kPointwise;
  std::vector<ir::NodeId> members;  // In the order in which they are computed.
  RowSpace space;
  std::vector<ir::NodeId> reads;   // From memory.
  std::vector<ir::NodeId> writes;  // The members that something else reads.
};

// What one thread computes of a group's members. The templates and the fuser share these, so that
// what was found legal is what is generated.

// For kPointwise: element `flat` of each member.
std::vector<Element> ExpandPointwise(Expander& expander, const Group& group, Index flat);

// For kSort, kScan, kProduct and kDepthwise: the same, where the template works out the first
// member's `element`.
std::vector<Element> ExpandTail(Expander& expander, const Group& group, Index flat, ExprId element);

// For kCompaction: every element that belongs to selected element `row`, which was found at
// `position`. The Count is not among them.
std::vector<Element> ExpandSelected(Expander& expander, const Group& group, Index row,
                                    Index position);

struct RowMember {
  enum class Role : uint8_t { kReduce, kPerRow, kPerColumn };
  Role role = Role::kReduce;
  Element result;                 // Unless kPerColumn. A Reduce's value is a provided register.
  std::vector<Element> elements;  // For each column: a Reduce's operand, or the member itself.
};
// For kRows: each member's part of one row, at the given columns.
std::vector<RowMember> ExpandRow(Expander& expander, const Group& group, Index row,
                                 std::span<const Index> columns);

// Adds the values and guards of `elements` to `roots`.
void AppendRoots(std::span<const Element> elements, std::vector<ExprId>& roots);
void AppendRoots(std::span<const RowMember> members, std::vector<ExprId>& roots);

}  // namespace kiln::fusion
