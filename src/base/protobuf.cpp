#include "base/protobuf.hpp"

#include <utility>

#include "base/error.hpp"
#include "base/lists.hpp"

namespace anygpu {
namespace {

constexpr size_t kMostFields = size_t{1} << 25U;

std::string_view take(std::string_view& rest, uint64_t size) {
  require(size <= rest.size(), "a protocol buffer ends too early");
  return std::exchange(rest, rest.substr(size)).substr(0, size);
}

uint64_t take_varint(std::string_view& rest) {
  uint64_t number = 0;
  for (unsigned shift = 0; shift < 64; shift += 7) {
    const uint64_t byte = static_cast<uint8_t>(take(rest, 1)[0]);
    number |= (byte & 0x7FU) << shift;
    if (byte < 0x80) return number;
  }
  fail(Fault::InvalidInput, "a number in a protocol buffer is too long");
}

}  // namespace

Message::Message(std::string_view bytes) {
  enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kLengthDelimited = 2, kFixed32 = 5 };
  while (!bytes.empty()) {
    require(fields_.size() < kMostFields, "a protocol buffer has more than {} fields", kMostFields);
    const uint64_t tag = take_varint(bytes);
    Field& field = fields_.emplace_back(Field{tag >> 3U});
    switch (tag & 7U) {
      case kVarint: field.integer = static_cast<int64_t>(take_varint(bytes)); break;
      case kFixed64: field.bytes = take(bytes, 8); break;
      case kLengthDelimited: field.bytes = take(bytes, take_varint(bytes)); break;
      case kFixed32: field.bytes = take(bytes, 4); break;
      default: fail(Fault::InvalidInput, "a field of a protocol buffer has an unknown encoding");
    }
  }
}

Message Message::message(int field) const {
  for (const Field& one : fields_) {
    if (std::cmp_equal(one.number, field)) return Message(one.bytes);
  }
  return Message();
}

std::vector<Message> Message::messages(int field) const {
  return mapped(strings(field), [](std::string_view bytes) { return Message(bytes); });
}

std::vector<std::string_view> Message::strings(int field) const {
  std::vector<std::string_view> found;
  for (const Field& one : fields_) {
    if (std::cmp_equal(one.number, field)) found.push_back(one.bytes);
  }
  return found;
}

std::string Message::string(int field) const {
  const std::vector<std::string_view> found = strings(field);
  return found.empty() ? "" : std::string(found.back());
}

std::string Message::fixed(int field) const {
  std::string all;
  for (const std::string_view bytes : strings(field)) all += bytes;
  return all;
}

Ints Message::integers(int field) const {
  Ints numbers;
  for (const Field& one : fields_) {
    if (std::cmp_not_equal(one.number, field)) continue;
    if (one.integer) numbers.push_back(*one.integer);
    for (std::string_view rest = one.bytes; !rest.empty();)
      numbers.push_back(static_cast<int64_t>(take_varint(rest)));
  }
  return numbers;
}

std::optional<int64_t> Message::integer(int field) const {
  const Ints numbers = integers(field);
  return numbers.empty() ? std::nullopt : std::optional(numbers.back());
}

}  // namespace anygpu
