#pragma once

#include "runtime/device.hpp"

namespace anygpu {

/// The position of the device that the request names: an index, "gpu", "cpu", or part of its name
/// or its platform's. Among several matches, and for an empty request, the best GPU wins. An empty
/// request never gives a CPU. Errors say what there is, and what to do.
int choose_device(const std::vector<opencl::DeviceInfo>& devices, std::string_view request);

/// ANYGPU_DEVICE, or else the saved choice; empty if there is neither.
std::string requested_device();

/// The process's device, which all front ends share. It is opened by the first call, and stays
/// open.
Device& shared_device();
/// Null before that.
Device* shared_device_if_open();
/// Makes it time each launch. Call it before the device is opened.
void time_shared_device();

}  // namespace anygpu
