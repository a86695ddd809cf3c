#pragma once

#include "backend/vulkan/gpu.hpp"

namespace anygpu::vulkan {

/// All kernels have the same: push constants, and no descriptors.
class Layout : public Owned<VkPipelineLayout, vkDestroyPipelineLayout> {
 public:
  explicit Layout(const GpuPtr& gpu);
};

class Pipeline : public Resource {
 public:
  Pipeline(const GpuPtr& gpu, const VkComputePipelineCreateInfo& wanted, VkPipelineCache cache,
           std::string_view doing);
  VkPipeline get() const { return handle_.get(); }

 private:
  Owned<VkPipeline, vkDestroyPipeline> handle_;
};

/// The pipeline of a function that came from one of the modules below.
Pipeline& pipeline_of(backend::Function& function);

std::unique_ptr<backend::Module> build_module(const GpuPtr& gpu, const Layout& layout,
                                              const std::vector<backend::Source>& kernels);
/// A module's binary holds its kernels, and the driver's cache of what it made of them.
std::unique_ptr<backend::Module> load_module(const GpuPtr& gpu, const Layout& layout,
                                             std::string_view binary);

}  // namespace anygpu::vulkan
