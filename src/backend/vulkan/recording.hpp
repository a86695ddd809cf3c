#pragma once

#include "backend/vulkan/script.hpp"

namespace anygpu::vulkan {

/// A command buffer that holds a script, and may be submitted again once it is done.
class Recording {
 public:
  /// `receipt` is a word of the host's memory.
  Recording(const GpuPtr& gpu, std::unique_ptr<Block> receipt);

  const Script& script() const { return script_; }
  void record(Script script, const Layout& layout, const Span& table);
  /// For one submission.
  VkCommandBuffer hand_out();

  /// After a reset of the GPU, a driver may report work as done that it has dropped. So the last
  /// command leaves a mark.
  bool has_run() const;
  /// In the device's ticks.
  std::vector<uint64_t> timestamps() const;

 private:
  void barrier(VkPipelineStageFlags stages) const;

  GpuPtr gpu_;
  std::unique_ptr<Block> receipt_;
  Owned<VkCommandPool, vkDestroyCommandPool> pool_;
  std::optional<Owned<VkQueryPool, vkDestroyQueryPool>> queries_;
  VkCommandBuffer commands_ = nullptr;
  Script script_;
};

}  // namespace anygpu::vulkan
