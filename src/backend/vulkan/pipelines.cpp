#include "backend/vulkan/pipelines.hpp"

#include <cstring>

#include "backend/vulkan/arguments.hpp"
#include "backend/vulkan/cooperative.hpp"
#include "base/archive.hpp"
#include "target/cooperative_units.hpp"

namespace anygpu::vulkan {
namespace {

constexpr VkPushConstantRange kPushed{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(PushConstants)};

/// A module's capabilities follow its header, in two words each.
bool has_blocks(const std::vector<uint32_t>& words) {
  for (size_t at = 5; (words.at(at) & spv::OpCodeMask) == spv::OpCapability; at += 2) {
    if (words.at(at + 1) == kCapabilityBlocks) return true;
  }
  return false;
}

class Function : public backend::Function {
 public:
  explicit Function(std::shared_ptr<Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}
  /// A driver must take any group within the device's limits.
  int64_t max_items() const override { return INT32_MAX; }
  Pipeline& pipeline() const { return *pipeline_; }

 private:
  std::shared_ptr<Pipeline> pipeline_;
};

struct Contents {
  std::map<std::string, std::string> kernels;  ///< By name.
  std::string cache;
};

class Module : public backend::Module {
 public:
  Module(const GpuPtr& gpu, const Layout& layout, Contents contents)
      : gpu_(gpu),
        kernels_(std::move(contents.kernels)),
        cache_(gpu, vkCreatePipelineCache,
               VkPipelineCacheCreateInfo{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                         .initialDataSize = contents.cache.size(),
                                         .pInitialData = contents.cache.data()},
               "building kernels") {
    for (const auto& [name, bytes] : kernels_) pipelines_[name] = build(layout, name, bytes);
  }

  std::unique_ptr<backend::Function> function(const std::string& name) const override {
    return std::make_unique<Function>(pipelines_.at(name));
  }

  std::string binary() const override {
    size_t size = 0;
    vkGetPipelineCacheData(gpu_->device(), cache_.get(), &size, nullptr);
    std::string cache(size, '\0');
    if (vkGetPipelineCacheData(gpu_->device(), cache_.get(), &size, cache.data()) != VK_SUCCESS)
      return "";
    return archived(Contents{kernels_, cache.substr(0, size)});
  }

 private:
  std::shared_ptr<Pipeline> build(const Layout& layout, const std::string& name,
                                  const std::string& bytes) const {
    const std::string doing = text("building {} (ANYGPU_DEBUG=kernels shows it)", name);
    std::vector<uint32_t> words(bytes.size() / sizeof(uint32_t));
    std::memcpy(words.data(), bytes.data(), words.size() * sizeof(uint32_t));
    const VkShaderModuleCreateInfo code{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                        .codeSize = words.size() * sizeof(uint32_t),
                                        .pCode = words.data()};
    const Owned<VkShaderModule, vkDestroyShaderModule> shader(gpu_, vkCreateShaderModule, code,
                                                              doing);
    VkComputePipelineCreateInfo wanted{
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = shader.get(),
                  .pName = "main"},
        .layout = layout.get()};
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT subgroups{
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT};
    if (has_blocks(words)) {
      subgroups.requiredSubgroupSize =
          cooperative_unit(gpu_->description().matrix_unit.value())->items();
      wanted.stage.pNext = &subgroups;
      wanted.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
    }
    return std::make_shared<Pipeline>(gpu_, wanted, cache_.get(), doing);
  }

  GpuPtr gpu_;
  std::map<std::string, std::string> kernels_;
  Owned<VkPipelineCache, vkDestroyPipelineCache> cache_;
  std::map<std::string, std::shared_ptr<Pipeline>> pipelines_;
};

}  // namespace

Layout::Layout(const GpuPtr& gpu)
    : Owned(gpu, vkCreatePipelineLayout,
            VkPipelineLayoutCreateInfo{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                       .pushConstantRangeCount = 1,
                                       .pPushConstantRanges = &kPushed},
            "opening the device") {}

Pipeline::Pipeline(const GpuPtr& gpu, const VkComputePipelineCreateInfo& wanted,
                   VkPipelineCache cache, std::string_view doing)
    : handle_(
          gpu,
          [cache](VkDevice device, auto... rest) {
            return vkCreateComputePipelines(device, cache, 1, rest...);
          },
          wanted, doing) {}

Pipeline& pipeline_of(backend::Function& function) {
  return static_cast<Function&>(function).pipeline();
}

std::unique_ptr<backend::Module> build_module(const GpuPtr& gpu, const Layout& layout,
                                              const std::vector<backend::Source>& kernels) {
  Contents contents;
  for (const backend::Source& kernel : kernels) contents.kernels[kernel.name] = kernel.text;
  return std::make_unique<Module>(gpu, layout, std::move(contents));
}

std::unique_ptr<backend::Module> load_module(const GpuPtr& gpu, const Layout& layout,
                                             std::string_view binary) try {
  auto contents = archive::Reader<>{.bytes = binary}.read<Contents>();
  if (contents.kernels.empty()) return nullptr;
  return std::make_unique<Module>(gpu, layout, std::move(contents));
} catch (const Error&) {
  return nullptr;
}

}  // namespace anygpu::vulkan
