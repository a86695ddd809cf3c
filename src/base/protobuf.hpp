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

  bool has(int field) const { return !strings(field).empty(); }
  Message message(int field) const;
  std::vector<Message> messages(int field) const;
  std::vector<std::string_view> strings(int field) const;
  std::string string(int field) const;
  /// The bytes of all numbers of a fixed width, packed or not.
  std::string fixed(int field) const;
  /// Packed or not.
  Ints integers(int field) const;
  std::optional<int64_t> integer(int field) const;
  /// Writers leave out a number that is zero.
  int64_t integer_or_zero(int field) const { return integer(field).value_or(0); }

 private:
  struct Field {
    uint64_t number = 0;
    std::optional<int64_t> integer;
    std::string_view bytes;
  };

  std::vector<Field> fields_;
};

}  // namespace anygpu
