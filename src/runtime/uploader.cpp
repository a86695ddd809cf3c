#include "runtime/uploader.hpp"

#include <cstring>
#include <future>

#include "base/numbers.hpp"
#include "runtime/stats.hpp"

namespace anygpu {
namespace {

constexpr int64_t kRingBytes = int64_t{32} << 20;
/// Small enough that the bus carries one piece while we copy the next.
constexpr size_t kPieceBytes = size_t{1} << 20;
constexpr size_t kMostInFlight = 256;

/// One core copies more slowly than the bus carries.
void copy_side_by_side(std::span<char> to, const char* from, size_t threads) {
  const size_t share = to.size() / threads;
  std::vector<std::future<void>> others;
  for (size_t i = 1; i < threads; ++i) {
    others.push_back(std::async(std::launch::async | std::launch::deferred, [=] {
      std::memcpy(&to[(i - 1) * share], from + (i - 1) * share, share);
    }));
  }
  const size_t last = (threads - 1) * share;
  std::memcpy(&to[last], from + last, to.size() - last);
  for (std::future<void>& other : others) other.get();
}

}  // namespace

EventPtr Uploader::upload(const backend::Memory& to, int64_t start, std::span<const char> bytes) {
  const std::scoped_lock lock(mutex_);
  if (ring_.empty()) ring_ = context_.allocate_pinned(kRingBytes);
  EventPtr done;
  const size_t threads = std::clamp<size_t>(bytes.size() / kPieceBytes, 1, most_threads_);
  const size_t step = threads == 1 ? kPieceBytes : threads * 2 * kPieceBytes;
  for (size_t offset = 0; offset < bytes.size(); offset += step) {
    const std::span<char> piece = reserve(std::min(step, bytes.size() - offset));
    copy_side_by_side(piece, &bytes[offset],
                      std::clamp<size_t>(piece.size() / kPieceBytes, 1, threads));
    done = context_.write(to, start + static_cast<int64_t>(offset), piece);
    in_flight_.push_back({piece.data(), done});
  }
  stats().bytes_uploaded += std::ssize(bytes);
  return done;
}

std::span<char> Uploader::reserve(size_t size) {
  const auto retire_while = [&](const auto& test) {
    for (; !in_flight_.empty() && test(in_flight_.front().start); in_flight_.pop_front()) {
      in_flight_.front().done->wait();
    }
  };
  // Pieces from the last lap lie ahead of the head, oldest first.
  if (head_ + size > ring_.size()) {
    retire_while([&](const char* start) { return start >= ring_.data() + head_; });
    head_ = 0;
  }
  const std::span<char> piece = ring_.subspan(head_, size);
  head_ += round_up(static_cast<int64_t>(size), 256);
  retire_while([&](const char* start) {
    return in_flight_.size() >= kMostInFlight ||
           (start >= piece.data() && start < ring_.data() + head_);
  });
  return piece;
}

}  // namespace anygpu
