#pragma once

// Plain values as bytes, and back: for digests, and for files that the same build reads again.
// A struct is taken field by field, so a new field cannot be forgotten. A class with private
// members lists them in `static auto fields(auto& self)`.

#include <bit>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "base/error.hpp"

namespace anygpu {
namespace archive {

struct AnyField {
  template <class Field>
  operator Field() const;  // NOLINT(google-explicit-constructor)
};

template <class Struct, class... Fields>
constexpr size_t count_fields() {
  if constexpr (requires { Struct{Fields{}..., AnyField{}}; }) {
    return count_fields<Struct, Fields..., AnyField>();
  } else {
    return sizeof...(Fields);
  }
}

template <class Struct, class Visit>
void visit_fields(Struct& value, Visit& visit) {
  const auto all = [&](auto&... fields) { (visit(fields), ...); };
  if constexpr (requires { Struct::fields(value); }) {
    std::apply(all, Struct::fields(value));
  } else if constexpr (requires { value.second; }) {
    all(value.first, value.second);
  } else if constexpr (!std::is_empty_v<Struct>) {
    constexpr size_t count = count_fields<std::remove_const_t<Struct>>();
    static_assert((count > 0 && count <= 12) || count == 29, "add a line for that many fields");
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define ANYGPU_FIELDS(size, ...) \
  if constexpr (count == size) { \
    auto& [__VA_ARGS__] = value; \
    all(__VA_ARGS__);            \
  }
    // NOLINTEND(bugprone-macro-parentheses)
    ANYGPU_FIELDS(1, a)
    ANYGPU_FIELDS(2, a, b)
    ANYGPU_FIELDS(3, a, b, c)
    ANYGPU_FIELDS(4, a, b, c, d)
    ANYGPU_FIELDS(5, a, b, c, d, e)
    ANYGPU_FIELDS(6, a, b, c, d, e, f)
    ANYGPU_FIELDS(7, a, b, c, d, e, f, g)
    ANYGPU_FIELDS(8, a, b, c, d, e, f, g, h)
    ANYGPU_FIELDS(9, a, b, c, d, e, f, g, h, i)
    ANYGPU_FIELDS(10, a, b, c, d, e, f, g, h, i, j)
    ANYGPU_FIELDS(11, a, b, c, d, e, f, g, h, i, j, k)
    ANYGPU_FIELDS(12, a, b, c, d, e, f, g, h, i, j, k, l)
    ANYGPU_FIELDS(29, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x, y, z,
                  a2, b2, c2)
#undef ANYGPU_FIELDS
  }
}

template <class Value>
concept Number = std::is_integral_v<Value> || std::is_enum_v<Value>;
template <class Value>
concept Nullable = !Number<Value> && requires(Value value) { *value; };
template <class Value>
concept Alternatives = requires(Value value) { value.valueless_by_exception(); };

/// `Special` may take over for some types: it is called with the archive and the value.
template <class Special = std::nullptr_t>
struct Writer {
  Special special{};
  std::string bytes;

  template <class Value>
  void operator()(const Value& value) {
    if constexpr (std::is_invocable_v<Special, Writer&, const Value&>) {
      special(*this, value);
    } else if constexpr (Number<Value>) {
      auto rest = static_cast<uint64_t>(value);
      for (; rest >= 128; rest >>= 7U) bytes.push_back(static_cast<char>(rest | 128U));
      bytes.push_back(static_cast<char>(rest));
    } else if constexpr (std::is_same_v<Value, double>) {
      (*this)(std::bit_cast<uint64_t>(value));
    } else if constexpr (std::is_same_v<Value, std::string>) {
      (*this)(value.size());
      bytes += value;
    } else if constexpr (Nullable<Value>) {
      (*this)(static_cast<bool>(value));
      if (value) (*this)(*value);
    } else if constexpr (Alternatives<Value>) {
      (*this)(value.index());
      std::visit(*this, value);
    } else if constexpr (std::ranges::range<Value>) {
      (*this)(value.size());
      for (const typename Value::value_type& item : value) (*this)(item);
    } else {
      visit_fields(value, *this);
    }
  }
};

/// Fails on bytes that end early. It does not check what the values mean.
template <class Special = std::nullptr_t>
struct Reader {
  Special special{};
  std::string_view bytes;

  template <class Value>
  Value read() {
    Value value{};
    (*this)(value);
    return value;
  }

  template <class Value>
  void operator()(Value& value) {
    if constexpr (std::is_invocable_v<Special, Reader&, Value&>) {
      special(*this, value);
    } else if constexpr (Number<Value>) {
      value = static_cast<Value>(number());
    } else if constexpr (std::is_same_v<Value, double>) {
      value = std::bit_cast<double>(number());
    } else if constexpr (std::is_same_v<Value, std::string>) {
      value = take(number());
    } else {
      fill(value);
    }
  }

 private:
  std::string_view take(size_t size) {
    require(size <= bytes.size(), "the archive ends early");
    return std::exchange(bytes, bytes.substr(size)).substr(0, size);
  }

  uint64_t number() {
    uint64_t value = 0;
    for (uint64_t shift = 0, byte = 128; byte >= 128 && shift < 64; shift += 7) {
      byte = static_cast<unsigned char>(take(1)[0]);
      value |= (byte & 127U) << shift;
    }
    return value;
  }

  template <class Item>
  void fill(std::optional<Item>& value) {
    if (number() != 0) value = read<Item>();
  }
  template <class Item>
  void fill(std::shared_ptr<const Item>& value) {
    if (number() != 0) value = std::make_shared<Item>(read<Item>());
  }
  template <class... Kinds>
  void fill(std::variant<Kinds...>& value) {
    uint64_t index = number();
    require(((index-- == 0 && (value = read<Kinds>(), true)) || ...),
            "the archive is of another kind");
  }
  template <class Item>
  void fill(std::vector<Item>& items) {
    const uint64_t size = number();
    items.reserve(std::min<uint64_t>(size, bytes.size()));
    for (uint64_t i = 0; i < size; ++i) items.push_back(read<Item>());
  }
  template <class Key, class Item, class Order>
  void fill(std::map<Key, Item, Order>& items) {
    for (uint64_t left = number(); left > 0; --left) items.insert(read<std::pair<Key, Item>>());
  }
  template <class Struct>
  void fill(Struct& value) {
    visit_fields(value, *this);
  }
};

}  // namespace archive

template <class... Values>
std::string archived(const Values&... values) {
  archive::Writer<> writer;
  (writer(values), ...);
  return std::move(writer.bytes);
}

}  // namespace anygpu
