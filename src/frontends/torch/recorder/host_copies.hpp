#pragma once

#include <deque>

#include "frontends/torch/recorder/tape.hpp"
#include "runtime/device.hpp"

namespace anygpu::lazy {

/// Reads small contents, each once. Nobody has to wait for a read that has been started.
class HostCopies {
 public:
  static constexpr int64_t kLargest = 4096;

  explicit HostCopies(Device& device) : device_(device) {}

  std::shared_ptr<const HostCopy> start(Content& content) {
    if (content.copy) return content.copy;
    while (!under_way_.empty() && under_way_.front()->done->is_done()) under_way_.pop_front();
    const auto copy =
        std::make_shared<HostCopy>(HostCopy{std::string(content.buffer.type.bytes(), '\0')});
    copy->done = device_.download(content.buffer, copy->bytes);
    if (copy->done) under_way_.push_back(copy);
    return content.copy = copy;
  }

 private:
  Device& device_;
  std::deque<std::shared_ptr<const HostCopy>> under_way_;
};

}  // namespace anygpu::lazy
