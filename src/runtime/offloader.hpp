#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <span>

#include "base/error.hpp"
#include "ir/types.hpp"

namespace anygpu {

class Device;
struct Buffer;

/// A run found too little free memory for its temporaries and results.
class Shortage : public Error {
 public:
  Shortage(const std::string& message, int64_t needed)
      : Error(Fault::OutOfMemory, message), needed_(needed) {}
  int64_t needed() const { return needed_; }

 private:
  int64_t needed_;
};

/// Keeps weights in the host's memory where the device has no room for them. A run streams those
/// in as it needs them. Nothing is offloaded unless the weights take over half of the device: with
/// less, it is the work that is too large.
class Offloader {
 public:
  /// The buffers that may go to the host, in the order in which they should.
  using Candidates = std::function<std::vector<Buffer*>()>;
  static constexpr int64_t kSmallest = int64_t{64} << 10;

  explicit Offloader(Device& device) : device_(device) {}

  /// To the device if there is room.
  Buffer upload(const Type& type, std::span<const char> bytes, const Candidates& candidates);
  /// Repeats the work, with more offloaded each time, while it is out of memory and that can help.
  void with_room(const std::function<void()>& work, const Candidates& candidates);
  /// Moves it to the device again, if that leaves the room that the last few runs have needed.
  void bring_back(Buffer& buffer);
  /// For a run's temporaries, results and streamed arguments.
  void note_need(int64_t bytes) { needs_[runs_++ % needs_.size()] = bytes; }

 private:
  /// Those that are on the device and have no other owner; none if offloading is not called for.
  std::vector<Buffer*> movable(const Candidates& candidates) const;
  bool make_room(int64_t needed, const Candidates& candidates);
  bool has_room_on_host(int64_t bytes) const;
  std::shared_ptr<const std::string> keep(std::string bytes);

  Device& device_;
  std::atomic<int64_t> bytes_on_host_ = 0;
  std::array<std::atomic<int64_t>, 8> needs_{};
  std::atomic<size_t> runs_ = 0;
  std::atomic<bool> is_told_ = false;
};

}  // namespace anygpu
