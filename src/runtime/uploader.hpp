#pragma once

#include <algorithm>
#include <deque>
#include <mutex>
#include <thread>

#include "backend/backend.hpp"

namespace anygpu {

using backend::EventPtr;

/// Copies to the device through a ring of pinned memory. The caller's data is free when `upload`
/// returns, and the caller waits for the device only when the ring is full.
class Uploader {
 public:
  explicit Uploader(backend::Context& context, size_t cores = std::thread::hardware_concurrency())
      : context_(context), most_threads_(std::clamp<size_t>(cores / 2, 1, 4)) {}

  /// Null for no bytes.
  EventPtr upload(const backend::Memory& to, int64_t start, std::span<const char> bytes);

 private:
  std::span<char> reserve(size_t size);

  struct InFlight {
    const char* start;
    EventPtr done;
  };

  backend::Context& context_;
  size_t most_threads_;
  std::mutex mutex_;
  std::span<char> ring_;
  size_t head_ = 0;
  std::deque<InFlight> in_flight_;
};

}  // namespace anygpu
