#include "backend/vulkan/cooperative.hpp"

#include "backend/vulkan/gpu.hpp"
#include "target/cooperative_units.hpp"

namespace anygpu::vulkan {
namespace {

constexpr uint32_t kFloat16 = 0;
constexpr uint32_t kFloat32 = 1;
constexpr uint32_t kBFloat16 = 1000141000;

/// One that the device reports.
struct Shape {
  VkStructureType type = static_cast<VkStructureType>(1000506001);
  void* next = nullptr;
  std::array<uint32_t, 3> sizes{};  ///< Rows, columns and terms.
  std::array<uint32_t, 4> types{};  ///< Of both operands, of the sums given, and of the result.
  VkBool32 saturates = VK_FALSE;
  uint32_t scope = 0;
};

bool has_features(VkPhysicalDevice device, const Description& it, bool with_bfloat16) {
  UnitFeatures features(with_bfloat16);
  if (!std::ranges::all_of(features.extensions(), [&](const char* name) { return it.has(name); }))
    return false;
  VkPhysicalDeviceFeatures2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, features.chain()};
  vkGetPhysicalDeviceFeatures2(device, &all);
  return features.are_all_set() && it.has_float16;
}

}  // namespace

UnitFeatures::UnitFeatures(bool with_bfloat16) {
  if (!with_bfloat16) return;
  blocks_.next = &bfloat16_;
  extensions_.push_back("VK_KHR_shader_bfloat16");
}

bool UnitFeatures::are_all_set() const {
  return (sizes_.subgroupSizeControl & sizes_.computeFullSubgroups & blocks_.are_there &
          bfloat16_.as_a_type & bfloat16_.in_blocks) != 0;
}

std::optional<int> find_matrix_unit(VkPhysicalDevice device, const Description& it) {
  const auto query = reinterpret_cast<VkResult(VKAPI_PTR*)(VkPhysicalDevice, uint32_t*, Shape*)>(
      vkGetInstanceProcAddr(instance(), "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  const VkPhysicalDeviceSubgroupSizeControlPropertiesEXT& subgroups = it.subgroups;
  if (query == nullptr ||
      (subgroups.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) == 0 ||
      !has_features(device, it, false))
    return std::nullopt;
  const std::vector<Shape> shapes = listed<Shape>(query, device);
  const auto fits = [&](const CooperativeUnit& unit) {
    const auto takes = [&](uint32_t type) {
      return std::ranges::any_of(shapes, [&](const Shape& shape) {
        return std::ranges::equal(shape.sizes, std::array{unit.rows, unit.columns, unit.terms}) &&
               shape.types == std::array{type, type, kFloat32, kFloat32} &&
               shape.saturates == VK_FALSE && shape.scope == spv::ScopeSubgroup;
      });
    };
    return unit.items() >= subgroups.minSubgroupSize && unit.items() <= subgroups.maxSubgroupSize &&
           unit.items() * subgroups.maxComputeWorkgroupSubgroups >= 256 && takes(kFloat16) &&
           (!unit.takes_bfloat16 || (takes(kBFloat16) && has_features(device, it, true)));
  };
  for (int number = 0; number < std::ssize(kCooperativeUnits); ++number) {
    if (fits(kCooperativeUnits.at(number))) return kFirstCooperativeUnit + number;
  }
  return std::nullopt;
}

}  // namespace anygpu::vulkan
