// An HloModuleProto, through the whole compiler.

#include "frontends/xla/hlo/import.hpp"
#include "fuzz.hpp"
#include "target/families.hpp"

void anygpu::read_outside_bytes(std::string_view bytes) {
  compile(hlo::import_module(bytes).program, known_profile("rx580"));
}
