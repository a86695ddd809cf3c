#include "python/custom_module.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/lists.hpp"
#include "python/custom_bridge.hpp"
#include "python/without_gil.hpp"

namespace nb = nanobind;
namespace bridge = anygpu::bridge;

namespace {

template <class Byte>
using Arrays = std::vector<nb::ndarray<Byte, nb::ndim<1>, nb::c_contig, nb::device::cpu>>;

template <class Char, class Byte>
std::vector<std::span<Char>> spans_of(const Arrays<Byte>& arrays) {
  return anygpu::mapped(arrays, [](const auto& array) {
    return std::span(reinterpret_cast<Char*>(array.data()), array.size());
  });
}

}  // namespace

void bind_custom_ops(nb::module_& module) {
  module.def("custom_results", &bridge::custom_results);
  module.def("run_custom", [](const std::string& op, const std::vector<bridge::ArrayType>& types,
                              const Arrays<const uint8_t>& inputs, const Arrays<uint8_t>& results) {
    const WithoutGil released;
    bridge::run_custom(op, types, spans_of<const char>(inputs), spans_of<char>(results));
  });
}
