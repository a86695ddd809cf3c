#include "frontends/models/onnx/call.hpp"

#include "base/hash.hpp"
#include "ops/random_bits.hpp"
#include "ops/sizes.hpp"

namespace anygpu::onnx {
namespace {

int64_t bounded(int64_t number) { return std::clamp<int64_t>(number, INT32_MIN, INT32_MAX); }

}  // namespace

Expr Call::in(size_t input) const {
  require(has(input), "it needs a tensor as input number {}", input);
  return inputs[input].as_tensor();
}

Expr Call::of_rank(size_t input, int64_t rank) const {
  require(in(input).rank() == rank, "input number {} needs {} dimensions, and has {}", input, rank,
          in(input).rank());
  return in(input);
}

Expr Call::of_length(size_t input, int64_t length) const {
  require(in(input).elements() == length, "input number {} needs {} elements, and has {}", input,
          length, in(input).elements());
  return in(input);
}

Ints Call::known_integers(size_t input) const {
  const Tensor tensor = scope.value_of(in(input));
  require(!is_encoded(tensor.type.dtype), "input number {} cannot be {}", input,
          name(tensor.type.dtype));
  return mapped(sequence(tensor.type.elements()), [&](int64_t i) {
    const Scalar one = tensor.at(i);
    return bounded((is_float(one.dtype) ? Scalar::of(DType::S64, one.real()) : one).integer());
  });
}

Shape Call::known_sizes(size_t input) const {
  const std::optional<Shape> sizes = elements_of(in(input));
  if (!sizes) return as_shape(known_integers(input));
  return mapped(*sizes, [](Size size) { return size.is_plain() ? Size(bounded(size)) : size; });
}

Size Call::known_size(const Expr& scalar) const {
  const std::optional<Shape> sizes = elements_of(scalar);
  return sizes && sizes->size() == 1 ? sizes->front() : Size(known(scalar));
}

std::vector<double> Call::known_reals(size_t input) const {
  const Tensor tensor = scope.value_of(in(input));
  require(!is_encoded(tensor.type.dtype), "input number {} cannot be {}", input,
          name(tensor.type.dtype));
  return mapped(sequence(tensor.type.elements()), [&](int64_t i) { return tensor.at(i).real(); });
}

int64_t Call::known(const Expr& scalar) const {
  require(scalar.elements() == 1 && !is_float(scalar.dtype()) && !is_encoded(scalar.dtype()),
          "one whole number or truth value is needed, not {}", show(graph().type(scalar.value())));
  return scope.value_of(scalar).at(0).integer();
}

const Attribute& Call::attribute(std::string_view name) const {
  const auto found = attributes.find(name);
  require(found != attributes.end(), "it needs the attribute '{}'", name);
  return found->second;
}

Ints Call::integers(std::string_view name, const Ints& otherwise) const {
  return has_attribute(name) ? mapped(attribute(name).integers, bounded) : otherwise;
}

Ints Call::integers_for(std::string_view name, size_t length, int64_t otherwise) const {
  Ints numbers = integers(name, Ints(length, otherwise));
  require(numbers.size() == length, "'{}' needs {} numbers, and has {}", name, length,
          numbers.size());
  return numbers;
}

bool Call::flag(std::string_view name, bool otherwise) const {
  const int64_t number = integer(name, otherwise ? 1 : 0);
  require(number == 0 || number == 1, "'{}' is 0 or 1, not {}", name, number);
  return number == 1;
}

int64_t Call::positive(std::string_view name, int64_t otherwise) const {
  const int64_t number = integer(name, otherwise);
  require(number > 0, "'{}' must be positive", name);
  return number;
}

double Call::real(std::string_view name, double otherwise) const {
  return has_attribute(name) ? attribute(name).reals.at(0) : otherwise;
}

std::string Call::choice(std::string_view name, const std::vector<std::string>& choices) const {
  if (!has_attribute(name) || attribute(name).strings.empty() || attribute(name).strings[0].empty())
    return choices[0];
  const std::string& given = attribute(name).strings[0];
  require(contains(choices, given), "'{}' is one of {}, not '{}'", name, join(choices, ", "),
          given);
  return given;
}

void Call::require_choice_in_opsets(std::string_view name, std::string_view word,
                                    int64_t first_opset, int64_t last_opset) const {
  require(!has_attribute(name) || !contains(attribute(name).strings, word) ||
              (opset() >= first_opset && opset() <= last_opset),
          "'{}' cannot be '{}' in opset {}", name, word, opset());
}

DType Call::dtype(std::string_view name, DType otherwise) const {
  const int64_t code = integer(name, 0);
  const std::optional<DType> found = code == 0 ? otherwise : dtype_of(code);
  if (!found) fail(Fault::Unsupported, "the element type {} is not supported", code);
  return *found;
}

const Body& Call::body(std::string_view name) const {
  require(attribute(name).body != nullptr, "'{}' must be a graph", name);
  return *attribute(name).body;
}

int64_t Call::axis(int64_t rank, int64_t otherwise) const {
  return from_front(integer("axis", otherwise), rank);
}

Expr Call::number(double value, DType dtype, const Shape& shape) const {
  const Scalar scalar = Scalar::of(is_encoded(dtype) ? DType::F32 : dtype, value);
  return Expr(graph(), splat(graph(), scalar, shape)).to(dtype);
}

Expr Call::table(const Type& type, const std::vector<double>& values) const {
  return {graph(), constant(graph(), Tensor::from(type, values))};
}

Exprs Call::random_words(const Shape& shape) const {
  if (scope.is_region()) throw NeedsTheHost();
  check_shape(shape);
  const auto whole = [&](uint64_t bits) {
    return Expr(graph(), splat(graph(), {DType::U64, bits}, {}));
  };
  const Expr key = has_attribute("seed") ? whole(attribute("seed").reals.empty()
                                                     ? integer("seed", 0)
                                                     : std::bit_cast<uint64_t>(real("seed", 0)))
                                         : scope.import.trace.seed();
  return threefry_words(
      key, whole(has_attribute("seed") ? 0 : static_cast<uint64_t>(scope.import.draws++) << 40U),
      shape);
}

void Call::refuse_where(const Expr& is_wrong, std::string_view message) const {
  Expr any = is_wrong.to(DType::S32).reduced(Fn::Max, sequence(is_wrong.rank())).reshaped({}) > 0;
  if (!may_be_positions(is_wrong)) any = scope.folded(any);
  if (const auto constant = graph().splat_value(any.value())) {
    if (constant->bits == 0) return;
    require(scope.is_region(), "{}", message);
  }
  const int code =
      scope.import.trace.fault_code(text("{} '{}': {}", op.type, *graph().origin, message));
  const Expr before = scope.fault.value_or(number(0, DType::S32));
  scope.fault = where(any & equal(before, 0), code, before);
}

Data Call::as(const std::string& type, Data operands, const Attributes& others) const {
  const Operation other{.type = type, .name = op.name, .outputs = {"result"}};
  Call call{other, scope, others, std::move(operands)};
  call.attributes.insert(attributes.begin(), attributes.end());
  return lowerings().at(type)(call);
}

Addressing::Check Call::index_check() const {
  return [this](const Expr& is_outside) { refuse_where(is_outside, "an index is out of range"); };
}

int64_t from_front(int64_t axis, int64_t rank) {
  require(axis >= -rank && axis < rank, "there is no axis {} among {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Ints from_front(const Ints& axes, int64_t rank) {
  Ints dims;
  for (const int64_t axis : axes) add_once(dims, from_front(axis, rank));
  require(dims.size() == axes.size(), "an axis is named twice");
  return dims;
}

Exprs with_equal_ranks(const Exprs& operands) {
  int64_t rank = 0;
  for (const Expr& x : operands) rank = std::max(rank, x.rank());
  return mapped(operands, [&](const Expr& x) { return with_rank(x, rank); });
}

Expr along(const Expr& line, int64_t dim, int64_t rank) {
  Shape shape(rank, 1);
  shape.at(dim) = line.elements();
  return line.reshaped(shape);
}

Expr unsqueezed(const Expr& x, int64_t dim) {
  return x.reshaped(concat(concat(sublist(x.shape(), 0, dim), {1}), sublist(x.shape(), dim)));
}

Expr squeezed(const Expr& x, int64_t dim) {
  return x.reshaped(pick(x.shape(), other_dims(x.rank(), {dim})));
}

Expr move_axis(const Expr& x, int64_t from, int64_t to) {
  const Ints others = other_dims(x.rank(), {from});
  return from == to
             ? x
             : x.transposed(concat(concat(sublist(others, 0, to), {from}), sublist(others, to)));
}

Expr reshaped(const Expr& x, Shape shape) {
  if (const size_t open = position_of(shape, -1); open < shape.size()) {
    shape[open] = 1;
    check_shape(shape);
    shape[open] = x.elements() / std::max<Size>(product(shape), 1);
  }
  return x.reshaped(shape);
}

Expr contracted(const Expr& a, std::string_view a_labels, const Expr& b, std::string_view b_labels,
                std::string_view result) {
  const auto numbers = [](std::string_view letters) {
    return mapped(letters, [](char letter) { return int64_t{letter}; });
  };
  require(a.dtype() == b.dtype(), "it cannot multiply {} by {}", name(a.dtype()), name(b.dtype()));
  return a.with(contract(a.graph(), a.value(), b.value(),
                         {numbers(a_labels), numbers(b_labels), numbers(result)},
                         computed_as(a.dtype())));
}

const Lowerings& lowerings() {
  static const Lowerings table = [] {
    Lowerings all;
    for (const auto more :
         {algebra_lowerings, attention_lowerings, control_lowerings, conversion_lowerings,
          fused_attention_lowerings, fused_layer_lowerings, indexing_lowerings, layer_lowerings,
          movement_lowerings, pointwise_lowerings, quantized_lowerings, recurrent_lowerings,
          reduction_lowerings, resampling_lowerings, selection_lowerings, sequence_lowerings,
          window_lowerings})
      all.merge(more());
    return all;
  }();
  return table;
}

}  // namespace anygpu::onnx
