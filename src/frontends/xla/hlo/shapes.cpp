#include "frontends/xla/hlo/shapes.hpp"

#include <map>
#include "base/error.hpp"
#include "base/lists.hpp"
#include "frontends/xla/stablehlo/cursor.hpp"

namespace anygpu::hlo {
namespace {

constexpr int64_t kTuple = 13;
constexpr int64_t kToken = 17;
constexpr int64_t kComplex128 = 18;

struct Element {
  DType dtype;
  int field;  ///< Of a literal.
};

Element element_of(int64_t code) {
  using enum DType;
  // clang-format off
  static const std::map<int64_t, Element> table{
      {1, {Pred, 2}}, {2, {S8, 15}}, {3, {S16, 17}}, {4, {S32, 4}}, {5, {S64, 5}}, {6, {U8, 3}},
      {7, {U16, 16}}, {8, {U32, 6}}, {9, {U64, 7}}, {10, {F16, 11}}, {11, {F32, 8}}, {12, {F64, 9}},
      {15, {C64, 12}}, {16, {BF16, 13}}, {19, {F8E5M2, 19}}, {20, {F8E4M3FN, 20}}, {21, {S4, 21}},
      {22, {U4, 22}}, {kToken, {Pred, 2}}};
  // clang-format on
  if (code == kComplex128) fail(Fault::Unsupported, "complex128 is not supported: use complex64");
  if (!table.contains(code))
    fail(Fault::Unsupported, "XLA's element type {} is not supported", code);
  return table.at(code);
}

void check_depth(int depth) {
  require(depth <= stablehlo::kDeepestNesting, "tuples are nested more than {} deep",
          stablehlo::kDeepestNesting);
}

}  // namespace

/// 2: element, 3: sizes, 4: a tuple's shapes, 6: which are dynamic
std::vector<Leaf> leaves_of(const Message& shape, int depth) {
  check_depth(depth);
  const int64_t code = shape.integer(2).value_or(0);
  std::vector<Leaf> leaves;
  if (code == kTuple) {
    for (const Message& one : shape.messages(4))
      leaves = concat(std::move(leaves), leaves_of(one, depth + 1));
    return leaves;
  }
  const Type type{element_of(code).dtype, code == kToken ? Shape{0} : shape.integers(3)};
  require(type.rank() <= 32, "a tensor has more than 32 dimensions");
  check_shape(type.shape);
  const Ints flags = shape.integers(6);
  return {{type, those(sequence(std::min<int64_t>(type.rank(), std::ssize(flags))),
                       [&](int64_t dim) { return flags[dim] != 0; })}};
}

size_t leaves_before(const Message& shape, const Ints& path) {
  Message inner = shape;
  size_t count = 0;
  for (const int64_t number : path) {
    const std::vector<Message> parts = inner.messages(4);
    inner = stablehlo::entry(parts, number);
    for (int64_t i = 0; i < number; ++i) count += leaves_of(parts[i]).size();
  }
  return count;
}

/// 1: shape (5: layout (1: minor to major)), 10: a tuple's literals
std::vector<stablehlo::Literal> literals_of(const Message& literal, int depth) {
  check_depth(depth);
  const Message shape = literal.message(1);
  std::vector<stablehlo::Literal> all;
  if (shape.integer(2) == kTuple) {
    for (const Message& one : literal.messages(10))
      all = concat(std::move(all), literals_of(one, depth + 1));
    return all;
  }
  const Type type = leaves_of(shape)[0].type;
  if (!std::ranges::is_sorted(shape.message(5).integers(1), std::greater<>()))
    fail(Fault::Unsupported, "only row-major constants are supported");
  const int field = element_of(shape.integer(2).value_or(0)).field;
  Tensor data{type};
  if (type.dtype == DType::Pred || (is_integer(type.dtype) && bytes_of(type.dtype) >= 4)) {
    for (const int64_t number : literal.integers(field))
      data.bytes.append(std::bit_cast<std::array<char, 8>>(number).data(), bytes_of(type.dtype));
  } else {
    data.bytes = literal.fixed(field);
  }
  require(std::ssize(data.bytes) == type.bytes(), "a constant has the wrong size");
  return {{type, std::move(data)}};
}

}  // namespace anygpu::hlo
