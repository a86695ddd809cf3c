#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "binding/bridge.hpp"

namespace nb = nanobind;
namespace bridge = anygpu::bridge;

NB_MODULE(_core, module) {
  using WithoutLock = nb::call_guard<nb::gil_scoped_release>;
  module.def("devices", &bridge::devices, WithoutLock());
  module.def("choose_device", &bridge::choose_device, WithoutLock());
  module.def("requested_device", &bridge::requested_device);
  module.def("save_device", &bridge::save_device);
  module.def("self_test", &bridge::self_test, WithoutLock());
  module.def("open_device", &bridge::open_device, WithoutLock());
  module.def("finish", &bridge::finish, WithoutLock());
  module.def("pjrt_api", [] { return nb::capsule(bridge::pjrt_api(), "pjrt_c_api"); });
  module.def("stats", &bridge::stats);
  module.def("take_timed_launches", &bridge::take_timed_launches, WithoutLock());
  module.def("cache_info", &bridge::cache_info);
  module.def("cache_clear", &bridge::cache_clear);
  module.def("kernels_for", [](const nb::bytes& bytecode, const std::string& profile) {
    return bridge::kernels_for({bytecode.c_str(), bytecode.size()}, profile);
  });
}
