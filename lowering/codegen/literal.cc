#include "lowering/codegen/literal.h"

#include <cmath>
#include <cstring>
#include <type_traits>

#include "absl/strings/str_format.h"
#include "core/numerics.h"

namespace kiln::codegen {
namespace {

template <typename Storage>
ir::Scalar Decode(uint64_t bits) {
  if constexpr (requires(Storage element) { element.imag; }) {
    return 0.0;  // Complex constants are loaded, never written out.
  } else {
    Storage element{};
    std::memcpy(&element, &bits, sizeof(element));
    const auto value = Widen(element);
    if constexpr (std::is_floating_point_v<decltype(value)>) {
      return static_cast<double>(value);
    } else {
      return static_cast<int64_t>(value);
    }
  }
}

ir::Scalar Decode(DType dtype, uint64_t bits) {
  switch (dtype) {
#define KILN_ROW(id, name, kind, bytes, type) \
  case DType::id:                             \
    return Decode<type>(bits);
    KILN_DTYPES(KILN_ROW)
#undef KILN_ROW
  }
  return {};
}

template <typename T>
T As(ir::Scalar value) {
  return std::visit([](auto number) { return static_cast<T>(number); }, value);
}

uint64_t RegisterBits(DType dtype, ir::Scalar value) {
  if (!IsFloat(dtype)) return As<uint64_t>(value);
  return dtype == DType::kF64 ? BitCast<uint64_t>(As<double>(value))
                              : BitCast<uint32_t>(As<float>(value));
}

}  // namespace

std::string LiteralText(DType dtype, ir::Scalar value) {
  if (dtype == DType::kBool) return As<bool>(value) ? "true" : "false";
  if (IsFloat(dtype) && std::isfinite(As<double>(value))) {
    return dtype == DType::kF64 ? absl::StrFormat("%#.17g", As<double>(value))
                                : absl::StrFormat("%#.9gF", As<float>(value));
  }
  if (IsInteger(dtype) && As<int64_t>(value) != INT64_MIN) {
    return absl::StrCat(RegisterType(dtype), "(", As<int64_t>(value), ")");
  }
  return absl::StrFormat("FromBits<%s>(%#xUL)", RegisterType(dtype), RegisterBits(dtype, value));
}

bool IsModestDivisor(const fusion::Expr& expr) {
  if (expr.kind != fusion::ExprKind::kLiteral || ComputeType(expr.dtype) != DType::kF32)
    return false;
  const double value = std::abs(As<double>(Decode(expr.dtype, expr.bits)));
  return value >= 1 && value <= 0x1p60;
}

std::string ElementText(SourceWriter& writer, DType dtype, uint64_t bits) {
  const ir::Scalar value = Decode(dtype, bits);
  if (!writer.generic() || dtype == DType::kBool || bits == 0) return LiteralText(dtype, value);
  return absl::StrCat("FromBits<", RegisterType(dtype), ">(",
                      writer.Word(RegisterBits(dtype, value)), ")");
}

}  // namespace kiln::codegen
