#include "frontends/xla/hlo/shapes.hpp"

#include <map>
#include "base/error.hpp"
#include "base/lists.hpp"
#include "frontends/xla/hlo/fields.hpp"

namespace anygpu::hlo {
namespace {

constexpr int64_t kTuple = 13;
constexpr int64_t kToken = 17;
constexpr int64_t kComplex128 = 18;

struct Element {
  DType dtype;
  int field;  ///< Where a literal keeps such elements.
};

Element element_of(int64_t code) {
  using enum DType;
  using Data = LiteralProto;
  // clang-format off
  static const std::map<int64_t, Element> table{
      {1, {Pred, Data::kPreds}}, {2, {S8, Data::kS8s}}, {3, {S16, Data::kS16s}},
      {4, {S32, Data::kS32s}}, {5, {S64, Data::kS64s}}, {6, {U8, Data::kU8s}},
      {7, {U16, Data::kU16s}}, {8, {U32, Data::kU32s}}, {9, {U64, Data::kU64s}},
      {10, {F16, Data::kF16s}}, {11, {F32, Data::kF32s}}, {12, {F64, Data::kF64s}},
      {15, {C64, Data::kC64s}}, {16, {BF16, Data::kBf16s}}, {19, {F8E5M2, Data::kF8e5m2s}},
      {20, {F8E4M3FN, Data::kF8e4m3fns}}, {21, {S4, Data::kS4s}}, {22, {U4, Data::kU4s}},
      {kToken, {Pred, Data::kPreds}}};
  // clang-format on
  if (code == kComplex128) fail(Fault::Unsupported, "complex128 is not supported: use complex64");
  if (!table.contains(code))
    fail(Fault::Unsupported, "XLA's element type {} is not supported", code);
  return table.at(code);
}

void check_depth(int depth) {
  require(depth <= kDeepestNesting, "tuples are nested more than {} deep", kDeepestNesting);
}

}  // namespace

std::vector<Type> leaves_of(const Message& shape, int depth) {
  check_depth(depth);
  const int64_t code = shape.integer_or_zero(ShapeProto::kElementType);
  std::vector<Type> leaves;
  if (code == kTuple) {
    for (const Message& one : shape.messages(ShapeProto::kTupleShapes))
      leaves = concat(std::move(leaves), leaves_of(one, depth + 1));
    return leaves;
  }
  const Type type{element_of(code).dtype,
                  code == kToken ? Shape{0} : as_shape(shape.integers(ShapeProto::kDimensions))};
  require(type.rank() <= kLargestRank, "a tensor has more than {} dimensions", kLargestRank);
  check_shape(type.shape);
  return {type};
}

size_t leaves_before(const Message& shape, const Ints& path) {
  Message inner = shape;
  size_t count = 0;
  for (const int64_t number : path) {
    const std::vector<Message> parts = inner.messages(ShapeProto::kTupleShapes);
    inner = stablehlo::entry(parts, number);
    for (int64_t i = 0; i < number; ++i) count += leaves_of(parts[i]).size();
  }
  return count;
}

std::vector<stablehlo::Literal> literals_of(const Message& literal, int depth) {
  check_depth(depth);
  const Message shape = literal.message(LiteralProto::kShape);
  std::vector<stablehlo::Literal> all;
  if (shape.integer(ShapeProto::kElementType) == kTuple) {
    for (const Message& one : literal.messages(LiteralProto::kTupleLiterals))
      all = concat(std::move(all), literals_of(one, depth + 1));
    return all;
  }
  const Type type = leaves_of(shape)[0];
  const Ints layout = shape.message(ShapeProto::kLayout).integers(LayoutProto::kMinorToMajor);
  if (!std::ranges::is_sorted(layout, std::greater<>()))
    fail(Fault::Unsupported, "only row-major constants are supported");
  const int field = element_of(shape.integer_or_zero(ShapeProto::kElementType)).field;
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
