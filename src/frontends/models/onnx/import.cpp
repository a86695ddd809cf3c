#include "frontends/models/onnx/import.hpp"

#include "frontends/models/onnx/scope.hpp"
#include "frontends/models/onnx/validate.hpp"

namespace anygpu::onnx {

inference::Model import_model(File given, const std::string& model_name) {
  const auto file = std::make_shared<File>(std::move(given));
  validate(*file);
  const auto write = [file](inference::Trace& trace, const Exprs& inputs) {
    Import import{*file, trace};
    const Data results = Scope{import, trace.graph, trace.fault}.call(
        file->main, {inputs.begin(), inputs.end()}, {});
    return mapped(sequence(std::ssize(results)), [&](int64_t i) {
      const Port& port = file->main.outputs[i];
      const Expr result = results[i].as_tensor();
      require(result.dtype() == port.dtype,
              "the output '{}' is declared as {}, and comes out as {}", port.name, name(port.dtype),
              name(result.dtype()));
      return result;
    });
  };
  return {model_name, file->inputs, file->main.outputs, write, file->about};
}

}  // namespace anygpu::onnx
