#include "backend/opencl/drivers.hpp"

#include <array>
#include <fstream>

#include "base/lists.hpp"
#include "base/system.hpp"

namespace anygpu::opencl {
namespace {

#ifdef _WIN32
constexpr std::array kLoaders{"OpenCL.dll"};
constexpr std::array kDrivers{"amdocl64.dll"};
#else
constexpr std::array kLoaders{"libOpenCL.so.1", "libOpenCL.so",
                              "/System/Library/Frameworks/OpenCL.framework/OpenCL"};
/// Where drivers lie that the loader may not have been told of.
constexpr std::array kDrivers{"libnvidia-opencl.so.1",
                              "libRusticlOpenCL.so.1",
                              "libamdocl64.so",
                              "/opt/rocm/lib/libamdocl64.so",
                              "/opt/amdgpu-pro/lib/x86_64-linux-gnu/libamdocl-orca64.so",
                              "/usr/lib/x86_64-linux-gnu/intel-opencl/libigdrcl.so",
                              "/usr/lib64/intel-opencl/libigdrcl.so",
                              "/usr/lib/intel-opencl/libigdrcl.so"};
#endif

/// Before the loader does, which would not keep them from a library that clashes.
void load_registered_drivers() {
  std::error_code problem;
  const std::filesystem::path vendors =
      environment("OCL_ICD_VENDORS").value_or("/etc/OpenCL/vendors");
  const auto load = [](const std::filesystem::path& file) {
    if (std::string name; file.extension() == ".icd" && std::ifstream(file) >> name)
      load_library(name);
  };
  load(vendors);
  for (const auto& entry : std::filesystem::directory_iterator(vendors, problem))
    load(entry.path());
}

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
  if (libraries_clash()) load_registered_drivers();
  for (const char* name : kLoaders) {
    if (drivers.loader == nullptr) drivers.loader = load_library(name);
  }
  // NVIDIA's loader cuts this list short where it lies, and child processes would miss drivers.
  const std::optional<std::string> named = environment("OCL_ICD_FILENAMES");
  if (drivers.loader != nullptr)
    add_platforms(find_symbol(drivers.loader, "clGetPlatformIDs"), drivers.platforms);
  if (named && named != environment("OCL_ICD_FILENAMES"))
    set_environment("OCL_ICD_FILENAMES", named->c_str());
  drivers.registered = drivers.platforms.size();
  // Whoever tells the loader which drivers to use wants no others.
  if (environment("OCL_ICD_VENDORS") || named) return drivers;
  for (const char* name : kDrivers) {
    void* library = load_library(name);
    void* symbol =
        library == nullptr ? nullptr : find_symbol(library, "clGetExtensionFunctionAddress");
    if (const auto find = reinterpret_cast<void*(CL_API_CALL*)(const char*)>(symbol))
      add_platforms(find("clIcdGetPlatformIDsKHR"), drivers.platforms);
  }
  return drivers;
}

}  // namespace anygpu::opencl
