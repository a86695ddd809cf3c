#include "frontends/models/session/model.hpp"

namespace anygpu::inference {

Expr Trace::weight(const Weight& tensor) {
  constexpr int64_t most_for_a_constant = 16;
  if (tensor->type.elements() <= most_for_a_constant) return {graph, constant(graph, *tensor)};
  if (!weights.contains(tensor)) weights[tensor] = graph.add_parameter(tensor->type);
  return {graph, weights[tensor]};
}

Expr Trace::seed() {
  if (seed_parameter < 0) seed_parameter = graph.add_parameter({DType::U64, {}});
  return {graph, seed_parameter};
}

std::string show(const Port& port) {
  if (!port.dims) return std::string(name(port.dtype));
  return text("{}[{}]", name(port.dtype), join(*port.dims, ",", [](const Dimension& dim) {
                if (dim.size >= 0) return text("{}", dim.size);
                return dim.name.empty() ? "?" : dim.name;
              }));
}

}  // namespace anygpu::inference
