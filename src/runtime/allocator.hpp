#pragma once

#include <map>
#include <mutex>

#include "backend/backend.hpp"

namespace anygpu {

/// Keeps freed device memory for reuse. The queue is in order, so a block can be handed out again
/// as soon as the last command on it is queued.
class Allocator {
 public:
  /// Goes back to the allocator with its last owner.
  using Block = std::shared_ptr<const backend::Memory>;

  /// `make_room` is called when the driver refuses memory.
  Allocator(
      backend::Context& context, const DeviceProfile& device,
      std::function<void()> make_room = [] {})
      : context_(context), device_(device), make_room_(std::move(make_room)) {}

  /// Sizes that keep changing would hardly ever find a spare block that fits exactly.
  enum class Fit : uint8_t { Exact, Loose };

  Block allocate(int64_t bytes, Fit fit = Fit::Exact);
  /// Whether a quarter of the memory would still be free with so many more bytes in use.
  bool is_plentiful(int64_t bytes) const;
  int64_t bytes_in_use() const;
  int64_t peak_bytes() const;
  /// In use, or kept for reuse.
  int64_t bytes_held() const;
  void reset_peak();
  void release_spares();

 private:
  using Owned = std::unique_ptr<backend::Memory>;

  Owned obtain(int64_t size);
  void give_back(Owned memory, int64_t size);
  void shrink_cache_to(int64_t bytes);

  struct Spare {
    Owned memory;
    int64_t freed_at = 0;
  };

  backend::Context& context_;
  const DeviceProfile& device_;
  std::function<void()> make_room_;
  mutable std::mutex mutex_;
  std::multimap<int64_t, Spare> spares_;
  int64_t spare_bytes_ = 0;
  int64_t in_use_ = 0;
  int64_t peak_ = 0;
  int64_t clock_ = 0;
};

}  // namespace anygpu
