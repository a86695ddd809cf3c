#include "runtime/offloader.hpp"

#include "base/log.hpp"
#include "runtime/chunked_memory.hpp"

namespace anygpu {
namespace {

/// Times the device's memory. Beyond that, a program is likelier to leak than to hold weights.
constexpr int64_t kMostOnHost = 4;

int64_t bytes_of_all(const std::vector<Buffer*>& buffers) {
  int64_t bytes = 0;
  for (const Buffer* buffer : buffers) bytes += buffer->type.bytes();
  return bytes;
}

}  // namespace

bool Offloader::has_room_on_host(int64_t bytes) const {
  return bytes_on_host_ + bytes <= kMostOnHost * device_.profile().memory_bytes;
}

std::shared_ptr<const std::string> Offloader::keep(std::string bytes) {
  if (!is_told_.exchange(true)) {
    say(
        text("the weights do not fit into the {} of {}, so some stay in the host's memory and are "
             "sent for each use, which is slow",
             show_bytes(device_.profile().memory_bytes), device_.profile().name));
  }
  bytes_on_host_ += std::ssize(bytes);
  return {new std::string(std::move(bytes)), [this](const std::string* kept) {
            bytes_on_host_ -= std::ssize(*kept);
            delete kept;
          }};
}

std::vector<Buffer*> Offloader::movable(const Candidates& candidates) const {
  std::vector<Buffer*> found = filtered(candidates(), [](const Buffer* buffer) {
    return buffer->memory.use_count() == 1 && buffer->type.bytes() >= kSmallest &&
           ChunkedMemory::of(*buffer) == nullptr;
  });
  if (2 * (bytes_of_all(found) + bytes_on_host_) <= device_.profile().memory_bytes) found.clear();
  return found;
}

Buffer Offloader::upload(const Type& type, std::span<const char> bytes,
                         const Candidates& candidates) {
  try {
    return device_.upload(type, bytes);
  } catch (const Error& error) {
    const int64_t size = std::ssize(bytes);
    const DeviceProfile& profile = device_.profile();
    if (error.fault() != Fault::OutOfMemory ||
        size > std::min(profile.max_allocation_bytes, profile.memory_bytes / 2))
      throw;
    if (size < kSmallest && make_room(size, candidates)) return device_.upload(type, bytes);
    if (movable(candidates).empty() || !has_room_on_host(size)) throw;
    return {.type = type, .device = &device_, .on_host = keep({bytes.begin(), bytes.end()})};
  }
}

bool Offloader::make_room(int64_t needed, const Candidates& candidates) {
  const int64_t total = device_.profile().memory_bytes;
  const auto free = [&] { return total - device_.allocator().bytes_in_use(); };
  const std::vector<Buffer*> buffers = movable(candidates);
  if (buffers.empty() || free() + bytes_of_all(buffers) < needed) return false;
  // With a margin, so that a cache that grows does not come here for each token.
  const int64_t wanted = std::max(free(), needed) + total / 32;
  const int64_t before = bytes_on_host_;
  for (Buffer* buffer : buffers) {
    if (free() >= wanted || !has_room_on_host(buffer->type.bytes())) break;
    buffer->on_host = keep(device_.download(*buffer).bytes);
    buffer->memory = nullptr;
    buffer->ready = nullptr;
  }
  return bytes_on_host_ > before;
}

void Offloader::with_room(const std::function<void()>& work, const Candidates& candidates) {
  while (true) {
    try {
      work();
      return;
    } catch (const BrokenRun&) {
      throw;
    } catch (const Shortage& shortage) {
      if (!make_room(shortage.needed(), candidates)) throw;
    } catch (const Error& error) {
      // A plan's constants, or the self-test's tensors, found no room.
      const int64_t total = device_.profile().memory_bytes;
      if (error.fault() != Fault::OutOfMemory ||
          device_.allocator().bytes_in_use() < total / 8 * 7 || !make_room(0, candidates))
        throw;
    }
  }
}

void Offloader::bring_back(Buffer& buffer) try {
  const int64_t total = device_.profile().memory_bytes;
  const int64_t bytes = buffer.type.bytes();
  int64_t room = 0;
  // A large one would take as much room to stream, and smaller ones can make way for it.
  if (bytes <= total / 8) {
    for (const std::atomic<int64_t>& need : needs_) room = std::max(room, need + total / 16);
  }
  if (device_.allocator().bytes_in_use() + bytes + room > total) return;
  Buffer uploaded = device_.upload(buffer.type, *buffer.on_host);
  buffer.memory = std::move(uploaded.memory);
  buffer.ready = std::move(uploaded.ready);
  buffer.on_host = nullptr;
} catch (const Error& error) {
  if (error.fault() != Fault::OutOfMemory) throw;
}

}  // namespace anygpu
