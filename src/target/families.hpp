#pragma once

#include "target/device_profile.hpp"

namespace anygpu {

/// Designs of GPU. OpenCL has no query for what sets them apart.
enum class Family : uint8_t { Gcn, Rdna, Nvidia, Intel, Apple, Mali, Unknown };

/// A profile with the family's lanes, wavefront, registers and local memory for one compute unit.
/// That is the part on which a group runs: for Intel, a subslice of eight execution units.
DeviceProfile family_profile(Family family);

/// Whether what a driver says holds one of the parts, which are in lower case.
bool mentions(std::string_view words, std::initializer_list<const char*> parts);

/// By a device's vendor and name together: layers such as Microsoft's give their own name as the
/// vendor's.
Family family_of(std::string_view vendor_and_name);

/// Whether the name is that of the graphics in an AMD processor, which use the host's memory.
bool is_apu(std::string_view device_name);

/// Whether the card's hardware has DeviceProfile::has_packed_halves.
bool multiplies_pairs(Family family, std::string_view device_name);

/// Cards that we know by their data sheets, under their usual drivers: "rx580" and so on.
std::vector<std::string> known_cards();
DeviceProfile known_profile(std::string_view card);

}  // namespace anygpu
