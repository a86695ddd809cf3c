#include "frontends/models/onnx/outline.hpp"

#include <array>
#include <fstream>
#include <utility>

#include "base/error.hpp"
#include "base/files.hpp"
#include "frontends/models/onnx/fields.hpp"

namespace anygpu::onnx {
namespace {

constexpr uint64_t kLeastLeftOut = uint64_t{64} << 10;
/// The fields that lead from a model to a weight's bytes.
constexpr std::array<uint64_t, 3> kWay{ModelProto::kGraph, GraphProto::kInitializer,
                                       TensorProto::kRawData};
enum WireType : uint8_t { Varint = 0, Fixed64 = 1, Delimited = 2, Fixed32 = 5 };

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

std::string field(uint64_t number, const std::string& bytes) {
  return varint(number << 3 | Delimited) + varint(bytes.size()) + bytes;
}

class Outliner {
 public:
  explicit Outliner(const std::filesystem::path& path)
      : in_(path, std::ios::binary), name_(show_path(path.filename())) {}

  /// From here to `end`, as the message at that depth of the way.
  std::string message(uint64_t end, size_t depth) {
    std::string bytes;
    while (position_ < end) {
      const uint64_t key = read_varint();
      const uint64_t type = key & 7;
      if (type == Varint) {
        bytes += varint(key) + varint(read_varint());
        continue;
      }
      require(type == Delimited || type == Fixed64 || type == Fixed32, "a field has no known type");
      const uint64_t width = type == Fixed64 ? 8 : 4;
      const uint64_t size = type == Delimited ? read_varint() : width;
      require(position_ <= end && size <= end - position_, "a field is cut short");
      if (type != Delimited) {
        bytes += varint(key) + read(size);
      } else if (key >> 3 != kWay.at(depth) || size < kLeastLeftOut) {
        bytes += field(key >> 3, read(size));
      } else {
        bytes += depth + 1 == kWay.size() ? reference(size)
                                          : field(key >> 3, message(position_ + size, depth + 1));
      }
    }
    require(position_ == end, "a field is cut short");
    return bytes;
  }

 private:
  std::string read(uint64_t size) {
    std::string bytes(size, '\0');
    require(in_.read(bytes.data(), std::ssize(bytes)).good(), "it cannot be read");
    position_ += size;
    return bytes;
  }

  uint64_t read_varint() {
    uint64_t number = 0;
    for (int shift = 0;; shift += 7) {
      require(shift < 64, "a number is too long");
      const auto byte = static_cast<uint8_t>(read(1)[0]);
      number |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return number;
    }
  }

  /// Skips so many bytes, and gives the fields that say where they lie.
  std::string reference(uint64_t size) {
    const auto entry = [](const std::string& key, const std::string& value) {
      return field(TensorProto::kExternalData,
                   field(StringEntry::kKey, key) + field(StringEntry::kValue, value));
    };
    const uint64_t start = std::exchange(position_, position_ + size);
    in_.seekg(static_cast<std::streamoff>(position_));
    return entry("location", name_) + entry("offset", text("{}", start)) +
           entry("length", text("{}", size)) + varint(TensorProto::kDataLocation << 3) + varint(1);
  }

  std::ifstream in_;
  std::string name_;
  uint64_t position_ = 0;
};

}  // namespace

std::optional<std::string> outline_of(const std::filesystem::path& path) try {
  std::error_code problem;
  const uint64_t size = std::filesystem::file_size(path, problem);
  return problem ? std::nullopt : std::optional(Outliner(path).message(size, 0));
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace anygpu::onnx
