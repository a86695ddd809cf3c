#pragma once

#include "frontends/torch/recorder/tape.hpp"

namespace anygpu::lazy {

/// The large contents that may be weights, and so may be offloaded. What is written over an earlier
/// content, as an optimizer's state is, is not among them.
class Residents {
 public:
  void add(const ContentPtr& content);
  /// Those that the tape does not read come first, the longest unused at the front. The smallest
  /// of the others follow, since streaming them needs the least room.
  std::vector<Buffer*> for_offloading(const Tape& tape) const;

 private:
  std::vector<std::weak_ptr<Content>> contents_;
  size_t next_cleanup_ = 0;
};

}  // namespace anygpu::lazy
