#include "backend/vulkan/gpu.hpp"
#include "backend/vulkan/vulkan.hpp"
#include "base/hash.hpp"
#include "base/system.hpp"
#include "target/families.hpp"

namespace anygpu::vulkan {
namespace {

using backend::DeviceInfo;

Family family_of(const Description& it) {
  const Family named = anygpu::family_of(it.core.deviceName);
  if (it.core.vendorID == 0x10DE) return Family::Nvidia;
  if (it.core.vendorID != 0x1002 || named == Family::Rdna) return named;
  // AMD's own driver does not name the chip, but only RDNA has wavefronts of 32.
  return it.subgroups.minSubgroupSize == 32 ? Family::Rdna : Family::Gcn;
}

/// Only AMD and NVIDIA tell. The others get the count of a usual one of their kind.
int64_t compute_units(VkPhysicalDevice device, const Description& it) {
  const auto amd = extra<VkPhysicalDeviceShaderCoreProperties2AMD>(
      device, it, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME,
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD);
  const auto nvidia = extra<VkPhysicalDeviceShaderSMBuiltinsPropertiesNV>(
      device, it, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME,
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV);
  if (const uint32_t told = amd.activeComputeUnitCount + nvidia.shaderSMCount; told > 0)
    return told;
  if (it.core.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU) return usable_cores();
  return it.core.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 32 : 8;
}

/// Where two drivers show one card: RADV before AMD's own, and any before a layer over Direct3D.
double preference_for(VkDriverId driver) {
  if (driver == VK_DRIVER_ID_MESA_DOZEN) return 0.3;
  return driver == VK_DRIVER_ID_AMD_OPEN_SOURCE || driver == VK_DRIVER_ID_AMD_PROPRIETARY ? 0.9 : 1;
}

DeviceInfo describe(VkPhysicalDevice device, const Description& it) {
  const VkPhysicalDeviceLimits& limits = it.core.limits;
  const bool is_cpu = it.core.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  DeviceInfo info{
      .platform = text("Vulkan, {}", it.core12.driverName),
      .driver = text(
          "{}, Vulkan {}.{}.{}", it.core12.driverInfo, VK_API_VERSION_MAJOR(it.core.apiVersion),
          VK_API_VERSION_MINOR(it.core.apiVersion), VK_API_VERSION_PATCH(it.core.apiVersion)),
      .is_gpu = !is_cpu && it.core.deviceType != VK_PHYSICAL_DEVICE_TYPE_OTHER,
      .is_integrated = it.core.deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
      .is_thread_safe = true,
      .building = backend::Building::InThreads,
      .reported_units = compute_units(device, it),
      .preference = preference_for(it.core12.driverID),
      .id = device,
      .build_options =
          digest({reinterpret_cast<const char*>(it.core.pipelineCacheUUID), VK_UUID_SIZE})};
  const Family family = info.is_gpu ? family_of(it) : Family::Unknown;
  DeviceProfile& profile = info.profile;
  if (info.is_gpu) profile = family_profile(family);
  profile.name = it.core.deviceName;
  profile.is_cpu = is_cpu;
  profile.compute_units = info.reported_units;
  profile.max_group_size =
      std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]);
  // Each local array is rounded up a little.
  profile.local_bytes =
      is_cpu || profile.local_bytes_per_unit == 0 ? 0 : limits.maxComputeSharedMemorySize - 256;
  profile.memory_bytes = it.memory_bytes();
  // A buffer may be no larger than 4 GiB on some drivers that allow larger allocations.
  const auto buffers = extra<VkPhysicalDeviceMaintenance4PropertiesKHR>(
      device, it, VK_KHR_MAINTENANCE_4_EXTENSION_NAME,
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES_KHR);
  const auto largest = std::min<uint64_t>(
      {it.core11.maxMemoryAllocationSize, static_cast<uint64_t>(profile.memory_bytes),
       buffers.maxBufferSize > 0 ? buffers.maxBufferSize : limits.maxStorageBufferRange});
  profile.max_allocation_bytes = static_cast<int64_t>(largest >> 20 << 20);
  profile.has_float64 = it.has_float64;
  profile.adds_floats_atomically = it.adds_floats_atomically;
  profile.rounds_halves_badly =
      !it.has_float16 ||
      (it.core12.shaderRoundingModeRTEFloat16 & it.core12.shaderRoundingModeRTEFloat64) == 0 ||
      it.core12.roundingModeIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
  if (is_cpu) {
    profile.lanes_per_unit = profile.vector_width;
    profile.bytes_per_second = 30e9;
    profile.seconds_per_launch = 20e-6;
    return info;
  }
  // Vulkan tells no clock. These are usual for the family.
  profile.cycles_per_second = family == Family::Rdna || family == Family::Nvidia ? 1.7e9 : 1.2e9;
  profile.bytes_per_second = profile.operations_per_second() / 10;
  profile.unrolls_everything = mentions(it.core12.driverInfo, {"mesa"});
  if ((it.core11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0)
    profile.subgroup_size = std::max<int64_t>(it.subgroups.minSubgroupSize, 1);
  if (environment("ANYGPU_PORTABLE").value_or("0") != "0") return info;
  profile.has_packed_halves = it.has_float16 && multiplies_pairs(family, profile.name);
  const auto dots = extra<VkPhysicalDeviceShaderIntegerDotProductPropertiesKHR>(
      device, it, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME,
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES_KHR);
  profile.has_dot_products = dots.integerDotProduct4x8BitPackedSignedAccelerated != VK_FALSE;
  // AMD's own driver offers matrix units in software too, on cards that have none.
  if (it.matrix_unit && it.core12.driverID != VK_DRIVER_ID_AMD_PROPRIETARY &&
      it.core12.driverID != VK_DRIVER_ID_AMD_OPEN_SOURCE && profile.local_bytes > 0)
    profile.matrix_unit = it.matrix_unit;
  return info;
}

}  // namespace

std::vector<DeviceInfo> Vulkan::devices() const {
  std::vector<DeviceInfo> found;
  if (instance() == nullptr) return found;
  for (VkPhysicalDevice device : listed<VkPhysicalDevice>(vkEnumeratePhysicalDevices, instance())) {
    if (const auto description = Description::of(device))
      found.emplace_back(describe(device, *description)).backend = this;
  }
  return found;
}

}  // namespace anygpu::vulkan
