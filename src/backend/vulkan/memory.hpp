#pragma once

#include <map>
#include <mutex>

#include "backend/vulkan/gpu.hpp"

namespace anygpu::vulkan {

/// Tensors lie in the device's memory, which is never mapped. Transfers go through the host's.
enum class Side : uint8_t { Device, Host };

/// One of the driver's allocations, with a buffer over all of it.
class Chunk : public Resource {
 public:
  Chunk(const GpuPtr& gpu, Side side, int64_t bytes);

  VkBuffer buffer() const { return buffer_.get(); }
  VkDeviceAddress address() const { return address_; }          ///< Of the device's side.
  char* mapped() const { return static_cast<char*>(mapped_); }  ///< Of the host's.

 private:
  std::optional<Owned<VkDeviceMemory, vkFreeMemory>> memory_;
  Owned<VkBuffer, vkDestroyBuffer> buffer_;
  VkDeviceAddress address_ = 0;
  void* mapped_ = nullptr;
};

/// Some bytes of a chunk.
struct Span {
  Chunk* chunk = nullptr;
  int64_t start = 0;
  int64_t bytes = 0;

  Span part(int64_t offset, int64_t size) const { return {chunk, start + offset, size}; }
  VkDeviceAddress address() const { return chunk->address() + start; }
  char* mapped() const { return chunk->mapped() + start; }
};

class Pool;

/// A span that goes back to its pool with this object.
class Block : public backend::Memory {
 public:
  Block(std::shared_ptr<Pool> pool, Span span) : pool_(std::move(pool)), span_(span) {}
  ~Block() override;
  const Span& span() const { return span_; }

 private:
  std::shared_ptr<Pool> pool_;
  Span span_;
};

/// Cuts small blocks out of shared chunks, since a driver may allow only 4,096 allocations. The
/// runtime's allocator keeps blocks for reuse, so this one is not called often.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  Pool(GpuPtr gpu, Side side);
  std::unique_ptr<Block> allocate(int64_t bytes);

  /// A larger block of the host's side is a chunk of its own.
  static constexpr int64_t kLargestStaged = int64_t{4} << 20;
  /// So much may be on its way at a time. The host's side keeps free chunks up to twice that.
  static constexpr int64_t kMostStaged = int64_t{64} << 20;

 private:
  friend class Block;
  void give_back(Span span);

  struct Entry {
    std::shared_ptr<Chunk> chunk;
    int64_t bytes = 0;
    std::map<int64_t, int64_t> gaps;  ///< Their ends, by their starts.
  };

  GpuPtr gpu_;
  Side side_;
  int64_t largest_shared_;
  std::mutex mutex_;
  std::map<uint64_t, Entry> entries_;  ///< By the chunk's serial.
  int64_t bytes_ = 0;
};

}  // namespace anygpu::vulkan
