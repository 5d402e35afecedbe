#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace kiln {

// One row for each element type: enumerator, PyTorch's name, kind, bytes, and the C++ type that
// holds an element in memory (the small floats and Complex are in core/numerics.h).
#define KILN_DTYPES(X)                                         \
  X(kBool, "bool", kBool, 1, bool)                             \
  X(kU8, "uint8", kUnsigned, 1, uint8_t)                       \
  X(kU16, "uint16", kUnsigned, 2, uint16_t)                    \
  X(kU32, "uint32", kUnsigned, 4, uint32_t)                    \
  X(kU64, "uint64", kUnsigned, 8, uint64_t)                    \
  X(kI8, "int8", kSigned, 1, int8_t)                           \
  X(kI16, "int16", kSigned, 2, int16_t)                        \
  X(kI32, "int32", kSigned, 4, int32_t)                        \
  X(kI64, "int64", kSigned, 8, int64_t)                        \
  X(kF8E4M3, "float8_e4m3fn", kFloat, 1, Float8E4M3)           \
  X(kF8E4M3Fnuz, "float8_e4m3fnuz", kFloat, 1, Float8E4M3Fnuz) \
  X(kF8E5M2, "float8_e5m2", kFloat, 1, Float8E5M2)             \
  X(kF8E5M2Fnuz, "float8_e5m2fnuz", kFloat, 1, Float8E5M2Fnuz) \
  X(kF8E8M0, "float8_e8m0fnu", kFloat, 1, Float8E8M0)          \
  X(kF16, "float16", kFloat, 2, Half)                          \
  X(kBF16, "bfloat16", kFloat, 2, BFloat16)                    \
  X(kF32, "float32", kFloat, 4, float)                         \
  X(kF64, "float64", kFloat, 8, double)                        \
  X(kC32, "complex32", kComplex, 4, Complex<Half>)             \
  X(kC64, "complex64", kComplex, 8, Complex<float>)            \
  X(kC128, "complex128", kComplex, 16, Complex<double>)

enum class DType : uint8_t {
#define KILN_ROW(id, ...) id,
  KILN_DTYPES(KILN_ROW)
#undef KILN_ROW
};

enum class DTypeKind : uint8_t { kBool, kUnsigned, kSigned, kFloat, kComplex };

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  DTypeKind kind;
  int bytes;
  std::string_view storage_type;
};

inline constexpr DTypeInfo kDTypes[] = {
#define KILN_ROW(id, name, kind, bytes, type) {DType::id, name, DTypeKind::kind, bytes, #type},
    KILN_DTYPES(KILN_ROW)
#undef KILN_ROW
};

constexpr const DTypeInfo& Info(DType dtype) { return kDTypes[static_cast<int>(dtype)]; }
constexpr int ByteSize(DType dtype) { return Info(dtype).bytes; }
constexpr bool IsFloat(DType dtype) { return Info(dtype).kind == DTypeKind::kFloat; }
constexpr bool IsComplex(DType dtype) { return Info(dtype).kind == DTypeKind::kComplex; }
constexpr bool IsUnsigned(DType dtype) { return Info(dtype).kind == DTypeKind::kUnsigned; }
// False for bool.
constexpr bool IsInteger(DType dtype) {
  return IsUnsigned(dtype) || Info(dtype).kind == DTypeKind::kSigned;
}
constexpr bool IsByte(DType dtype) { return dtype == DType::kI8 || dtype == DType::kU8; }
// A C string, because Abseil's string_view is not std's in Debian's build.
constexpr const char* Name(DType dtype) { return Info(dtype).name.data(); }

// The type in which arithmetic on `dtype` is carried out: float32 for the narrower floats.
constexpr DType ComputeType(DType dtype) {
  return IsFloat(dtype) && ByteSize(dtype) < 4 ? DType::kF32 : dtype;
}

constexpr std::optional<DType> DTypeFromName(std::string_view name) {
  for (const DTypeInfo& info : kDTypes) {
    if (info.name == name) return info.dtype;
  }
  return std::nullopt;
}

}  // namespace kiln
