#include "backend/vulkan/gpu.hpp"

#include "backend/vulkan/cooperative.hpp"
#include "target/cooperative_units.hpp"

namespace anygpu::vulkan {
namespace {

/// Vulkan 1.2's features, linked for a query or a request.
struct Features : backend::Object {
  VkPhysicalDeviceShaderAtomicFloatFeaturesEXT atomics{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_FEATURES_EXT};
  VkPhysicalDeviceVulkan12Features core12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan11Features core11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
                                          &core12};
  VkPhysicalDeviceFeatures2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &core11};
};

std::vector<VkBool32*> needed_of(Features& all) {
  return {&all.core.features.shaderInt16,
          &all.core.features.shaderInt64,
          &all.core11.storageBuffer16BitAccess,
          &all.core12.storageBuffer8BitAccess,
          &all.core12.shaderInt8,
          &all.core12.bufferDeviceAddress,
          &all.core12.timelineSemaphore,
          &all.core12.vulkanMemoryModel};
}

}  // namespace

std::optional<Description> Description::of(VkPhysicalDevice device) {
  Description it;
  vkGetPhysicalDeviceProperties(device, &it.core);
  if (it.core.apiVersion < VK_API_VERSION_1_2) return std::nullopt;
  it.core11.pNext = &it.core12;
  VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                         &it.core11};
  vkGetPhysicalDeviceProperties2(device, &properties);
  it.core11.pNext = nullptr;
  // Before Mesa 25, which brought Vulkan 1.4, lavapipe may end a loop after 65,535 trips.
  if (it.core12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE &&
      VK_API_VERSION_MINOR(it.core.apiVersion) < 4)
    return std::nullopt;
  vkGetPhysicalDeviceMemoryProperties(device, &it.memory);
  it.extensions =
      listed<VkExtensionProperties>(vkEnumerateDeviceExtensionProperties, device, nullptr);

  Features features;
  if (it.has(VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME)) features.core12.pNext = &features.atomics;
  vkGetPhysicalDeviceFeatures2(device, &features.core);
  it.adds_floats_atomically = features.atomics.shaderBufferFloat32AtomicAdd != VK_FALSE;
  it.has_float16 =
      (features.core12.shaderFloat16 & it.core12.shaderSignedZeroInfNanPreserveFloat16) != 0;
  it.has_float64 =
      (features.core.features.shaderFloat64 & it.core12.shaderSignedZeroInfNanPreserveFloat64) != 0;

  // A queue without graphics leaves the desktop its turn.
  const auto families =
      listed<VkQueueFamilyProperties>(vkGetPhysicalDeviceQueueFamilyProperties, device);
  const auto best = std::ranges::max_element(families, {}, [](const VkQueueFamilyProperties& one) {
    return std::tuple(one.queueFlags & VK_QUEUE_COMPUTE_BIT, one.timestampValidBits > 0,
                      ~one.queueFlags & VK_QUEUE_GRAPHICS_BIT);
  });
  if (best == families.end() || (best->queueFlags & VK_QUEUE_COMPUTE_BIT) == 0 ||
      it.core12.shaderSignedZeroInfNanPreserveFloat32 == VK_FALSE ||
      std::ranges::any_of(needed_of(features),
                          [](const VkBool32* is_there) { return *is_there == VK_FALSE; }))
    return std::nullopt;
  it.queue_family = best - families.begin();
  it.timestamp_bits = best->timestampValidBits;
  it.subgroups = extra<VkPhysicalDeviceSubgroupSizeControlPropertiesEXT>(
      device, it, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME,
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT);
  it.matrix_unit = find_matrix_unit(device, it);
  return it;
}

bool Description::has(std::string_view extension) const {
  return std::ranges::any_of(extensions,
                             [&](const auto& one) { return extension == one.extensionName; });
}

std::optional<uint32_t> Description::memory_type(VkMemoryPropertyFlags wanted,
                                                 uint32_t allowed) const {
  // Drivers list the plainest type first, so a card's own memory comes before its window for the
  // host.
  for (uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
    if ((allowed >> type & 1U) != 0 && (memory.memoryTypes[type].propertyFlags & wanted) == wanted)
      return type;
  }
  return std::nullopt;
}

int64_t Description::memory_bytes() const {
  const uint32_t type = memory_type(VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT).value_or(0);
  return static_cast<int64_t>(memory.memoryHeaps[memory.memoryTypes[type].heapIndex].size);
}

Gpu::Gpu(VkPhysicalDevice physical) : description_(Description::of(physical).value()) {
  Features features;
  for (VkBool32* needed : needed_of(features)) *needed = VK_TRUE;
  features.core12.shaderFloat16 = static_cast<VkBool32>(description_.has_float16);
  features.core.features.shaderFloat64 = static_cast<VkBool32>(description_.has_float64);
  const float priority = 0.5;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = description_.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  VkDeviceCreateInfo wanted{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                            .pNext = &features.core,
                            .queueCreateInfoCount = 1,
                            .pQueueCreateInfos = &queue};
  std::optional<UnitFeatures> of_unit;
  std::vector<const char*> extensions;
  if (description_.matrix_unit) {
    features.core12.pNext =
        of_unit.emplace(cooperative_unit(*description_.matrix_unit)->takes_bfloat16).chain();
    extensions = of_unit->extensions();
  }
  if (description_.adds_floats_atomically) {
    features.atomics.shaderBufferFloat32AtomicAdd = VK_TRUE;
    features.atomics.pNext = std::exchange(features.core12.pNext, &features.atomics);
    extensions.push_back(VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME);
  }
  // A driver that has the extension has its feature.
  VkPhysicalDeviceShaderIntegerDotProductFeaturesKHR dots{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES_KHR, nullptr, VK_TRUE};
  if (description_.has(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME)) {
    dots.pNext = std::exchange(features.core12.pNext, &dots);
    extensions.push_back(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME);
  }
  wanted.enabledExtensionCount = extensions.size();
  wanted.ppEnabledExtensionNames = extensions.data();
  check(vkCreateDevice(physical, &wanted, nullptr, &device_),
        text("opening {}", description_.core.deviceName));
}

Gpu::~Gpu() {
  if (!backend::is_forked_child()) vkDestroyDevice(device_, nullptr);
}

VkDevice Gpu::device() const {
  backend::refuse_forked_child();
  return device_;
}

}  // namespace anygpu::vulkan
