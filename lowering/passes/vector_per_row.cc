#include "lowering/passes/vector_per_row.h"

#include <map>

#include "lowering/ir/primitives.h"
#include "lowering/ir/view_map.h"
#include "lowering/passes/analysis.h"

namespace kiln::passes {
namespace {

using ir::Value;

// Enough for a layer norm. Beyond it lie the layers before.
constexpr int kDeepestTotal = 24;

class RowRepeater {
 public:
  RowRepeater(int64_t rows, int64_t length) : rows_(rows), length_(length) {}

  // `x` has one element, or the vector's length.
  Value Repeat(Value x) {
    const Value repeated = Rebuilt(x);
    return repeated ? repeated : Broadcast(Reshape(x, {x.node().element_count()}), DimsFor(x));
  }

 private:
  ir::Dims DimsFor(Value x) const { return {rows_, x.node().element_count()}; }

  // Absent unless `x` follows from a total over the vector.
  Value Rebuilt(Value x) {
    if (const auto found = rebuilt_.find(x.id()); found != rebuilt_.end()) return found->second;
    if (x.node().counted() || depth_ == kDeepestTotal) return {};
    ++depth_;
    const Value result = Rebuild(x);
    --depth_;
    return rebuilt_[x.id()] = result;
  }

  Value Rebuild(Value x) {
    const ir::Node& node = x.node();
    if (const auto* reduce = node.As<ir::ReduceOp>()) {
      if (node.element_count() != 1 || x.input(0).node().element_count() != length_ ||
          x.input(0).node().counted()) {
        return {};
      }
      return Reduce(Repeat(x.input(0)), reduce->combiner, {1}, true);
    }
    if (node.Is<ir::ViewOp, ir::ReshapeOp>()) {
      const bool keeps_order =
          node.Is<ir::ReshapeOp>() || x.input(0).node().element_count() == 1 ||
          ir::UnitAxesMap(x.input(0).dims(), x.dims()) == *node.As<ir::ViewOp>();
      const Value inner = keeps_order ? Rebuilt(x.input(0)) : Value();
      return inner ? Broadcast(inner, DimsFor(x)) : inner;
    }
    if (!IsElementwise(node)) return {};
    bool follows = false;
    for (int i = 0; i < std::ssize(node.inputs); ++i)
      follows |= static_cast<bool>(Rebuilt(x.input(i)));
    if (!follows) return {};
    std::vector<Value> operands;
    for (int i = 0; i < std::ssize(node.inputs); ++i) operands.push_back(Repeat(x.input(i)));
    return WithOperands(x.builder(), node, operands, DimsFor(x));
  }

  const int64_t rows_;
  const int64_t length_;
  int depth_ = 0;
  std::map<ir::NodeId, Value> rebuilt_;
};

}  // namespace

Value VectorPerRow(Value vector, int64_t rows) {
  return RowRepeater(rows, vector.node().element_count()).Repeat(vector);
}

}  // namespace kiln::passes
