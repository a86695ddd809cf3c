#pragma once

#include "compiler/compile.hpp"
#include "frontends/models/session/model.hpp"
#include "target/families.hpp"

namespace anygpu {

/// For inputs whose open sizes are 4. The device answers every question with ones.
inline void compile_model(const inference::Model& model) {
  inference::Trace trace;
  int questions = 0;
  trace.ask = [&](Value value, const Values& /*live*/) {
    const Type type = trace.graph.type(value);
    require(++questions < 8 && !is_encoded(type.dtype), "there is no answer");
    return Tensor::from(type, std::vector<double>(type.elements(), 1));
  };
  const Values inputs = mapped(model.inputs, [&](const inference::Port& port) {
    const auto dims = port.dims.value_or(std::vector<inference::Dimension>());
    return trace.graph.add_parameter({port.dtype, mapped(dims, [](const auto& dim) {
                                        return Size(dim.size < 0 ? 4 : dim.size);
                                      })});
  });
  trace.graph.results = values_of(model.write(trace, exprs_of(trace.graph, inputs)));
  compile({model.name, trace.graph}, known_profile("rx580"));
}

}  // namespace anygpu
