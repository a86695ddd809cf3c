// Calls into ONNX Runtime, and from it: its statuses become exceptions, and back.
#pragma once

#include "frontends/models/onnx/file.hpp"
#include "frontends/models/provider/abi.hpp"

namespace anygpu::provider {

void check(abi::Status* status);

abi::Status* guarded(const std::function<void()>& work) noexcept;

template <size_t Number, class Object, class Fact>
Fact get(abi::Getter<Number, Object, Fact> getter, const Object* object) {
  Fact fact{};
  check(getter(object, &fact));
  return fact;
}

template <size_t Number, class Object, class Item>
std::vector<Item> list(auto counter, abi::Lister<Number, Object, Item> lister,
                       const Object* object) {
  std::vector<Item> items(get(counter, object));
  if (!items.empty()) check(lister(object, items.data(), items.size()));
  return items;
}

Type type_of(const abi::Value* tensor);
/// They are there to read only if the tensor is on the host.
std::span<const char> bytes_in(const abi::Value* tensor);
std::span<char> room_in(abi::Value* tensor);

}  // namespace anygpu::provider
