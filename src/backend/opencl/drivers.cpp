#include "backend/opencl/drivers.hpp"

#include <array>

#include "base/lists.hpp"
#include "base/system.hpp"

namespace anygpu::opencl {
namespace {

/// Rusticl reads this once, as it lists its platform, and shows no device that is not named. So
/// the list must hold those too that it shows by default.
class RusticlGpus {
 public:
  RusticlGpus() {
    if (is_ours_) set_environment(kVariable, "radeonsi,iris,nouveau,panfrost,asahi,freedreno");
  }
  ~RusticlGpus() {
    if (is_ours_) set_environment(kVariable, nullptr);
  }
  RusticlGpus(const RusticlGpus&) = delete;
  RusticlGpus& operator=(const RusticlGpus&) = delete;

 private:
  static constexpr const char* kVariable = "RUSTICL_ENABLE";
  bool is_ours_ = !environment(kVariable);
};

void add_platforms(void* lister, std::vector<cl_platform_id>& platforms) {
  std::array<cl_platform_id, 64> listed{};
  cl_uint count = 0;
  const auto list = reinterpret_cast<decltype(&clGetPlatformIDs)>(lister);
  if (list == nullptr || list(listed.size(), listed.data(), &count) != CL_SUCCESS) return;
  for (size_t i = 0; i < std::min<size_t>(count, listed.size()); ++i)
    add_once(platforms, listed.at(i));
}

}  // namespace

Drivers load_drivers() {
  const RusticlGpus shown;
  Drivers drivers;
  for (const std::string& name : opencl_loader_names()) {
    if (drivers.loader == nullptr) drivers.loader = load_library(name);
  }
  if (drivers.loader != nullptr)
    add_platforms(find_symbol(drivers.loader, "clGetPlatformIDs"), drivers.platforms);
  drivers.registered = drivers.platforms.size();
  // Whoever tells the loader which drivers to use wants no others.
  if (environment("OCL_ICD_VENDORS") || environment("OCL_ICD_FILENAMES")) return drivers;
  for (const std::string& name : opencl_driver_names()) {
    void* library = load_library(name);
    void* symbol =
        library == nullptr ? nullptr : find_symbol(library, "clGetExtensionFunctionAddress");
    if (const auto find = reinterpret_cast<void*(CL_API_CALL*)(const char*)>(symbol))
      add_platforms(find("clIcdGetPlatformIDsKHR"), drivers.platforms);
  }
  return drivers;
}

}  // namespace anygpu::opencl
