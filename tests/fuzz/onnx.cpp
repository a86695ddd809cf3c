// An ONNX file, through the whole compiler.

#include "frontends/models/onnx/import.hpp"
#include "fuzz.hpp"
#include "models.hpp"

void anygpu::read_outside_bytes(std::string_view bytes) {
  compile_model(onnx::import_model(onnx::read(bytes, {}), "model"));
}
