#include "frontends/models/session/model.hpp"

#include "ops/packed.hpp"

namespace anygpu::inference {
namespace {

bool is_packed(DType dtype) { return is_narrow(dtype) && bits_of(dtype) < 8; }

Type type_on_device(const Type& type) {
  if (!is_packed(type.dtype)) return type;
  return {DType::U8, {ceil_div(type.elements(), 8 / bits_of(type.dtype))}};
}

}  // namespace

Expr Trace::weight(const Weight& tensor) {
  constexpr int64_t most_for_a_constant = 16;
  if (tensor->type.elements() <= most_for_a_constant) return {graph, constant(graph, *tensor)};
  const Type& type = tensor->type;
  if (!weights.contains(tensor)) weights[tensor] = graph.add_parameter(type_on_device(type));
  const Expr held(graph, weights[tensor]);
  if (!is_packed(type.dtype)) return held;
  const Expr codes = unpacked_codes(held, bits_of(type.dtype)).sliced(0, 0, type.elements());
  return codes.to(DType::U8).bits_as(type.dtype).reshaped(type.shape);
}

Weight as_on_device(const Weight& tensor) {
  if (!is_packed(tensor->type.dtype)) return tensor;
  Tensor packed = Tensor::zeros(type_on_device(tensor->type));
  const int64_t bits = bits_of(tensor->type.dtype);
  for (int64_t i = 0; i < std::ssize(tensor->bytes); ++i) {
    char& byte = packed.bytes[i * bits / 8];
    byte = static_cast<char>(byte | tensor->bytes[i] << (i * bits % 8));
  }
  return std::make_shared<Tensor>(std::move(packed));
}

Tensor as_on_host(const Type& type, std::string stored) {
  if (!is_packed(type.dtype)) return {type, std::move(stored)};
  Tensor tensor = Tensor::zeros(type);
  const int64_t bits = bits_of(type.dtype);
  for (int64_t i = 0; i < std::ssize(tensor.bytes); ++i) {
    const auto byte = static_cast<uint8_t>(stored[i * bits / 8]);
    tensor.bytes[i] = static_cast<char>(byte >> (i * bits % 8) & ((1 << bits) - 1));
  }
  return tensor;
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
