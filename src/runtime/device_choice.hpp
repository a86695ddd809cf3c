#pragma once

#include "runtime/device.hpp"

namespace anygpu {

/// The position of the device that the request names: an index, "gpu", "cpu", or part of its name
/// or its platform's. Among several matches, and for an empty request, the best GPU of the first
/// back end that has a match wins. An empty request never gives a CPU. Errors say what there is,
/// and what to do.
int choose_device(const std::vector<backend::DeviceInfo>& devices, std::string_view request);

/// That device, and then the other matches under the same driver. A list of indices, as in "1,0",
/// gives just those.
std::vector<int> choose_devices(const std::vector<backend::DeviceInfo>& devices,
                                std::string_view request);

/// The start of the list of devices, as far as the request needs it. Later back ends' drivers are
/// not loaded, and so can do no harm.
std::vector<backend::DeviceInfo> devices_for(std::string_view request);

/// The device under the limits of ANYGPU_MEMORY_LIMIT and ANYGPU_DEV_PROFILE.
backend::DeviceInfo with_requested_limits(backend::DeviceInfo info);

/// ANYGPU_DEVICE, or else the saved choice; empty if there is neither.
std::string requested_device();

/// The process's devices, which all front ends share.
const std::vector<backend::DeviceInfo>& shared_devices();
/// One of those. It is tested and opened by the first call, and stays open.
Device& shared_device(int number = 0);
/// The ones that are open.
std::vector<Device*> open_devices();

}  // namespace anygpu
