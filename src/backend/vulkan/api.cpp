#include "backend/vulkan/api.hpp"

#include <fstream>
#include <sstream>

#include "backend/backend.hpp"
#include "base/error.hpp"
#include "base/system.hpp"

namespace anygpu::vulkan {
namespace {

#ifdef _WIN32
constexpr const char* kLoader = "vulkan-1.dll";
#else
constexpr const char* kLoader = "libvulkan.so.1";
#endif

/// Before the loader does, which would not keep them from a library that clashes.
void load_registered_drivers() {
  const auto load = [](const std::filesystem::path& manifest) {
    std::ifstream file(manifest);
    for (std::string word; std::getline(file, word, '"');) {
      if (word == "library_path" && std::getline(file, word, '"') && std::getline(file, word, '"'))
        load_library(word);
    }
  };
  std::istringstream places(
      environment("VK_DRIVER_FILES")
          .value_or(environment("VK_ICD_FILENAMES")
                        .value_or("/etc/vulkan/icd.d:/usr/share/vulkan/icd.d")));
  for (std::string place; std::getline(places, place, ':');) {
    std::error_code problem;
    load(place);
    for (const auto& entry : std::filesystem::directory_iterator(place, problem))
      load(entry.path());
  }
}

VkInstance create_instance() {
  if (libraries_clash()) load_registered_drivers();
  void* loader = load_library(kLoader);
  void* entry = loader == nullptr ? nullptr : find_symbol(loader, "vkGetInstanceProcAddr");
  if (entry == nullptr) return nullptr;
  backend::note_drivers_loaded();
  volkInitializeCustom(reinterpret_cast<PFN_vkGetInstanceProcAddr>(entry));
  if (volkGetInstanceVersion() < VK_API_VERSION_1_2) return nullptr;
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pEngineName = "anygpu",
                                      .apiVersion = VK_API_VERSION_1_2};
  const VkInstanceCreateInfo wanted{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                    .pApplicationInfo = &application};
  VkInstance made = nullptr;
  if (vkCreateInstance(&wanted, nullptr, &made) != VK_SUCCESS) return nullptr;
  volkLoadInstance(made);
  return made;
}

}  // namespace

VkInstance instance() {
  backend::refuse_forked_child();
  // Never destroyed: frameworks call us while the process ends.
  static VkInstance made = create_instance();
  return made;
}

std::string_view result_name(VkResult result) {
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY: return "out of host memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY: return "out of device memory";
    case VK_ERROR_TOO_MANY_OBJECTS: return "the driver allows no more allocations";
    case VK_ERROR_DEVICE_LOST: return "the driver lost the device";
    default: return "the driver refused";
  }
}

void check(VkResult result, std::string_view doing) {
  if (result == VK_SUCCESS) return;
  const bool is_memory = result == VK_ERROR_OUT_OF_HOST_MEMORY ||
                         result == VK_ERROR_OUT_OF_DEVICE_MEMORY ||
                         result == VK_ERROR_TOO_MANY_OBJECTS;
  fail(is_memory ? Fault::OutOfMemory : Fault::Driver, "{} while {} (Vulkan error {})",
       result_name(result), doing, static_cast<int>(result));
}

}  // namespace anygpu::vulkan
