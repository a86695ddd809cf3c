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
#include "python/torch_short_cut.hpp"
#include "python/torch_storages.hpp"

namespace nb = nanobind;
namespace bridge = anygpu::bridge;
using anygpu::aten::Description;
using anygpu::aten::Layout;

namespace {

/// A context in which this thread draws from a stream of its own.
struct OwnGenerator {
  int64_t seed;
};

}  // namespace

void bind_lazy(nb::module_& module) {
  nb::set_leak_warnings(false);  // PyTorch keeps its kernels, and so their recipes, to the end.
  nb::class_<OwnGenerator>(module, "OwnGenerator")
      .def(nb::init<int64_t>())
      .def("__enter__", [](const OwnGenerator& own) { bridge::push_generator(own.seed); })
      .def("__exit__", [](const OwnGenerator&, const nb::args&) { bridge::pop_generator(); });
  const nb::class_<RecipeHandle> recipe(module, "Recipe");
  bind_torch_storages(module);
  bind_torch_calls(module);
  bind_torch_short_cut(module);
  module.def("make_guard_native", &make_guard_native);
  module.def("give_pinned_allocator", &give_pinned_allocator);
  nb::class_<Layout>(module, "Layout")
      .def(nb::init<std::string, std::vector<int64_t>, std::vector<int64_t>, int64_t, int64_t, int,
                    int>());

  nb::class_<Description>(module, "Description")
      .def("__init__",
           [](Description* made, std::string name, decltype(Description::integers) integers,
              decltype(Description::words) words, decltype(Description::numbers) numbers,
              std::string common_dtype, int cells) {
             new (made) Description{std::move(name),
                                    {},
                                    std::move(integers),
                                    std::move(words),
                                    std::move(numbers),
                                    std::move(common_dtype),
                                    {},
                                    cells};
           });
  module.def("lower", [](Description description, decltype(Description::tensors) tensors,
                         std::vector<Layout> results) {
    description.tensors = std::move(tensors);
    description.results = std::move(results);
    const auto lowered = result_between_signals([&] { return bridge::lower(description); });
    return std::pair(wrapped(lowered.recipe), lowered.depends_on_numbers);
  });
  module.def("device_count", &bridge::device_count);
  module.def("start_recorder", [](int device) {
    return result_between_signals([&] { return bridge::start_recorder(device); });
  });
  module.def("lowered_ops", &bridge::lowered_ops);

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
