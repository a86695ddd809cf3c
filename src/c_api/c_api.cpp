#include <deque>

#include "anygpu/anygpu.h"
#include "base/files.hpp"
#include "base/importing.hpp"
#include "frontends/models/load.hpp"
#include "frontends/models/onnx/file.hpp"
#include "frontends/models/provider/provider.hpp"
#include "frontends/models/session/session.hpp"
#include "runtime/device_choice.hpp"

using anygpu::Device;
using anygpu::require;

// NOLINTBEGIN(readability-identifier-naming): these are C's names.
struct anygpu_error {
  int32_t code;
  std::string message;
};

struct anygpu_tensor {
  anygpu::Buffer buffer;
  anygpu::Ints sizes = anygpu::as_ints(buffer.type.shape);
};

struct anygpu_model {
  anygpu_model(Device& device, anygpu::inference::Model model)
      : session(device, std::move(model)),
        inputs(describe(session.model().inputs)),
        outputs(describe(session.model().outputs)) {}

  std::vector<anygpu_port> describe(const std::vector<anygpu::inference::Port>& ports) {
    return anygpu::mapped(ports, [&](const anygpu::inference::Port& port) {
      anygpu_port described{port.name.c_str(), anygpu::onnx::code_of(port.dtype), -1};
      if (!port.dims) return described;
      described.rank = static_cast<int32_t>(port.dims->size());
      described.sizes =
          sizes.emplace_back(anygpu::mapped(*port.dims, [](const auto& dim) { return dim.size; }))
              .data();
      described.size_names = names
                                 .emplace_back(anygpu::mapped(
                                     *port.dims, [](const auto& dim) { return dim.name.c_str(); }))
                                 .data();
      return described;
    });
  }

  anygpu::inference::Session session;
  std::deque<anygpu::Ints> sizes;
  std::deque<std::vector<const char*>> names;
  std::vector<anygpu_port> inputs;
  std::vector<anygpu_port> outputs;
  std::vector<std::pair<std::string, std::string>> facts{session.model().about.begin(),
                                                         session.model().about.end()};
};
// NOLINTEND(readability-identifier-naming)

namespace {

template <class Work>
anygpu_error* guarded(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const anygpu::Error& error) {
    return new anygpu_error{static_cast<int32_t>(error.fault()) + 1, error.what()};
  } catch (const std::bad_alloc&) {
    return new anygpu_error{ANYGPU_OUT_OF_MEMORY, "out of host memory"};
  } catch (const std::exception& error) {
    return new anygpu_error{ANYGPU_INTERNAL, error.what()};
  }
}

template <class Pointee>
Pointee& given(Pointee* pointer, const char* name) {
  require(pointer != nullptr, "'{}' is NULL", name);
  return *pointer;
}

template <class Item>
std::span<Item> list(Item* items, size_t count, const char* name) {
  return {count == 0 ? nullptr : &given(items, name), count};
}

Device& device_of(anygpu_device* device) {
  return given(reinterpret_cast<Device*>(device), "device");
}

const anygpu_port* port_at(const std::vector<anygpu_port>& ports, size_t number) {
  return number < ports.size() ? &ports[number] : nullptr;
}

}  // namespace

int32_t anygpu_error_code(const anygpu_error* error) { return error != nullptr ? error->code : 0; }
const char* anygpu_error_message(const anygpu_error* error) {
  return error != nullptr ? error->message.c_str() : "";
}
void anygpu_error_free(anygpu_error* error) { delete error; }

anygpu_error* anygpu_device_count(size_t* count) {
  return guarded([&] { given(count, "count") = anygpu::shared_devices().size(); });
}

anygpu_error* anygpu_device_open(size_t number, anygpu_device** device) {
  return guarded([&] {
    require(number < anygpu::shared_devices().size(), "there is no device {}", number);
    given(device, "device") =
        reinterpret_cast<anygpu_device*>(&anygpu::shared_device(static_cast<int>(number)));
  });
}

const char* anygpu_device_name(const anygpu_device* device) {
  return reinterpret_cast<const Device*>(device)->profile().name.c_str();
}

anygpu_error* anygpu_tensor_create(anygpu_device* device, int32_t type, const int64_t* sizes,
                                   size_t rank, const void* data, size_t bytes,
                                   anygpu_tensor** tensor) {
  return guarded([&] {
    const std::optional<anygpu::DType> dtype = anygpu::onnx::dtype_of(type);
    if (!dtype)
      anygpu::fail(anygpu::Fault::Unsupported, "the element type {} is not supported", type);
    require(rank <= anygpu::kLargestRank, "a tensor has at most {} dimensions",
            anygpu::kLargestRank);
    const std::span shape = list(sizes, rank, "sizes");
    const anygpu::Type whole{*dtype, {shape.begin(), shape.end()}};
    anygpu::check_shape(whole.shape);
    require(bytes == whole.bytes(), "{} has {} bytes, not {}", show(whole), whole.bytes(), bytes);
    anygpu_tensor*& made = given(tensor, "tensor");
    // It is a model's input, whose size may well be another next time.
    made = new anygpu_tensor{device_of(device).upload(
        whole, list(static_cast<const char*>(data), bytes, "data"), anygpu::Allocator::Fit::Loose)};
  });
}

int32_t anygpu_tensor_type(const anygpu_tensor* tensor) {
  return anygpu::onnx::code_of(tensor->buffer.type.dtype);
}
size_t anygpu_tensor_rank(const anygpu_tensor* tensor) { return tensor->buffer.type.shape.size(); }
const int64_t* anygpu_tensor_sizes(const anygpu_tensor* tensor) { return tensor->sizes.data(); }
size_t anygpu_tensor_bytes(const anygpu_tensor* tensor) { return tensor->buffer.type.bytes(); }

anygpu_error* anygpu_tensor_read(const anygpu_tensor* tensor, void* data, size_t bytes) {
  return guarded([&] {
    const anygpu::Buffer& buffer = given(tensor, "tensor").buffer;
    require(bytes == buffer.type.bytes(), "{} has {} bytes, not {}", show(buffer.type),
            buffer.type.bytes(), bytes);
    if (const auto done =
            buffer.device->download(buffer, list(static_cast<char*>(data), bytes, "data")))
      done->wait();
  });
}

void anygpu_tensor_free(anygpu_tensor* tensor) { delete tensor; }

anygpu_error* anygpu_model_load(anygpu_device* device, const char* path, const char* weights_path,
                                anygpu_model** model) {
  return guarded([&] {
    anygpu_model*& made = given(model, "model");
    made = new anygpu_model(
        device_of(device),
        anygpu::load_model_file(anygpu::path_of(&given(path, "path")),
                                anygpu::path_of(weights_path != nullptr ? weights_path : "")));
  });
}

anygpu_error* anygpu_model_load_bytes(anygpu_device* device, const void* data, size_t bytes,
                                      anygpu_model** model) {
  return guarded([&] {
    anygpu_model*& made = given(model, "model");
    made = new anygpu_model(
        device_of(device),
        anygpu::load_model({list(static_cast<const char*>(data), bytes, "data").data(), bytes},
                           {}));
  });
}

size_t anygpu_model_input_count(const anygpu_model* model) { return model->inputs.size(); }
size_t anygpu_model_output_count(const anygpu_model* model) { return model->outputs.size(); }
const anygpu_port* anygpu_model_input(const anygpu_model* model, size_t number) {
  return port_at(model->inputs, number);
}
const anygpu_port* anygpu_model_output(const anygpu_model* model, size_t number) {
  return port_at(model->outputs, number);
}

const char* anygpu_model_fact_name(const anygpu_model* model, size_t number) {
  return number < model->facts.size() ? model->facts[number].first.c_str() : nullptr;
}
const char* anygpu_model_fact(const anygpu_model* model, size_t number) {
  return number < model->facts.size() ? model->facts[number].second.c_str() : nullptr;
}

anygpu_error* anygpu_model_run(anygpu_model* model, const anygpu_tensor* const* inputs,
                               size_t input_count, anygpu_tensor** outputs, size_t output_count) {
  return guarded([&] {
    require(output_count == given(model, "model").outputs.size(),
            "the model gives {} outputs, not {}", model->outputs.size(), output_count);
    const std::span places = list(outputs, output_count, "outputs");
    const auto results = model->session.run(anygpu::mapped(
        list(inputs, input_count, "inputs"),
        [&](const anygpu_tensor* input) { return given(input, "an input").buffer; }));
    for (size_t i = 0; i < output_count; ++i) places[i] = new anygpu_tensor{results[i]};
  });
}

void anygpu_model_free(anygpu_model* model) { delete model; }

// The same library is a plug-in provider of ONNX Runtime, which looks for these two names.
// NOLINTBEGIN(readability-identifier-naming)
namespace ort = anygpu::provider::abi;

extern "C" ANYGPU_API ort::Status* CreateEpFactories(const char* /*name*/, const ort::ApiBase* base,
                                                     const void* /*logger*/, ort::EpFactory** made,
                                                     size_t /*room*/, size_t* count) {
  ort::Status* status = anygpu::provider::create_factory(*base, *made);
  *count = status == nullptr ? 1 : 0;
  return status;
}

extern "C" ANYGPU_API ort::Status* ReleaseEpFactory(ort::EpFactory* /*factory*/) { return nullptr; }
// NOLINTEND(readability-identifier-naming)
