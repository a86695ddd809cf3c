#include "runtime/device_choice.hpp"

#include "base/error.hpp"
#include "base/settings.hpp"
#include "base/system.hpp"

namespace anygpu {
namespace {

using opencl::DeviceInfo;

std::atomic<Device*> opened = nullptr;
std::atomic<bool> takes_times = false;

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

/// Compiling for a known card on another device lets its kernels be tested there.
DeviceInfo with_requested_profile(DeviceInfo info) {
  if (const auto name = environment("ANYGPU_DEV_PROFILE")) {
    const DeviceProfile real = std::exchange(info.profile, known_profile(*name));
    info.profile.name = text("{}, as {}", real.name, info.profile.name);
    info.profile.memory_bytes = real.memory_bytes;
    info.profile.max_allocation_bytes =
        std::min(info.profile.max_allocation_bytes, real.max_allocation_bytes);
  }
  return info;
}

}  // namespace

int choose_device(const std::vector<DeviceInfo>& devices, std::string_view request) {
  const std::string wanted = lower_case(trim(request));
  const Ints all = sequence(std::ssize(devices));
  const Ints found = those(all, [&](int64_t i) { return matches(devices[i], i, wanted); });
  if (!found.empty()) {
    return static_cast<int>(std::ranges::max(found, {}, [&](int64_t i) {
      return std::tuple(devices[i].is_gpu, !devices[i].is_integrated,
                        devices[i].profile.operations_per_second());
    }));
  }
  const std::string listed =
      join(all, ", ", [&](int64_t i) { return text("{}: {}", i, devices[i].profile.name); });
  require(!devices.empty(), "no OpenCL device was found: install your GPU's OpenCL driver");
  require(!wanted.empty(),
          "no OpenCL GPU was found: install your GPU's OpenCL driver, or set ANYGPU_DEVICE to one "
          "of {}",
          listed);
  fail(Fault::InvalidInput,
       "no OpenCL device matches '{}': set ANYGPU_DEVICE, or run `anygpu setup`, to choose from {}",
       trim(request), listed);
}

std::string requested_device() {
  const auto variable = environment("ANYGPU_DEVICE");
  return variable ? *variable : load_settings(settings_path()).device;
}

Device& shared_device() {
  // Never destroyed: frameworks free their arrays late, and drivers unload in no fixed order.
  static Device* const device = [] {
    const std::vector<DeviceInfo> devices = opencl::discover_devices();
    const DeviceInfo& chosen = devices[choose_device(devices, requested_device())];
    const DeviceOptions options{.take_times = takes_times, .tuning = requested_tuning()};
    opened = new Device(with_requested_profile(chosen), options);
    return opened.load();
  }();
  return *device;
}

void time_shared_device() {
  require(opened == nullptr, "the device is open already, and does not take times");
  takes_times = true;
}

Device* shared_device_if_open() { return opened; }

}  // namespace anygpu
