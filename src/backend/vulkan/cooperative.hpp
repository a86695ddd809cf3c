#pragma once

// The extensions for cooperative matrices and for bfloat16. They are newer than the headers of the
// systems that we build on, so their few numbers stand here.

#include <optional>
#include <spirv/unified1/spirv.hpp>

#include "backend/vulkan/api.hpp"

namespace anygpu::vulkan {

constexpr auto kOpTypeBlock = static_cast<spv::Op>(4456);
constexpr auto kOpLoadBlock = static_cast<spv::Op>(4457);
constexpr auto kOpStoreBlock = static_cast<spv::Op>(4458);
constexpr auto kOpMultiplyBlocks = static_cast<spv::Op>(4459);
constexpr auto kCapabilityBlocks = static_cast<spv::Capability>(6022);
constexpr auto kCapabilityBFloat16 = static_cast<spv::Capability>(5116);
constexpr auto kCapabilityBFloat16Blocks = static_cast<spv::Capability>(5118);

/// The features that a matrix unit needs, for a query or a request.
class UnitFeatures {
 public:
  /// All are set. They are linked to each other, and not yet to anything else.
  explicit UnitFeatures(bool with_bfloat16);
  UnitFeatures(const UnitFeatures&) = delete;
  UnitFeatures& operator=(const UnitFeatures&) = delete;
  ~UnitFeatures() = default;

  void* chain() { return &sizes_; }
  bool are_all_set() const;
  const std::vector<const char*>& extensions() const { return extensions_; }

 private:
  struct {
    VkStructureType type = static_cast<VkStructureType>(1000141000);
    void* next = nullptr;
    VkBool32 as_a_type = VK_TRUE;
    VkBool32 in_dot_products = VK_FALSE;
    VkBool32 in_blocks = VK_TRUE;
  } bfloat16_;
  struct {
    VkStructureType type = static_cast<VkStructureType>(1000506000);
    void* next = nullptr;
    VkBool32 are_there = VK_TRUE;
    VkBool32 are_robust = VK_FALSE;
  } blocks_;
  VkPhysicalDeviceSubgroupSizeControlFeaturesEXT sizes_{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT, &blocks_, VK_TRUE,
      VK_TRUE};
  std::vector<const char*> extensions_{"VK_KHR_cooperative_matrix",
                                       VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME};
};

struct Description;

/// The best row of matrix_units() among the shapes that the device reports.
std::optional<int> find_matrix_unit(VkPhysicalDevice device, const Description& it);

}  // namespace anygpu::vulkan
