#pragma once

#include "compiler/compile.hpp"

namespace anygpu::stablehlo {

/// Reads a portable artifact and translates its function `main`, with every call inlined. An op
/// that we lack is an error that names it and where it came from.
Program import_program(std::string_view bytecode);

}  // namespace anygpu::stablehlo
