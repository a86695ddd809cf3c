#include "backend/vulkan/recording.hpp"

namespace anygpu::vulkan {
namespace {

constexpr std::string_view kDoing = "queueing work";
constexpr VkPipelineStageFlags kKernels = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
constexpr VkPipelineStageFlags kCopies = VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkPipelineStageFlags kHost = VK_PIPELINE_STAGE_HOST_BIT;

}  // namespace

Recording::Recording(const GpuPtr& gpu, std::unique_ptr<Block> receipt)
    : gpu_(gpu),
      receipt_(std::move(receipt)),
      pool_(gpu, vkCreateCommandPool,
            VkCommandPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .queueFamilyIndex = gpu->description().queue_family},
            kDoing) {
  const VkCommandBufferAllocateInfo wanted{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                           pool_.get(), VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  check(vkAllocateCommandBuffers(gpu->device(), &wanted, &commands_), kDoing);
}

void Recording::barrier(VkPipelineStageFlags stages) const {
  const auto of = [&](VkPipelineStageFlags stage, VkAccessFlags access) {
    return (stages & stage) != 0 ? access : 0;
  };
  const VkAccessFlags writes =
      of(kKernels, VK_ACCESS_SHADER_WRITE_BIT) | of(kCopies, VK_ACCESS_TRANSFER_WRITE_BIT);
  const VkAccessFlags reads = of(kKernels, VK_ACCESS_SHADER_READ_BIT) |
                              of(kCopies, VK_ACCESS_TRANSFER_READ_BIT) |
                              of(kHost, VK_ACCESS_HOST_READ_BIT);
  const VkMemoryBarrier all{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, writes, reads | writes};
  vkCmdPipelineBarrier(commands_, stages & ~kHost, stages, 0, 1, &all, 0, nullptr, 0, nullptr);
}

void Recording::record(Script script, const Layout& layout, const Span& table) {
  script_ = std::move(script);
  check(vkResetCommandPool(gpu_->device(), pool_.get(), 0), kDoing);
  const VkCommandBufferBeginInfo start{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  check(vkBeginCommandBuffer(commands_, &start), kDoing);
  if (script_.timestamps > 0) {
    const VkQueryPoolCreateInfo wanted{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                       .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                       .queryCount = Script::kMostTimestamps};
    if (!queries_) queries_.emplace(gpu_, vkCreateQueryPool, wanted, kDoing);
    vkCmdResetQueryPool(commands_, queries_->get(), 0, script_.timestamps);
  }
  if (!script_.table.empty()) {
    vkCmdUpdateBuffer(commands_, table.chunk->buffer(), table.start,
                      script_.table.size() * sizeof(uint32_t), script_.table.data());
    barrier(kKernels | kCopies);
  }
  VkPipeline bound{};
  uint32_t query = 0;
  const Overloaded write{
      [&](const Script::Dispatch& dispatch) {
        if (std::exchange(bound, dispatch.pipeline) != dispatch.pipeline)
          vkCmdBindPipeline(commands_, VK_PIPELINE_BIND_POINT_COMPUTE, bound);
        vkCmdPushConstants(commands_, layout.get(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                           sizeof dispatch.constants, dispatch.constants.data());
        vkCmdDispatch(commands_, dispatch.groups, 1, 1);
      },
      [&](const Script::Copy& copy) {
        const VkBufferCopy region{copy.from.offset, copy.to.offset, copy.bytes};
        vkCmdCopyBuffer(commands_, copy.from.buffer, copy.to.buffer, 1, &region);
      },
      [&](Script::Barrier) { barrier(kKernels | (script_.has_copies ? kCopies : 0)); },
      [&](Script::Timestamp) {
        vkCmdWriteTimestamp(commands_, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, queries_->get(),
                            query++);
      }};
  for (const auto& command : script_.commands) std::visit(write, command);
  barrier(kKernels | kCopies | kHost);
  const Span& receipt = receipt_->span();
  vkCmdFillBuffer(commands_, receipt.chunk->buffer(), receipt.start, sizeof(uint32_t), UINT32_MAX);
  barrier(kCopies | kHost);
  check(vkEndCommandBuffer(commands_), kDoing);
}

VkCommandBuffer Recording::hand_out() {
  *receipt_->span().mapped() = 0;
  return commands_;
}

bool Recording::has_run() const { return *receipt_->span().mapped() != 0; }

std::vector<uint64_t> Recording::timestamps() const {
  std::vector<uint64_t> ticks(script_.timestamps);
  if (ticks.empty()) return ticks;
  check(vkGetQueryPoolResults(gpu_->device(), queries_->get(), 0, script_.timestamps,
                              ticks.size() * sizeof(uint64_t), ticks.data(), sizeof(uint64_t),
                              VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        "reading a kernel's time");
  return ticks;
}

}  // namespace anygpu::vulkan
