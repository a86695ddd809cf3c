#include "backend/backend.hpp"

#include <atomic>

#include "backend/opencl/opencl.hpp"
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
  static const auto* const backends = new std::vector<const Backend*>{new opencl::OpenCL};
  return *backends;
}

std::vector<DeviceInfo> discover_devices() {
  std::vector<DeviceInfo> found;
  for (const Backend* backend : all()) found = concat(found, backend->devices());
  for (size_t i = 0; i < found.size(); ++i)
    found[i].address = text("{}\n{}", i, found[i].identity());
  return found;
}

void note_drivers_loaded() { forks_at_loading = fork_count(); }

bool is_forked_child() { return forks_at_loading >= 0 && forks_at_loading != fork_count(); }

void refuse_forked_child() {
  require(
      !is_forked_child(),
      "this process was forked from one that had used OpenCL, and no driver survives that. Keep "
      "the device's work in the parent, or use multiprocessing's 'spawn' method.");
}

}  // namespace anygpu::backend
