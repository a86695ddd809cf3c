#include "frontends/models/session/exit.hpp"

#include <cstdlib>

#include "base/error.hpp"
#include "runtime/device_choice.hpp"

namespace anygpu::inference {

void finish_devices_at_exit() {
  [[maybe_unused]] static const int once = std::atexit([] {
    for (const Device* device : open_devices()) {
      try {
        device->finish();
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the device is lost.
      }
    }
  });
}

}  // namespace anygpu::inference
