#pragma once

#include <cstdint>
#include <string_view>

namespace anygpu::stablehlo {

/// Reads MLIR bytecode's numbers from untrusted bytes. Running off the end is an error.
class Cursor {
 public:
  explicit Cursor(std::string_view bytes = {}) : rest_(bytes) {}

  bool at_end() const { return rest_.empty(); }
  std::string_view rest() const { return rest_; }
  std::string_view take(uint64_t size);
  uint8_t byte() { return static_cast<uint8_t>(take(1)[0]); }

  uint64_t varint();
  int64_t signed_varint();
  /// A number of things that follow, each of at least a byte.
  size_t count();

  struct Flagged {
    uint64_t value;
    bool flag;
  };
  Flagged flagged();

 private:
  std::string_view rest_;
};

[[noreturn]] void malformed(std::string_view what);

/// `table[index]`, for an index from the file.
template <class Table>
const auto& entry(const Table& table, uint64_t index) {
  if (index >= table.size()) malformed("an index is out of range");
  return table[index];
}

}  // namespace anygpu::stablehlo
