#include "frontends/torch/recorder/residents.hpp"

namespace anygpu::lazy {

void Residents::add(const ContentPtr& content) {
  if (contents_.size() >= next_cleanup_) {
    std::erase_if(contents_, [](const auto& one) { return one.expired(); });
    next_cleanup_ = 2 * contents_.size() + 64;
  }
  contents_.push_back(content);
}

std::vector<Buffer*> Residents::for_offloading(const Tape& tape) const {
  std::vector<Content*> alive;
  for (const auto& one : contents_) {
    if (const ContentPtr content = one.lock();
        content && content->buffer.memory && content->capacity == 0)
      alive.push_back(content.get());
  }
  std::ranges::stable_sort(alive, {}, [&](const Content* content) {
    return std::pair(content->tape,
                     content->tape == tape.number ? content->buffer.type.bytes().hint() : 0);
  });
  return mapped(alive, [](Content* content) { return &content->buffer; });
}

}  // namespace anygpu::lazy
