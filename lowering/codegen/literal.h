#pragma once

#include <cstdint>
#include <string>

#include "lowering/codegen/source_writer.h"
#include "lowering/ir/builder.h"

namespace kiln::codegen {

// Source for an exact value of a real `dtype`, in its register type.
std::string LiteralText(DType dtype, ir::Scalar value);

// The same for an element given by its bits. In a generic kernel it is a launch argument, since it
// may have come from a size.
std::string ElementText(SourceWriter& writer, DType dtype, uint64_t bits);

// Whether it is a literal that the device's DivideByLiteral() takes.
bool IsModestDivisor(const fusion::Expr& expr);

}  // namespace kiln::codegen
