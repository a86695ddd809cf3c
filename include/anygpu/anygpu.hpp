// anygpu.h for C++17: handles free themselves, and errors are thrown.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "anygpu.h"

// The library has classes of the same names inside, which a static link must not confuse with
// these.
namespace anygpu {
inline namespace v1 {

class Error : public std::runtime_error {
 public:
  /// Throws unless the error is null.
  static void check(anygpu_error* error) {
    const std::unique_ptr<anygpu_error, void (*)(anygpu_error*)> owner(error, anygpu_error_free);
    if (error != nullptr) throw Error(anygpu_error_code(error), anygpu_error_message(error));
  }

  Error(int32_t code, const std::string& message) : std::runtime_error(message), code_(code) {}
  int32_t code() const { return code_; }

 private:
  int32_t code_;
};

class Device {
 public:
  static size_t count() {
    size_t found = 0;
    Error::check(anygpu_device_count(&found));
    return found;
  }

  explicit Device(size_t number = 0) { Error::check(anygpu_device_open(number, &handle_)); }
  std::string name() const { return anygpu_device_name(handle_); }
  anygpu_device* get() const { return handle_; }

 private:
  anygpu_device* handle_ = nullptr;
};

template <class Element>
constexpr int32_t type_of() {
  static_assert(std::is_arithmetic_v<Element> && sizeof(Element) <= 8 &&
                !std::is_same_v<Element, bool>);
  constexpr bool is_signed = std::is_signed_v<Element>;
  if (std::is_floating_point_v<Element>)
    return sizeof(Element) == 4 ? ANYGPU_FLOAT32 : ANYGPU_FLOAT64;
  if (sizeof(Element) == 1) return is_signed ? ANYGPU_INT8 : ANYGPU_UINT8;
  if (sizeof(Element) == 2) return is_signed ? ANYGPU_INT16 : ANYGPU_UINT16;
  if (sizeof(Element) == 4) return is_signed ? ANYGPU_INT32 : ANYGPU_UINT32;
  return is_signed ? ANYGPU_INT64 : ANYGPU_UINT64;
}

class Tensor {
 public:
  /// Takes the handle over.
  explicit Tensor(anygpu_tensor* handle) : handle_(handle, anygpu_tensor_free) {}
  Tensor(const Device& device, int32_t type, const std::vector<int64_t>& sizes, const void* data,
         size_t bytes) {
    anygpu_tensor* made = nullptr;
    Error::check(
        anygpu_tensor_create(device.get(), type, sizes.data(), sizes.size(), data, bytes, &made));
    handle_.reset(made, anygpu_tensor_free);
  }
  template <class Element>
  Tensor(const Device& device, const std::vector<int64_t>& sizes,
         const std::vector<Element>& values)
      : Tensor(device, type_of<Element>(), sizes, values.data(), values.size() * sizeof(Element)) {}

  int32_t type() const { return anygpu_tensor_type(get()); }
  std::vector<int64_t> sizes() const {
    return {anygpu_tensor_sizes(get()), anygpu_tensor_sizes(get()) + anygpu_tensor_rank(get())};
  }
  template <class Element>
  std::vector<Element> read() const {
    if (type() != type_of<Element>())
      throw Error(ANYGPU_INVALID_INPUT,
                  "the tensor has the element type " + std::to_string(type()));
    std::vector<Element> values(anygpu_tensor_bytes(get()) / sizeof(Element));
    Error::check(anygpu_tensor_read(get(), values.data(), anygpu_tensor_bytes(get())));
    return values;
  }
  const anygpu_tensor* get() const { return handle_.get(); }

 private:
  std::shared_ptr<anygpu_tensor> handle_;
};

class Model {
 public:
  /// Takes the handle over.
  explicit Model(anygpu_model* handle) : handle_(handle, anygpu_model_free) {}
  Model(const Device& device, const std::string& path, const std::string& weights_path = "") {
    anygpu_model* made = nullptr;
    Error::check(anygpu_model_load(device.get(), path.c_str(), weights_path.c_str(), &made));
    handle_.reset(made, anygpu_model_free);
  }

  std::vector<const anygpu_port*> inputs() const { return ports(anygpu_model_input); }
  std::vector<const anygpu_port*> outputs() const { return ports(anygpu_model_output); }

  std::vector<Tensor> run(const std::vector<Tensor>& inputs) const {
    std::vector<const anygpu_tensor*> given;
    given.reserve(inputs.size());
    for (const Tensor& input : inputs) given.push_back(input.get());
    std::vector<anygpu_tensor*> made(anygpu_model_output_count(get()));
    Error::check(anygpu_model_run(get(), given.data(), given.size(), made.data(), made.size()));
    return std::vector<Tensor>(made.begin(),
                               made.end());  // NOLINT(modernize-return-braced-init-list)
  }
  anygpu_model* get() const { return handle_.get(); }

 private:
  std::vector<const anygpu_port*> ports(const anygpu_port* (*at)(const anygpu_model*,
                                                                 size_t)) const {
    std::vector<const anygpu_port*> all;
    while (const anygpu_port* next = at(get(), all.size())) all.push_back(next);
    return all;
  }

  std::shared_ptr<anygpu_model> handle_;
};

}  // namespace v1
}  // namespace anygpu
