#include "runtime/exit.hpp"

#include "base/error.hpp"
#include "base/interrupt.hpp"
#include "base/system.hpp"
#include "runtime/background.hpp"
#include "runtime/device_choice.hpp"

namespace anygpu {

void prepare_for_exit() {
  if (backend::is_forked_child()) return;
  Background::stop_all();
  for (const Device* device : open_devices()) {
    try {
      device->finish();
    } catch (const Error& error) {  // A lost device has no work left.
      if (error.fault() == Fault::Interrupted) throw;
    }
  }
}

void prepare_at_exit() {
  call_first_at_exit([] {
    const Uninterruptible since_the_host_is_gone;
    prepare_for_exit();
  });
}

}  // namespace anygpu
