#include "lowering/passes/value_range.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <optional>
#include <tuple>

#include "lowering/ir/budget.h"
#include "lowering/ir/constant.h"
#include "lowering/ir/primitives.h"

namespace kiln::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

ValueRange RangeOfType(DType dtype) {
  if (dtype == DType::kBool) return {0, 1};
  const double count = std::ldexp(1, 8 * ByteSize(dtype));
  return IsUnsigned(dtype) ? ValueRange{0, count - 1} : ValueRange{-count / 2, count / 2 - 1};
}

ValueRange EitherRange(ValueRange a, ValueRange b) {
  return {std::min(a.least, b.least), std::max(a.greatest, b.greatest)};
}

// Gives up once the numbers need more than four bits, which for most weights is at once.
ValueRange ScanBytes(std::span<const std::byte> bytes, DType dtype) {
  constexpr size_t kRun = 4096;
  const uint8_t sign = dtype == DType::kI8 ? 0x80 : 0;
  uint8_t least = 0xff;
  uint8_t greatest = 0;
  const auto scan = [&](auto run) {
    for (const std::byte byte : run) {
      const auto ordered = static_cast<uint8_t>(std::to_integer<uint8_t>(byte) ^ sign);
      least = std::min(least, ordered);
      greatest = std::max(greatest, ordered);
    }
  };
  for (; bytes.size() >= kRun; bytes = bytes.subspan(kRun)) {
    scan(bytes.first<kRun>());
    if (greatest - least > 15) return RangeOfType(dtype);
  }
  scan(bytes);
  if (greatest < least || greatest - least > 15) return RangeOfType(dtype);
  return {static_cast<double>(least - sign), static_cast<double>(greatest - sign)};
}

// Remembered by content, since each new shape of a model asks again about gigabytes.
ValueRange RangeOfWeight(const ir::Node& node, const BlobReader& weights) {
  constexpr size_t kMostRemembered = 1 << 14;
  static std::mutex mutex;
  static auto& known = *new std::map<std::tuple<Digest, int64_t, int64_t, DType>, ValueRange>;
  const ir::WeightOp& weight = *node.As<ir::WeightOp>();
  const std::tuple key(weight.blob, weight.byte_offset, node.byte_size(), node.dtype);
  {
    const std::lock_guard lock(mutex);
    if (const auto found = known.find(key); found != known.end()) return found->second;
  }
  ir::CheckCompileTime();
  const absl::StatusOr<SharedBytes> blob = weights.Read(weight.blob);
  if (!blob.ok() || weight.byte_offset > std::ssize(blob->bytes) - node.byte_size()) {
    return RangeOfType(node.dtype);  // Loading the weight reports it.
  }
  const ValueRange range =
      ScanBytes(blob->bytes.subspan(weight.byte_offset, node.byte_size()), node.dtype);
  const std::lock_guard lock(mutex);
  if (known.size() >= kMostRemembered) known.clear();
  return known[key] = range;
}

std::optional<ValueRange> RangeOfFunction(ScalarOp function, ValueRange a, ValueRange b) {
  const bool natural = a.least >= 0 && b.least >= 0;
  switch (function) {
    case ScalarOp::kAdd:
      return ValueRange{a.least + b.least, a.greatest + b.greatest};
    case ScalarOp::kSub:
      return ValueRange{a.least - b.greatest, a.greatest - b.least};
    case ScalarOp::kMul:
      if (!natural) break;
      return ValueRange{a.least * b.least, a.greatest * b.greatest};
    case ScalarOp::kAnd:
      if (a.least < 0 && b.least < 0) break;
      return ValueRange{0, std::min(a.least < 0 ? b.greatest : a.greatest,
                                    b.least < 0 ? a.greatest : b.greatest)};
    case ScalarOp::kOr:
    case ScalarOp::kXor:
      if (!natural) break;
      return ValueRange{0,
                        std::ldexp(1, std::ilogb(std::max({a.greatest, b.greatest, 1.0})) + 1) - 1};
    case ScalarOp::kShiftRight:
    case ScalarOp::kFloorDiv: {
      const bool shifts = function == ScalarOp::kShiftRight;
      if (b.least < (shifts ? 0 : 1)) break;
      const double divisor = shifts ? std::exp2(std::min(b.least, 64.0)) : b.least;
      return ValueRange{std::floor(std::min(a.least, 0.0) / divisor),
                        std::floor(std::max(a.greatest, 0.0) / divisor)};
    }
    case ScalarOp::kRemainder:
      if (b.least < 1) break;
      return ValueRange{0, b.greatest - 1};
    default:
      break;
  }
  return std::nullopt;
}

class RangeFinder {
 public:
  explicit RangeFinder(const BlobReader* weights) : weights_(weights) {}

  ValueRange Find(Value x) {
    const ValueRange all = RangeOfType(x.dtype());
    const std::optional<ValueRange> range = --visits_left_ > 0 ? Follow(x) : std::nullopt;
    // What does not fit the dtype has wrapped, and a double cannot tell near 2^63.
    constexpr double kExact = 0x1p52;
    const bool holds = range && range->Within(all.least, all.greatest) && range->reach() < kExact;
    return holds ? *range : all;
  }

 private:
  std::optional<ValueRange> Follow(Value x) {
    const ir::Node& node = x.node();
    const bool of_bytes = IsByte(node.dtype);
    if (const std::optional<ir::Scalar> number = ir::ScalarValue(node)) {
      const double value = std::visit([](auto v) { return static_cast<double>(v); }, *number);
      return ValueRange{value, value};
    }
    if (const auto* constant = node.As<ir::ConstantOp>(); constant != nullptr && of_bytes) {
      return ScanBytes(std::as_bytes(std::span(constant->bytes)), node.dtype);
    }
    if (node.Is<ir::WeightOp>() && of_bytes && weights_ != nullptr) {
      return RangeOfWeight(node, *weights_);
    }
    if (node.Is<ir::IotaOp>()) return ValueRange{0, static_cast<double>(node.dims[0].bound - 1)};
    if (node.Is<ir::ViewOp, ir::ReshapeOp, ir::GatherOp, ir::CastOp, ir::BitcastOp>()) {
      return IsFloat(x.input(0).dtype()) ? std::nullopt : std::optional(Find(x.input(0)));
    }
    if (node.Is<ir::ConcatOp, ir::PadOp, ir::SelectOp>()) {
      const int first = node.Is<ir::SelectOp>() ? 1 : 0;
      ValueRange range = Find(x.input(first));
      for (int i = first + 1; i < std::ssize(node.inputs); ++i) {
        range = EitherRange(range, Find(x.input(i)));
      }
      return range;
    }
    const auto* map = node.As<ir::MapOp>();
    if (map == nullptr || node.inputs.size() != 2 || !IsInteger(node.dtype)) return std::nullopt;
    return RangeOfFunction(map->function, Find(x.input(0)), Find(x.input(1)));
  }

  const BlobReader* weights_;
  int visits_left_ = 256;
};

}  // namespace

ValueRange RangeOf(Value x, const BlobReader* weights) { return RangeFinder(weights).Find(x); }

}  // namespace kiln::passes
