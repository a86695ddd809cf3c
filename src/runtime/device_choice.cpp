#include "runtime/device_choice.hpp"

#include <map>
#include <mutex>
#include <sstream>
#include "base/error.hpp"
#include "base/settings.hpp"
#include "base/system.hpp"
#include "runtime/exit.hpp"
#include "runtime/self_test.hpp"
#include "target/families.hpp"

namespace anygpu {
namespace {

using backend::DeviceInfo;

/// Never destroyed: frameworks free their arrays late, and drivers unload in no fixed order.
struct Opened {
  std::mutex mutex;
  std::map<int, Device*> devices;
};

Opened& opened() {
  static auto* const all = new Opened;
  return *all;
}

bool matches(const DeviceInfo& device, int64_t index, const std::string& request) {
  if (request.empty() || request == "gpu") return device.is_gpu;
  if (request == "cpu") return device.profile.is_cpu;
  // A longer number is part of a name, as in "580".
  if (request.size() <= 2 && request.find_first_not_of("0123456789") == std::string::npos) {
    return std::stoi(request) == index;
  }
  return lower_case(text("{} ({})", device.profile.name, device.platform)).find(request) !=
         std::string::npos;
}

int best_match(const std::vector<DeviceInfo>& devices, std::string_view request) {
  const std::string wanted = lower_case(trim(request));
  const Ints all = sequence(std::ssize(devices));
  const Ints found = filtered(all, [&](int64_t i) { return matches(devices[i], i, wanted); });
  if (!found.empty()) {
    return static_cast<int>(std::ranges::max(found, {}, [&](int64_t i) {
      return std::tuple(devices[i].backend == devices[found[0]].backend, devices[i].is_gpu,
                        !devices[i].is_integrated,
                        devices[i].profile.operations_per_second() * devices[i].preference);
    }));
  }
  const std::string listed =
      join(all, ", ", [&](int64_t i) { return text("{}: {}", i, devices[i].profile.name); });
  const std::string kind =
      join(backend::all(), " or ", [](const auto* one) { return one->name(); });
  const std::string advice =
      text("install your GPU's {} driver (`anygpu doctor` says which)", kind);
  require(!devices.empty(), "no {} device was found: {}", kind, advice);
  require(!wanted.empty(), "no {} GPU was found: {}, or set ANYGPU_DEVICE to one of {}", kind,
          advice, listed);
  fail(Fault::InvalidInput,
       "no {} device matches '{}': set ANYGPU_DEVICE, or run `anygpu setup`, to choose from {}",
       kind, trim(request), listed);
}

}  // namespace

std::vector<int> choose_devices(const std::vector<DeviceInfo>& devices, std::string_view request) {
  std::vector<int> chosen;
  if (request.find(',') != std::string_view::npos &&
      request.find_first_not_of("0123456789, \t") == std::string_view::npos) {
    std::istringstream list{std::string(request)};
    for (std::string index; std::getline(list, index, ',');) {
      if (!trim(index).empty()) add_once(chosen, best_match(devices, index));
    }
    if (!chosen.empty()) return chosen;
  }
  chosen = {best_match(devices, request)};
  for (int i = 0; i < std::ssize(devices); ++i) {
    if (devices[i].platform == devices[chosen[0]].platform &&
        matches(devices[i], i, lower_case(trim(request))))
      add_once(chosen, i);
  }
  return chosen;
}

int choose_device(const std::vector<DeviceInfo>& devices, std::string_view request) {
  return choose_devices(devices, request)[0];
}

std::vector<DeviceInfo> devices_for(std::string_view request) {
  return backend::discover_devices([&](const std::vector<DeviceInfo>& found) {
    try {
      return !choose_devices(found, request).empty();
    } catch (const Error&) {
      return false;
    }
  });
}

DeviceInfo with_requested_limits(DeviceInfo info) {
  DeviceProfile& profile = info.profile;
  // Compiling for a known card on another device lets its kernels be tested there.
  if (const auto card = environment("ANYGPU_DEV_PROFILE")) {
    const DeviceProfile real = std::exchange(profile, known_profile(*card));
    profile.name = text("{}, as {}", real.name, profile.name);
    profile.memory_bytes = std::min(profile.memory_bytes, real.memory_bytes);
    profile.max_allocation_bytes =
        std::min(profile.max_allocation_bytes, real.max_allocation_bytes);
    profile.has_float64 &= real.has_float64;
    if (profile.matrix_unit != real.matrix_unit) profile.matrix_unit.reset();
  }
  if (const auto size = environment("ANYGPU_DEV_SUBGROUP"))
    profile.subgroup_size = power_below(std::max<int64_t>(read_bytes(*size).value_or(1), 1));
  if (const auto word = environment("ANYGPU_MEMORY_LIMIT")) {
    const int64_t limit = read_bytes(*word).value_or(0);
    require(limit >= int64_t{1} << 20,
            "ANYGPU_MEMORY_LIMIT is a size of 1M or more, as in 900M or 2GiB; not '{}'", *word);
    profile.memory_bytes = std::min(profile.memory_bytes, limit);
  }
  return info;
}

std::string requested_device() {
  const auto variable = environment("ANYGPU_DEVICE");
  return variable ? *variable : load_settings(settings_path()).device;
}

const std::vector<DeviceInfo>& shared_devices() {
  static const std::vector<DeviceInfo> chosen = [] {
    const std::vector<DeviceInfo> devices = devices_for(requested_device());
    return mapped(pick(devices, choose_devices(devices, requested_device())),
                  with_requested_limits);
  }();
  return chosen;
}

Device& shared_device(int number) {
  const std::scoped_lock lock(opened().mutex);
  auto& devices = opened().devices;
  if (!devices.contains(number)) {
    const DeviceOptions options{.tuning = requested_tuning(), .tests_variants = true};
    devices.emplace(number, open_tested(shared_devices().at(number), options).release());
    prepare_at_exit();
  }
  return *devices.at(number);
}

std::vector<Device*> open_devices() {
  const std::scoped_lock lock(opened().mutex);
  return mapped(opened().devices, [](const auto& entry) { return entry.second; });
}

}  // namespace anygpu
