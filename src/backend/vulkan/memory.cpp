#include "backend/vulkan/memory.hpp"

#include "base/error.hpp"

namespace anygpu::vulkan {
namespace {

constexpr int64_t kAlignment = 256;
constexpr int64_t kBlocksInAChunk = 4;

VkBufferCreateInfo buffer_for(Side side, int64_t bytes) {
  const VkBufferUsageFlags for_kernels =
      VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  return {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
          .size = static_cast<VkDeviceSize>(bytes),
          .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                   (side == Side::Device ? for_kernels : 0)};
}

/// Vulkan promises a type for each side. The host reads memory that it does not cache very slowly.
uint32_t type_for(const Description& it, Side side, uint32_t allowed) {
  if (side == Side::Device)
    return it.memory_type(VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, allowed).value();
  const VkMemoryPropertyFlags mappable =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  return it.memory_type(mappable | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, allowed)
      .value_or(it.memory_type(mappable, allowed).value());
}

}  // namespace

Chunk::Chunk(const GpuPtr& gpu, Side side, int64_t bytes)
    : buffer_(gpu, vkCreateBuffer, buffer_for(side, bytes), "allocating " + show_bytes(bytes)) {
  const std::string doing = "allocating " + show_bytes(bytes);
  VkMemoryRequirements needs{};
  vkGetBufferMemoryRequirements(gpu->device(), buffer(), &needs);
  const VkMemoryAllocateFlagsInfo addressed{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                            .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkMemoryAllocateInfo wanted{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                    side == Side::Device ? &addressed : nullptr, needs.size,
                                    type_for(gpu->description(), side, needs.memoryTypeBits)};
  memory_.emplace(gpu, vkAllocateMemory, wanted, doing);
  check(vkBindBufferMemory(gpu->device(), buffer(), memory_->get(), 0), doing);
  if (side == Side::Host) {
    check(vkMapMemory(gpu->device(), memory_->get(), 0, VK_WHOLE_SIZE, 0, &mapped_), doing);
    return;
  }
  const VkBufferDeviceAddressInfo which{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr,
                                        buffer()};
  address_ = vkGetBufferDeviceAddress(gpu->device(), &which);
}

Block::~Block() { pool_->give_back(span_); }

Pool::Pool(GpuPtr gpu, Side side)
    : gpu_(std::move(gpu)),
      side_(side),
      // All of the memory then takes no more than 2,048 allocations.
      largest_shared_(side == Side::Host
                          ? kLargestStaged
                          : round_up(gpu_->description().memory_bytes() / 2048 + 1, 1 << 20)) {}

std::unique_ptr<Block> Pool::allocate(int64_t bytes) {
  const int64_t size = round_up(bytes, kAlignment);
  const std::scoped_lock lock(mutex_);
  // The oldest chunks fill first, so that the newer ones can empty.
  for (auto& [serial, entry] : entries_) {
    const auto gap = std::ranges::find_if(
        entry.gaps, [&](const auto& one) { return one.second - one.first >= size; });
    if (gap == entry.gaps.end()) continue;
    const auto [start, end] = *gap;
    entry.gaps.erase(gap);
    if (start + size < end) entry.gaps[start + size] = end;
    return std::make_unique<Block>(shared_from_this(), Span{entry.chunk.get(), start, size});
  }
  Entry entry{.bytes = size > largest_shared_ ? size : kBlocksInAChunk * largest_shared_};
  entry.chunk = std::make_shared<Chunk>(gpu_, side_, entry.bytes);
  if (size < entry.bytes) entry.gaps[size] = entry.bytes;
  bytes_ += entry.bytes;
  const Span span{entry.chunk.get(), 0, size};
  entries_[span.chunk->serial()] = std::move(entry);
  return std::make_unique<Block>(shared_from_this(), span);
}

void Pool::give_back(Span span) {
  // Another thread may have held the lock at the fork.
  if (backend::is_forked_child()) return;
  const std::scoped_lock lock(mutex_);
  const uint64_t serial = span.chunk->serial();
  Entry& entry = entries_.at(serial);
  auto gap = entry.gaps.emplace(span.start, span.start + span.bytes).first;
  if (gap != entry.gaps.begin() && std::prev(gap)->second == gap->first) --gap;
  for (auto next = std::next(gap); next != entry.gaps.end() && next->first == gap->second;
       next = entry.gaps.erase(next))
    gap->second = next->second;
  if (gap->second - gap->first < entry.bytes || (side_ == Side::Host && bytes_ <= 2 * kMostStaged))
    return;
  bytes_ -= entry.bytes;
  entries_.erase(serial);
}

}  // namespace anygpu::vulkan
