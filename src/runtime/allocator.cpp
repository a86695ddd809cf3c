#include "runtime/allocator.hpp"

#include "base/error.hpp"
#include "base/numbers.hpp"
#include "runtime/stats.hpp"

namespace anygpu {
namespace {

constexpr int64_t kLargestRoomy = int64_t{16} << 20;

/// Sixteen sizes to a doubling: near sizes share blocks, and at most 6% is wasted.
int64_t size_class(int64_t bytes) {
  return round_up(std::max<int64_t>(bytes, 1), std::max<int64_t>(power_below(bytes) / 16, 256));
}

/// While less is in use, memory may be spent on speed.
int64_t plenty_of(const DeviceProfile& device) { return device.memory_bytes / 4 * 3; }

}  // namespace

Allocator::Block Allocator::allocate(int64_t bytes, Fit fit) {
  if (bytes > device_.max_allocation_bytes) {
    fail(Fault::OutOfMemory, "a tensor of {} is larger than the largest allocation, {}",
         show_bytes(bytes), show_bytes(device_.max_allocation_bytes));
  }
  int64_t size = std::min(size_class(bytes), device_.max_allocation_bytes);
  const std::scoped_lock lock(mutex_);
  if (fit == Fit::Loose && in_use_ + 2 * size < plenty_of(device_)) {
    const auto spare = spares_.lower_bound(size);
    if (spare != spares_.end() && spare->first <= 2 * size) {
      size = spare->first;
    } else if (size <= kLargestRoomy) {
      // A new block leaves room to grow, as a cache of keys does with each token.
      size = std::min(round_up(size, power_below(size) / 2), device_.max_allocation_bytes);
    }
  }
  Owned memory = obtain(size);
  in_use_ += size;
  peak_ = std::max(peak_, in_use_);
  stats().peak_bytes = std::max(stats().peak_bytes.load(), stats().bytes_in_use += size);
  return {memory.release(),
          [this, size](backend::Memory* block) { give_back(Owned(block), size); }};
}

Allocator::Owned Allocator::obtain(int64_t size) {
  // The one freed last is likeliest to be in the device's cache.
  if (const auto [first, last] = spares_.equal_range(size); first != last) {
    spare_bytes_ -= size;
    return std::move(spares_.extract(std::prev(last)).mapped().memory);
  }
  const int64_t free = device_.memory_bytes - in_use_;
  if (size > free) {
    fail(Fault::OutOfMemory, "{} more are needed and {} of {} are free", show_bytes(size),
         show_bytes(free), show_bytes(device_.memory_bytes));
  }
  shrink_cache_to(
      std::min(free - size - device_.memory_bytes / 8, std::max(peak_, int64_t{64} << 20)));
  ++stats().allocations;
  try {
    return context_.allocate(size);
  } catch (const Error& error) {
    if (error.fault() != Fault::OutOfMemory) throw;
    shrink_cache_to(0);
    make_room_();
    context_.finish();
    return context_.allocate(size);
  }
}

void Allocator::give_back(Owned memory, int64_t size) {
  const std::scoped_lock lock(mutex_);
  spares_.emplace(size, Spare{std::move(memory), ++clock_});
  spare_bytes_ += size;
  in_use_ -= size;
  stats().bytes_in_use -= size;
}

void Allocator::shrink_cache_to(int64_t bytes) {
  while (spare_bytes_ > bytes && !spares_.empty()) {
    const auto oldest = std::ranges::min_element(
        spares_, {}, [](const auto& spare) { return spare.second.freed_at; });
    spare_bytes_ -= oldest->first;
    spares_.erase(oldest);
  }
}

bool Allocator::is_plentiful(int64_t bytes) const {
  return bytes_in_use() + bytes < plenty_of(device_);
}

int64_t Allocator::bytes_in_use() const {
  const std::scoped_lock lock(mutex_);
  return in_use_;
}

int64_t Allocator::bytes_held() const {
  const std::scoped_lock lock(mutex_);
  return in_use_ + spare_bytes_;
}

void Allocator::reset_peak() {
  const std::scoped_lock lock(mutex_);
  peak_ = in_use_;
}

void Allocator::release_spares() {
  const std::scoped_lock lock(mutex_);
  shrink_cache_to(0);
}

int64_t Allocator::peak_bytes() const {
  const std::scoped_lock lock(mutex_);
  return peak_;
}

}  // namespace anygpu
