#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <chrono>
#include <memory>

#include "python/bridge.hpp"
#include "python/custom_module.hpp"
#include "python/model_module.hpp"
#include "python/recorder_module.hpp"
#include "python/recorder_signals.hpp"
#include "python/without_gil.hpp"

namespace nb = nanobind;
namespace bridge = anygpu::bridge;

namespace {

unsigned long main_thread = 0;
PyObject* memory_error = nullptr;

/// Only that thread sees signals, and another that asked for the lock at exit would be killed.
bool is_main_thread() { return PyThread_get_thread_ident() == main_thread; }

nb::handle interrupts() {
  static const nb::handle module = nb::module_::import_("anygpu._interrupts").release();
  return module;
}

/// A framework's error is about to pass through the library. This has the main thread raise the
/// given exception in its place.
void raise_later(nb::python_error&& error) {
  try {
    interrupts().attr("wake_at_next_error")();
  } catch (const nb::python_error&) {  // NOLINT(bugprone-empty-catch): one interrupt is enough.
  }
  const auto raise = [](void* kept) {
    std::unique_ptr<nb::python_error>(static_cast<nb::python_error*>(kept))->restore();
    return -1;
  };
  Py_AddPendingCall(raise, new nb::python_error(std::move(error)));
}

/// When the main thread next looks for signals, for which it may have to wait for the lock.
std::chrono::steady_clock::duration next_look;

bool is_interrupted() {
  if (!is_main_thread()) return false;
  if (is_recorder_at_work) return has_pending_interrupt();
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  if (now < next_look) return false;
  next_look = now + std::chrono::milliseconds(100);
  const nb::gil_scoped_acquire lock;
  try {
    if (PyErr_CheckSignals() != 0) nb::raise_python_error();
    interrupts().attr("raise_postponed")();
    return false;
  } catch (nb::python_error& error) {
    raise_later(std::move(error));
    return true;
  }
}

/// Takes a step of postponing. A signal's handler may raise in any Python code, that step too, and
/// what it raises is the very thing to postpone.
template <class Step>
void postponing(const Step& step) {
  constexpr int most_attempts = 8;
  nb::object raised;
  for (int attempt = 0; attempt < most_attempts; ++attempt) {
    try {
      if (raised.is_valid()) {
        interrupts().attr("postpone")(raised);
      } else {
        step();
      }
      return;
    } catch (const nb::python_error& error) {
      raised = nb::borrow(error.value());
    }
  }
}

void postpone_interrupts() {
  if (!is_main_thread()) return;
  const nb::gil_scoped_acquire lock;
  // Once this is dropped, Python ends the postponing where it would next have raised an interrupt.
  const nb::capsule token(&main_thread, [](void* /*unused*/) noexcept {
    const auto end = [](void* /*unused*/) {
      postponing([] { interrupts().attr("end")(); });
      return 0;
    };
    Py_AddPendingCall(end, nullptr);
  });
  postponing([&] { interrupts().attr("begin")(token); });
}

std::vector<std::string> call_host(int64_t function, const std::vector<std::string>& operands) {
  const nb::gil_scoped_acquire lock;
  try {
    nb::list given;
    for (const std::string& operand : operands)
      given.append(nb::bytes(operand.data(), operand.size()));
    std::vector<std::string> results;
    for (const nb::handle result :
         nb::module_::import_("anygpu._jax.host_calls").attr("call")(function, given)) {
      const auto bytes = nb::cast<nb::bytes>(result);
      results.emplace_back(bytes.c_str(), bytes.size());
    }
    return results;
  } catch (nb::python_error& error) {
    if (!error.matches(PyExc_KeyboardInterrupt) || !is_main_thread())
      bridge::refuse(std::string("a callback failed: ") + error.what());
    raise_later(std::move(error));
    bridge::interrupt();
  }
}

/// A message may quote a file's bytes, which need not be UTF-8.
void raise_in_python(std::string_view message) {
  const bool is_short = memory_error != nullptr && message.starts_with("out of memory");
  PyErr_SetObject(
      is_short ? memory_error : PyExc_RuntimeError,
      nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "replace")).ptr());
}

}  // namespace

NB_MODULE(_core, module) {
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  bridge::set_hooks({is_interrupted, postpone_interrupts, call_host});
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*state*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const std::runtime_error& error) {
      raise_in_python(error.what());
    } catch (const std::exception&) {
      throw;
    } catch (...) {
      raise_in_python(bridge::message_of(thrown).value_or("an unknown error"));
    }
  });
  using WithoutLock = nb::call_guard<WithoutGil>;
  bind_custom_ops(module);
  bind_lazy(module);
  bind_models(module);
  module.def("set_memory_error", [](nb::object kind) { memory_error = kind.release().ptr(); });
  module.def("devices", &bridge::devices, WithoutLock());
  module.def("choose_device", &bridge::choose_device, WithoutLock());
  module.def("requested_device", &bridge::requested_device);
  module.def("save_device", &bridge::save_device);
  module.def("self_test", &bridge::self_test, WithoutLock());
  module.def("limits", &bridge::limits, WithoutLock());
  module.def("open_device", &bridge::open_device, WithoutLock());
  module.def("abandon_compiles", &bridge::abandon_compiles);
  module.def("look_for_interrupts_soon", [] { next_look = {}; });
  module.def("finish", &bridge::finish, WithoutLock());
  module.def("prepare_for_exit", &bridge::prepare_for_exit, WithoutLock());
  module.def("pjrt_api", [] { return nb::capsule(bridge::pjrt_api(), "pjrt_c_api"); });
  module.def("register_tensorflow", &bridge::register_tensorflow);
  module.def("offer_to_tensorflow", &bridge::offer_to_tensorflow);
  module.def("seed_draws", &bridge::seed_draws);
  module.def("stats", &bridge::stats);
  module.def("take_timed_launches", &bridge::take_timed_launches, WithoutLock());
  module.def("take_times", &bridge::take_times);
  module.def("ceilings", &bridge::ceilings, WithoutLock());
  module.def("import_tuning", &bridge::import_tuning);
  module.def("export_tuning", &bridge::export_tuning);
  module.def("cache_info", &bridge::cache_info);
  module.def("cache_clear", &bridge::cache_clear);
  module.def("kernels_for", [](const nb::bytes& bytecode, const std::string& profile) {
    return bridge::kernels_for({bytecode.c_str(), bytecode.size()}, profile);
  });
}
