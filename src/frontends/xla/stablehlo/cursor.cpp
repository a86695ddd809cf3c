#include "frontends/xla/stablehlo/cursor.hpp"

#include <bit>
#include <cstring>

#include "base/error.hpp"

namespace anygpu::stablehlo {

void malformed(std::string_view what) {
  fail(Fault::InvalidInput, "malformed StableHLO bytecode: {}", what);
}

std::string_view Cursor::take(uint64_t size) {
  if (size > rest_.size()) malformed("it ends too early");
  const std::string_view taken = rest_.substr(0, size);
  rest_.remove_prefix(size);
  return taken;
}

uint64_t Cursor::varint() {
  // The first byte's trailing zeros count the bytes that follow.
  const uint8_t first = byte();
  const int more = std::countr_zero(first);
  uint64_t upper = 0;
  std::memcpy(&upper, take(more).data(), more);
  return more == 8 ? upper : (upper << 8U | first) >> (more + 1);
}

int64_t Cursor::signed_varint() {
  const auto [magnitude, negative] = flagged();
  return static_cast<int64_t>(negative ? ~magnitude : magnitude);
}

size_t Cursor::count() {
  const uint64_t things = varint();
  if (things > rest_.size()) malformed("a count is larger than the file");
  return things;
}

Cursor::Flagged Cursor::flagged() {
  const uint64_t both = varint();
  return {both >> 1U, (both & 1U) != 0};
}

}  // namespace anygpu::stablehlo
