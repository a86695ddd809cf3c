#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/numbers.hpp"

namespace anygpu {

/// Reads a Protocol Buffers message from untrusted bytes, which must outlive it. A field that is
/// absent reads as empty.
class Message {
 public:
  explicit Message(std::string_view bytes = {});

  Message message(int field) const;
  /// Packed or not.
  Ints integers(int field) const;
  std::optional<int64_t> integer(int field) const;

 private:
  struct Field {
    uint64_t number = 0;
    std::optional<int64_t> integer;
    std::string_view bytes;
  };

  std::vector<Field> fields_;
};

}  // namespace anygpu
