#pragma once

// The programs of the self-test, and what is done without when one of them goes wrong.

#include "compiler/compile.hpp"

namespace anygpu {

/// A small program whose results on a device are held against the interpreter's.
struct Check {
  Program program;
  std::vector<std::string> suspects;  ///< What to do without if it fails, in turn.
  double tolerance = 1e-4;            ///< With 0, the inputs are whole numbers.
  Strategy strategy{.specialization = Specialization::Always};
  double last_inputs_scale = 1;
};

/// Of what every program needs.
std::vector<Check> basic_checks();

Check check_for(const Variant& variant, const DeviceProfile& device);

/// One of each kind that the device has.
std::vector<Variant> usual_variants(const DeviceProfile& device);

/// Nothing if the profile avoids it already, or would be left with no tile.
std::optional<DeviceProfile> without(DeviceProfile profile, const std::string& suspect);

}  // namespace anygpu
