#include "python/recorder_module.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "python/recorder_bridge.hpp"
#include "python/recorder_signals.hpp"
#include "python/torch_calls.hpp"
#include "python/torch_guard.hpp"
#include "python/without_gil.hpp"

namespace nb = nanobind;
namespace bridge = anygpu::bridge;
using anygpu::aten::Description;
using anygpu::aten::Layout;
using anygpu::lazy::Cell;

namespace {

/// A context in which this thread draws from a stream of its own.
struct OwnGenerator {
  int64_t seed;
};

std::span<char> bytes_at(uintptr_t address, int64_t count) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): PyTorch gives addresses as numbers.
  return {reinterpret_cast<char*>(address), static_cast<size_t>(count)};
}

}  // namespace

void bind_lazy(nb::module_& module) {
  nb::set_leak_warnings(false);  // PyTorch keeps its kernels, and so their recipes, to the end.
  nb::class_<Cell>(module, "Cell")
      .def_ro("bytes", &Cell::bytes)
      .def("assign", [](Cell& cell, const Cell& other) { cell = other; });
  nb::class_<OwnGenerator>(module, "OwnGenerator")
      .def(nb::init<int64_t>())
      .def("__enter__", [](const OwnGenerator& own) { bridge::push_generator(own.seed); })
      .def("__exit__", [](const OwnGenerator&, const nb::args&) { bridge::pop_generator(); });
  const nb::class_<RecipeHandle> recipe(module, "Recipe");
  bind_torch_calls(module);
  module.def("make_guard_native", &make_guard_native);
  module.def("give_pinned_allocator", &give_pinned_allocator);
  nb::class_<Layout>(module, "Layout")
      .def(nb::init<std::string, std::vector<int64_t>, std::vector<int64_t>, int64_t, int64_t, int,
                    int>());

  module.def("lower", [](const std::string& name, const decltype(Description::tensors)& tensors,
                         const decltype(Description::integers)& integers,
                         const decltype(Description::words)& words,
                         const decltype(Description::numbers)& numbers,
                         const std::string& common_dtype, const std::vector<Layout>& results,
                         int cells) {
    const auto lowered = result_between_signals([&] {
      return bridge::lower({name, tensors, integers, words, numbers, common_dtype, results, cells});
    });
    return std::pair(wrapped(lowered.recipe), lowered.depends_on_numbers);
  });
  module.def("device_count", &bridge::device_count);
  module.def("start_recorder", [](int device) {
    return result_between_signals([&] { return bridge::start_recorder(device); });
  });
  module.def("lowered_ops", &bridge::lowered_ops);

  module.def("upload", [](uintptr_t address, int64_t count) {
    return result_between_signals([&] { return bridge::upload(bytes_at(address, count)); });
  });
  module.def("download", [](const Cell& cell, uintptr_t address) {
    const std::function<void()> wait = result_between_signals(
        [&] { return bridge::download(cell, bytes_at(address, cell.bytes)); });
    const WithoutGil unlocked;
    wait();
  });
  module.def("flush", [] { between_signals(bridge::flush); });
  module.def("cut", &bridge::cut);
  module.def("set_updating",
             [](bool is_updating) { between_signals([=] { bridge::set_updating(is_updating); }); });
  module.def("check", [] { between_signals(bridge::check); });
  module.def("start_timing", [] { between_signals(bridge::start_timing); });
  module.def("stop_timing", &bridge::stop_timing);
  module.def("random_state", &bridge::random_state);
  module.def("set_random_state", &bridge::set_random_state);
  module.def("memory", &bridge::memory);
  module.def("release_memory", &bridge::release_memory);
  module.def("reset_peak_memory", &bridge::reset_peak_memory);
  module.def("count_host_fallback", &bridge::count_host_fallback);
}
