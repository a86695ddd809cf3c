#include "backend/backend.hpp"

#include <atomic>

#include "backend/opencl/opencl.hpp"
#include "backend/vulkan/vulkan.hpp"
#include "base/error.hpp"
#include "base/system.hpp"

namespace anygpu::backend {
namespace {

std::atomic<int> forks_at_loading = -1;

}  // namespace

std::string DeviceInfo::identity() const {
  return text("{}\n{}\n{}\n{}\n", profile.name, platform, driver, build_options);
}

const std::vector<const Backend*>& all() {
  // Never destroyed: frameworks call us while the process ends.
  static const auto* const backends =
      new std::vector<const Backend*>{new opencl::OpenCL, new vulkan::Vulkan};
  return *backends;
}

std::vector<DeviceInfo> discover_devices(
    const std::function<bool(const std::vector<DeviceInfo>&)>& are_enough) {
  std::vector<DeviceInfo> found;
  for (const Backend* backend : all()) {
    for (DeviceInfo& device : backend->devices()) {
      device.address = text("{}\n{}", found.size(), device.identity());
      found.push_back(std::move(device));
    }
    if (are_enough && are_enough(found)) break;
  }
  return found;
}

// A layer's name is the user's text: only characters that cannot end a comment are kept.
std::string comment_on(const Source& kernel) {
  if (!kernel.origin) return "";
  std::string kept = kernel.origin->substr(0, 200);
  for (char& letter : kept) {
    const bool is_plain = (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
                          (letter >= '0' && letter <= '9') ||
                          std::string_view(" ()./:-").find(letter) != std::string_view::npos;
    if (!is_plain) letter = '_';
  }
  return text("// {}\n", kept);
}

void note_drivers_loaded() { forks_at_loading = fork_count(); }

bool is_forked_child() { return forks_at_loading >= 0 && forks_at_loading != fork_count(); }

void refuse_forked_child() {
  require(!is_forked_child(),
          "this process was forked from one that had used a GPU's driver, and no driver survives "
          "that. Keep "
          "the device's work in the parent, or use multiprocessing's 'spawn' method.");
}

}  // namespace anygpu::backend
