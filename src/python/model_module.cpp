// Models and their tensors, over the C API.
#include "python/model_module.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include "anygpu/anygpu.hpp"
#include "python/without_gil.hpp"

namespace nb = nanobind;
using anygpu::Device;
using anygpu::Error;
using anygpu::Model;
using anygpu::Tensor;

namespace {

template <class Byte>
using Bytes = nb::ndarray<Byte, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

void raise_in_python(const Error& error) {
  // module.cpp has left the KeyboardInterrupt as a pending call.
  if (error.code() == ANYGPU_INTERRUPTED && Py_MakePendingCalls() != 0) return;
  PyObject* kind = PyExc_RuntimeError;
  if (error.code() == ANYGPU_INVALID_INPUT) kind = PyExc_ValueError;
  if (error.code() == ANYGPU_UNSUPPORTED) kind = PyExc_NotImplementedError;
  if (error.code() == ANYGPU_OUT_OF_MEMORY) kind = PyExc_MemoryError;
  PyErr_Format(kind, "%s", error.what());  // This replaces bytes that are not UTF-8.
}

/// A tuple for each: its name, its element type, and the size and name of each dimension.
nb::list describe(const std::vector<const anygpu_port*>& ports) {
  nb::list described;
  for (const anygpu_port* port : ports) {
    nb::list dims;
    for (int32_t dim = 0; dim < port->rank; ++dim)
      dims.append(nb::make_tuple(port->sizes[dim], nb::bytes(port->size_names[dim])));
    described.append(nb::make_tuple(nb::bytes(port->name), port->type, dims));
  }
  return described;
}

}  // namespace

void bind_models(nb::module_& module) {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*state*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      raise_in_python(error);
    }
  });
  const nb::call_guard<WithoutGil> without_gil;

  nb::class_<Tensor>(module, "Tensor")
      .def_prop_ro("type", &Tensor::type)
      .def_prop_ro("shape", &Tensor::sizes)
      .def(
          "read_into",
          [](const Tensor& tensor, const Bytes<uint8_t>& data) {
            Error::check(anygpu_tensor_read(tensor.get(), data.data(), data.size()));
          },
          without_gil);
  module.def(
      "upload_tensor",
      [](int32_t type, const std::vector<int64_t>& shape, const Bytes<const uint8_t>& data) {
        return Tensor(Device(), type, shape, data.data(), data.size());
      },
      without_gil);

  nb::class_<Model>(module, "Model")
      .def_prop_ro("inputs", [](const Model& model) { return describe(model.inputs()); })
      .def_prop_ro("outputs", [](const Model& model) { return describe(model.outputs()); })
      .def_prop_ro("facts",
                   [](const Model& model) {
                     nb::dict facts;
                     for (size_t i = 0; anygpu_model_fact(model.get(), i) != nullptr; ++i)
                       facts[nb::bytes(anygpu_model_fact_name(model.get(), i))] =
                           nb::bytes(anygpu_model_fact(model.get(), i));
                     return facts;
                   })
      .def("run", &Model::run, without_gil);
  module.def("load_model_file", [](const nb::bytes& path, const nb::bytes& weights) {
    const std::pair<std::string, std::string> names(path.c_str(), weights.c_str());
    const WithoutGil released;
    return Model(Device(), names.first, names.second);
  });
  module.def(
      "load_model",
      [](const Bytes<const uint8_t>& data) {
        anygpu_model* model = nullptr;
        Error::check(anygpu_model_load_bytes(Device().get(), data.data(), data.size(), &model));
        return Model(model);
      },
      without_gil);
}
