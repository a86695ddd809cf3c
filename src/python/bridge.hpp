#pragma once

// All that the shared library exports. It is for the Python module of the same build, and is no
// public interface.

#include <cstdint>
#include <exception>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#ifndef _WIN32
#define ANYGPU_EXPORT __attribute__((visibility("default")))
#elif defined(ANYGPU_BUILDING_LIBRARY)
#define ANYGPU_EXPORT __declspec(dllexport)
#else
#define ANYGPU_EXPORT __declspec(dllimport)
#endif

namespace anygpu::bridge {

/// Becomes a dict.
using Record = std::map<std::string, std::variant<bool, int64_t, double, std::string>>;

ANYGPU_EXPORT std::vector<Record> devices();
ANYGPU_EXPORT int choose_device(const std::string& request);
ANYGPU_EXPORT std::string requested_device();
/// Returns the path of the settings.
ANYGPU_EXPORT std::string save_device(const std::string& request);
/// Runs all known-answer tests anew, and lists their verdicts. If `must_pass`, warns and fails as
/// opening the device would.
ANYGPU_EXPORT std::vector<Record> self_test(int index, bool must_pass);
/// What the compiler makes of a device.
ANYGPU_EXPORT Record limits(int index);

/// Opens the process's device if need be, and describes it.
ANYGPU_EXPORT Record open_device();
ANYGPU_EXPORT void abandon_compiles();
/// Waits for all queued work, if the device is open.
ANYGPU_EXPORT void finish();
ANYGPU_EXPORT void prepare_for_exit();
ANYGPU_EXPORT const void* pjrt_api();

/// See frontends/xla/tensorflow/plugin.hpp.
ANYGPU_EXPORT void register_tensorflow(const std::string& library, const std::string& framework,
                                       const std::string& client_maker,
                                       const std::string& own_library);
ANYGPU_EXPORT bool offer_to_tensorflow(bool is_offered);
ANYGPU_EXPORT void seed_draws(uint64_t seed);

/// How the library calls back into Python: see base/interrupt.hpp and runtime/host_calls.hpp.
struct Hooks {
  bool (*is_interrupted)() = nullptr;
  void (*postpone_interrupts)() = nullptr;
  std::vector<std::string> (*call_host)(int64_t, const std::vector<std::string>&) = nullptr;
};
ANYGPU_EXPORT void set_hooks(const Hooks& hooks);
/// Throws the library's own kind of error, for a hook that fails.
[[noreturn]] ANYGPU_EXPORT void refuse(const std::string& message);
/// The same for one that was interrupted.
[[noreturn]] ANYGPU_EXPORT void interrupt();

/// The message of an exception that the library threw. Where the library and the module each have
/// their own copy of the C++ runtime, as on macOS, neither knows the types of the other's
/// exceptions.
ANYGPU_EXPORT std::optional<std::string> message_of(const std::exception_ptr& thrown);

ANYGPU_EXPORT Record stats();
ANYGPU_EXPORT void take_times();
ANYGPU_EXPORT std::vector<Record> take_timed_launches();
ANYGPU_EXPORT Record ceilings();
/// These return how many results there were.
ANYGPU_EXPORT int64_t import_tuning(const std::string& path);
ANYGPU_EXPORT int64_t export_tuning(const std::string& path);
ANYGPU_EXPORT Record cache_info();
ANYGPU_EXPORT void cache_clear();

/// Compiles StableHLO for a known card, with no device; or for the chosen one, if that is empty.
/// Each kernel is a whole program.
ANYGPU_EXPORT std::vector<Record> kernels_for(const std::string& bytecode,
                                              const std::string& profile);

}  // namespace anygpu::bridge
