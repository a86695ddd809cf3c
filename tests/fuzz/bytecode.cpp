// StableHLO bytecode, through the whole compiler.

#include "compiler/compile.hpp"
#include "frontends/xla/stablehlo/import.hpp"
#include "fuzz.hpp"
#include "target/families.hpp"

void anygpu::read_outside_bytes(std::string_view bytes) {
  compile(stablehlo::import_program(bytes), known_profile("rx580"));
}
