#pragma once

#include <atomic>

#include "backend/backend.hpp"
#include "backend/vulkan/api.hpp"

namespace anygpu::vulkan {

/// What a driver says of a device.
struct Description {
  /// Nothing if the device lacks what our kernels need.
  static std::optional<Description> of(VkPhysicalDevice device);

  bool has(std::string_view extension) const;
  /// The first of the `allowed` types that has all these properties.
  std::optional<uint32_t> memory_type(VkMemoryPropertyFlags wanted, uint32_t allowed = ~0U) const;
  int64_t memory_bytes() const;

  VkPhysicalDeviceProperties core{};
  VkPhysicalDeviceVulkan11Properties core11{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the driver fills it.
  VkPhysicalDeviceVulkan12Properties core12{

      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  /// All zeros without the extension.
  VkPhysicalDeviceSubgroupSizeControlPropertiesEXT subgroups{};
  VkPhysicalDeviceMemoryProperties memory{};
  std::vector<VkExtensionProperties> extensions;
  uint32_t queue_family = 0;
  uint32_t timestamp_bits = 0;
  bool has_float16 = false;
  bool has_float64 = false;
  bool adds_floats_atomically = false;
  std::optional<int> matrix_unit;
};

/// All zeros if the device lacks the extension.
template <class Properties>
Properties extra(VkPhysicalDevice device, const Description& it, const char* extension,
                 VkStructureType type) {
  Properties properties{type};
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &properties};
  if (it.has(extension)) vkGetPhysicalDeviceProperties2(device, &all);
  return properties;
}

/// An open device. All that is made on it shares its ownership.
class Gpu : public backend::Object {
 public:
  explicit Gpu(VkPhysicalDevice physical);
  ~Gpu() override;

  const Description& description() const { return description_; }
  /// Throws in a forked child.
  VkDevice device() const;

 private:
  Description description_;
  VkDevice device_ = nullptr;
};
using GpuPtr = std::shared_ptr<const Gpu>;

/// Owns one of the driver's objects.
template <class Handle, auto& destroy>
class Owned {
 public:
  /// `create` is one of the driver's functions, and `wanted` what it takes.
  Owned(GpuPtr gpu, auto create, const auto& wanted, std::string_view doing)
      : gpu_(std::move(gpu)) {
    Handle made{};
    check(create(gpu_->device(), &wanted, nullptr, &made), doing);
    handle_ = made;
  }
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (handle_ != Handle{} && !backend::is_forked_child())
      destroy(gpu_->device(), handle_, nullptr);
  }

  Handle get() const { return handle_; }

 private:
  GpuPtr gpu_;
  Handle handle_{};
};

/// An object that commands refer to, and that must last until they are done.
class Resource : public backend::Object, public std::enable_shared_from_this<Resource> {
 public:
  /// No other resource ever has the same, which is not true of a handle.
  uint64_t serial() const { return serial_; }

 private:
  static inline std::atomic<uint64_t> count = 0;
  uint64_t serial_ = ++count;
};

}  // namespace anygpu::vulkan
