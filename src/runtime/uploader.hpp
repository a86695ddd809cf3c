#pragma once

#include <deque>
#include <mutex>

#include "opencl/context.hpp"

namespace anygpu {

using opencl::EventPtr;

/// Copies to the device through a ring of pinned memory. The caller's data is free when `upload`
/// returns, and the caller waits for the device only when the ring is full.
class Uploader {
 public:
  explicit Uploader(opencl::Context& context) : context_(context) {}

  /// Null for no bytes.
  EventPtr upload(const opencl::Memory& to, std::span<const char> bytes);

 private:
  std::span<char> reserve(size_t size);

  struct InFlight {
    const char* start;
    EventPtr done;
  };

  opencl::Context& context_;
  std::mutex mutex_;
  std::span<char> ring_;
  size_t head_ = 0;
  std::deque<InFlight> in_flight_;
};

}  // namespace anygpu
