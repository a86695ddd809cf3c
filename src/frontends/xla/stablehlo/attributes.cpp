#include "frontends/xla/stablehlo/attributes.hpp"

#include "base/error.hpp"
#include "base/lists.hpp"

namespace anygpu::stablehlo {
namespace {

enum VhloAttribute : uint8_t {
  kArray = 1,
  kDictionary = 6,
  kInteger = 9,
  kString = 14,
  kTensor = 15,
  kType = 17
};
enum BuiltinAttribute : uint8_t { kBuiltinString = 2, kNamedLocation = 14 };
enum VhloType : uint8_t {
  kComplex = 1,
  kFloat16 = 3,
  kRankedTensor = 20,
  kToken = 22,
  kTuple = 23
};

/// The bytecode stores an operation's attributes without their names, in alphabetical order. Those
/// after the last one that we read are left out here.
const std::map<std::string_view, std::vector<std::string_view>>& attribute_names() {
  // clang-format off
  static const std::map<std::string_view, std::vector<std::string_view>> table{
      {"broadcast_in_dim", {"broadcast_dimensions"}},
      {"call", {"callee"}},
      {"cholesky", {"lower"}},
      {"collective_permute", {"channel_id", "source_target_pairs"}},
      {"compare", {"compare_type", "comparison_direction"}},
      {"composite", {"composite_attributes", "decomposition", "name"}},
      {"concatenate", {"dimension"}},
      {"constant", {"value"}},
      {"convolution", {"batch_group_count", "feature_group_count", "input_batch_dimension",
                       "input_feature_dimension", "input_spatial_dimensions",
                       "kernel_input_feature_dimension", "kernel_output_feature_dimension",
                       "kernel_spatial_dimensions", "lhs_dilation", "output_batch_dimension",
                       "output_feature_dimension", "output_spatial_dimensions", "padding",
                       "precision_config", "rhs_dilation", "window_reversal", "window_strides"}},
      {"custom_call", {"api_version", "backend_config", "call_target_name", "called_computations",
                       "has_side_effect"}},
      {"dot_general", {"accumulation_type", "allow_imprecise_accumulation",
                       "lhs_batching_dimensions", "lhs_component_count",
                       "lhs_contracting_dimensions", "lhs_precision_type",
                       "num_primitive_operations", "precision_config", "rhs_batching_dimensions",
                       "rhs_component_count", "rhs_contracting_dimensions"}},
      {"fft", {"fft_length", "fft_type"}},
      {"func", {"arg_attrs", "function_type", "res_attrs", "sym_name"}},
      {"gather", {"collapsed_slice_dims", "index_vector_dim", "indices_are_sorted", "offset_dims",
                  "operand_batching_dims", "slice_sizes", "start_index_map",
                  "start_indices_batching_dims"}},
      {"iota", {"iota_dimension"}},
      {"pad", {"edge_padding_high", "edge_padding_low", "interior_padding"}},
      {"reduce", {"dimensions"}},
      {"reduce_precision", {"exponent_bits", "mantissa_bits"}},
      {"reduce_window", {"base_dilations", "padding", "window_dilations", "window_dimensions",
                         "window_strides"}},
      {"reverse", {"dimensions"}},
      {"rng_bit_generator", {"rng_algorithm"}},
      {"scatter", {"index_vector_dim", "indices_are_sorted", "input_batching_dims",
                   "inserted_window_dims", "scatter_dims_to_operand_dims",
                   "scatter_indices_batching_dims", "unique_indices", "update_window_dims"}},
      {"select_and_scatter", {"padding", "window_dimensions", "window_strides"}},
      {"slice", {"limit_indices", "start_indices", "strides"}},
      {"sort", {"dimension"}},
      {"transpose", {"permutation"}},
      {"triangular_solve", {"left_side", "lower", "transpose_a", "unit_diagonal"}}};
  // clang-format on
  return table;
}

Cursor open_type(const Module& module, uint64_t type) {
  const Encoded& encoded = entry(module.types, type);
  if (encoded.dialect != "vhlo")
    fail(Fault::Unsupported, "types of '{}' are not supported", encoded.dialect);
  return Cursor(encoded.bytes);
}

DType decode_element(const Module& module, uint64_t type) {
  using enum DType;
  // clang-format off
  static const std::map<uint64_t, DType> codes{
      {0, Pred}, {2, BF16}, {3, F16}, {4, F32}, {5, F64}, {6, F8E4M3FN}, {7, F8E5M2}, {10, S4},
      {11, S8}, {12, S16}, {13, S32}, {14, S64}, {15, U4}, {16, U8}, {17, U16}, {18, U32},
      {19, U64}, {27, F8E4M3FNUZ}, {28, F8E5M2FNUZ}, {29, F8E4M3B11FNUZ}, {31, S2}, {32, U2},
      {35, F8E4M3}, {36, F8E3M4}, {37, F4E2M1FN}, {40, F8E8M0FNU}};
  // clang-format on
  Cursor in = open_type(module, type);
  const uint64_t code = in.varint();
  const auto found = codes.find(code == kComplex ? open_type(module, in.varint()).varint() : code);
  if (found == codes.end())
    fail(Fault::Unsupported, "quantised types and floats of six bits are not supported");
  if (code != kComplex) return found->second;
  if (found->second != F32) fail(Fault::Unsupported, "complex128 is not supported: use complex64");
  return C64;
}

/// Truth values are packed eight to a byte, and a byte of ones stands for all true.
Tensor unpack_booleans(const Type& type, std::string_view bytes) {
  const int64_t count = type.elements();
  if (bytes == "\xFF" || (bytes.size() == 1 && (bytes[0] == 0 || count > 8 || count == 1))) {
    return Tensor::from({DType::Pred, {}}, {bytes[0] == 0 ? 0.0 : 1.0});
  }
  if (std::ssize(bytes) != ceil_div(count, 8)) return {type, std::string(bytes)};
  Tensor tensor = Tensor::zeros(type);
  for (int64_t i = 0; i < count; ++i)
    tensor.bytes[i] = static_cast<char>((bytes[i / 8] >> (i % 8)) & 1);
  return tensor;
}

}  // namespace

Type decode_type(const Module& module, uint64_t type) {
  Cursor in = open_type(module, type);
  const uint64_t code = in.varint();
  // Effects keep their order anyway, so a token carries nothing.
  if (code == kToken) return {DType::Pred, {0}};
  if (code == kTuple) fail(Fault::Unsupported, "tuples are not supported");
  if (code != kRankedTensor) fail(Fault::Unsupported, "only tensors of known shape are supported");
  Shape shape(in.count());
  require(std::ssize(shape) <= kLargestRank, "a tensor has more than {} dimensions", kLargestRank);
  for (Size& size : shape) size = in.signed_varint();
  check_shape(shape);
  return {decode_element(module, in.varint()), shape};
}

Cursor Attribute::open(uint64_t code) const {
  const Encoded& encoded = entry(module_->attributes, index_);
  Cursor in(encoded.bytes);
  if (encoded.dialect != "vhlo" || in.varint() != code)
    malformed("an attribute is of the wrong kind");
  return in;
}

int64_t Attribute::integer() const {
  if (module_ == nullptr) return entry(numbers_, 0);
  Cursor in(entry(module_->attributes, index_).bytes);
  if (in.varint() != kInteger) return static_cast<int64_t>(in.varint());
  const DType dtype = decode_element(*module_, in.varint());
  return Scalar::of_integer(dtype, bytes_of(dtype) == 1 ? in.byte() : in.signed_varint()).integer();
}

std::string_view Attribute::string() const {
  if (module_ == nullptr) return text_;
  const Encoded& encoded = entry(module_->attributes, index_);
  Cursor in(encoded.bytes);
  const int expected = encoded.dialect == "vhlo" ? int{kString} : int{kBuiltinString};
  if (std::cmp_not_equal(in.varint(), expected)) malformed("a string was expected");
  return entry(module_->strings, in.varint());
}

bool Attribute::is_float16() const {
  return open_type(*module_, open(kType).varint()).varint() == kFloat16;
}

Literal Attribute::literal() const {
  Cursor in = open(kTensor);
  const Type type = decode_type(*module_, in.varint());
  const std::string_view bytes = in.take(in.varint());
  Tensor data =
      type.dtype == DType::Pred ? unpack_booleans(type, bytes) : Tensor{type, std::string(bytes)};
  if (std::ssize(data.bytes) == bytes_of(type.dtype)) data.type.shape.clear();
  if (std::ssize(data.bytes) != data.type.bytes()) malformed("a constant has the wrong size");
  return {type, std::move(data)};
}

Ints Attribute::integers() const {
  if (module_ == nullptr) return numbers_;
  const Literal list = literal();
  if (list.type.elements() > 2 * kLargestRank) malformed("a list of dimensions is too long");
  return mapped(sequence(list.type.elements()), [&](int64_t i) {
    return list.data.at(list.data.type.rank() == 0 ? 0 : i).integer();
  });
}

std::vector<Attribute> Attribute::array() const {
  if (module_ == nullptr)
    return mapped(numbers_, [](int64_t number) { return Attribute(Ints{number}); });
  Cursor in = open(kArray);
  std::vector<Attribute> items;
  for (size_t count = in.count(); count > 0; --count) items.emplace_back(*module_, in.varint());
  return items;
}

std::optional<Attribute> Attribute::find(std::string_view key) const {
  Cursor in = open(kDictionary);
  for (size_t count = in.count(); count > 0; --count) {
    const Attribute name(*module_, in.varint());
    Attribute value(*module_, in.varint());
    if (name.string() == key) return value;
  }
  return std::nullopt;
}

std::string Attribute::location_name() const {
  // The path through the user's scopes may be wrapped in a name such as "add:".
  std::string_view path;
  uint64_t location = index_;
  for (int depth = 0; depth < 2; ++depth) {
    const Encoded& encoded = entry(module_->attributes, location);
    Cursor in(encoded.bytes);
    if (encoded.dialect != "builtin" || in.at_end() || in.varint() != kNamedLocation) break;
    const std::string_view name = Attribute(*module_, in.varint()).string();
    if (path.empty() || path.ends_with(':')) path = name;
    location = in.varint();
  }
  return std::string(path);
}

Attributes attributes_of(const Module& module, const Operation& op) {
  const auto names = attribute_names().find(op.plain_name());
  if (names == attribute_names().end()) return {};
  Attributes attributes;
  Cursor in(op.properties);
  for (const std::string_view name : names->second)
    attributes.try_emplace(name, module, in.varint());
  return attributes;
}

const Attribute& attribute_named(const Attributes& attributes, std::string_view name) {
  const auto found = attributes.find(name);
  require(found != attributes.end(), "it needs the attribute '{}'", name);
  return found->second;
}

}  // namespace anygpu::stablehlo
