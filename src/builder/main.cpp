// anygpu-builder: builds kernels for the process that started it. See runtime/builders.hpp.

#include <cstdlib>
#include <thread>

#include "backend/backend.hpp"
#include "base/archive.hpp"
#include "base/child.hpp"

namespace anygpu {
namespace {

struct Greeting {
  int parent_id;
  int64_t seats;
  std::string address;
};

template <class Value>
Value receive(const Channel& parent) {
  const std::optional<std::string> message = parent.receive();
  require(message.has_value(), "the parent has gone");
  return archive::Reader<>{.bytes = *message}.read<Value>();
}

void serve(const Channel& parent) {
  const auto [parent_id, seats, address] = receive<Greeting>(parent);
  if (seats > 0 && !take_seat(seats)) {
    parent.send("no seat");
    return;
  }
  // A forked child of the parent may keep the channel open, and a build does not look at it.
  std::thread([id = parent_id] {
    wait_for_end_of_parent(id);
    std::_Exit(0);
  }).detach();
  const std::vector<backend::DeviceInfo> devices =
      backend::discover_devices([wanted = address](const auto& found) {
        return std::ranges::count(found, wanted, &backend::DeviceInfo::address) > 0;
      });
  const auto device = std::ranges::find(devices, address, &backend::DeviceInfo::address);
  if (device == devices.end()) return;
  const std::unique_ptr<backend::Context> context = device->backend->open(*device);
  for (std::string binary; parent.send(binary);) {
    binary = context->build(receive<std::vector<backend::Source>>(parent))->binary();
    // Some binaries are compiled further as they are loaded. The driver's own cache keeps the
    // result, so the parent is spared that too.
    if (binary.empty() || !context->load(binary)) return;
  }
}

}  // namespace
}  // namespace anygpu

int main() try {
  anygpu::serve(*anygpu::channel_to_parent());
  return 0;
} catch (...) {
  return 1;  // The parent builds those kernels itself, and reports what is wrong.
}
