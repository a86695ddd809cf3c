#pragma once

#include "frontends/models/onnx/scope.hpp"
#include "ops/addressing.hpp"
#include "ops/layers.hpp"
#include "ops/movement.hpp"

namespace anygpu::onnx {

/// What a lowering sees of a node. Inputs go by number, attributes by name.
struct Call {
  Graph& graph() const { return scope.graph; }
  int64_t opset() const { return scope.body->opset; }

  bool has(size_t input) const { return input < inputs.size() && inputs[input].tensor; }
  bool wants(size_t output) const {
    return output < op.outputs.size() && !op.outputs[output].empty();
  }
  Expr in(size_t input = 0) const;
  /// In the type that it is computed in.
  Expr wide(size_t input = 0) const { return in(input).to(computed_as(in(input).dtype())); }
  Expr of_rank(size_t input, int64_t rank) const;
  /// A vector of that length, as a bias is.
  Expr of_length(size_t input, int64_t length) const;
  /// In the first input's type.
  Expr narrow(const Expr& x) const { return x.to(in().dtype()); }

  /// An input's numbers, which the graph is then bound to. Sizes are cut to what an int32 holds.
  Ints known_integers(size_t input) const;
  /// The same, but symbolic sizes stay so.
  Shape known_sizes(size_t input) const;
  Size known_size(const Expr& scalar) const;
  std::vector<double> known_reals(size_t input) const;
  int64_t known(size_t input, int64_t otherwise) const {
    if (!has(input)) return otherwise;
    require(in(input).elements() == 1, "input number {} must be one number", input);
    return known_integers(input).at(0);
  }
  int64_t known(const Expr& scalar) const;

  bool has_attribute(std::string_view name) const { return attributes.contains(name); }
  const Attribute& attribute(std::string_view name) const;
  Ints integers(std::string_view name, const Ints& otherwise = {}) const;
  /// A list of that length.
  Ints integers_for(std::string_view name, size_t length, int64_t otherwise) const;
  int64_t integer(std::string_view name, int64_t otherwise) const {
    return integers(name, {otherwise}).at(0);
  }
  int64_t positive(std::string_view name, int64_t otherwise = 0) const;
  bool flag(std::string_view name, bool otherwise = false) const;
  double real(std::string_view name, double otherwise) const;
  /// One of the choices, of which the first is the default.
  std::string choice(std::string_view name, const std::vector<std::string>& choices) const;
  /// Refuses a choice that came with a later opset than the model's, or went with an earlier one.
  void require_choice_in_opsets(std::string_view name, std::string_view word, int64_t first_opset,
                                int64_t last_opset = kNewestOpset) const;
  DType dtype(std::string_view name, DType otherwise) const;
  const Body& body(std::string_view name) const;
  /// An attribute in early opsets, and an input in later ones.
  Ints list(std::string_view name, size_t input) const {
    return has(input) ? known_integers(input) : integers(name);
  }
  Shape sizes(std::string_view name, size_t input) const {
    return has(input) ? known_sizes(input) : as_shape(integers(name));
  }
  int64_t axis(int64_t rank, int64_t otherwise) const;

  Expr number(double value, DType dtype, const Shape& shape = {}) const;
  Expr table(const Type& type, const std::vector<double>& values) const;
  /// Two u32 for each element, new in each run.
  Exprs random_words(const Shape& shape) const;
  /// Has the run fail, if any element is true.
  void refuse_where(const Expr& is_wrong, std::string_view message) const;
  Addressing::Check index_check() const;

  /// Writes another operation, which takes those of this one's attributes that `others` lacks.
  Data as(const std::string& type, Data operands, const Attributes& others = {}) const;

  const Operation& op;
  Scope& scope;
  Attributes attributes;
  Data inputs;
};

/// Counted from the front.
int64_t from_front(int64_t axis, int64_t rank);
Ints from_front(const Ints& axes, int64_t rank);
/// Each with as many dimensions as the one that has most.
Exprs with_equal_ranks(const Exprs& operands);
/// A vector as a tensor of that rank which is long only in one dimension.
Expr along(const Expr& line, int64_t dim, int64_t rank);
Expr unsqueezed(const Expr& x, int64_t dim);
Expr squeezed(const Expr& x, int64_t dim);
Expr move_axis(const Expr& x, int64_t from, int64_t to);
/// One size may be -1.
Expr reshaped(const Expr& x, Shape shape);
/// As einsum("ij,jk->ik"), with a letter for each dimension, and in the type that it is summed in.
Expr contracted(const Expr& a, std::string_view a_labels, const Expr& b, std::string_view b_labels,
                std::string_view result);
/// As NumPy's matmul.
Expr matmul(const Expr& a, const Expr& b);
/// By Conv's attributes.
Expr convolved(const Call& call, const Expr& x, const Expr& filter);
/// One for each spatial dimension, by the attributes of a convolution or pooling.
std::vector<Window> windows_of(const Call& call, const Shape& input, const Shape& taps);

/// Their products. A tap of no weight is not read, so an infinity there does not spread.
inline Expr weighted_taps(const Expr& taps, const Expr& weights) {
  return where(equal(weights, 0), 0, taps * weights);
}
/// As [batch, heads, length, width], from [batch, length, heads * width], and back.
Expr heads_apart(const Expr& x, int64_t heads);
Expr heads_together(const Expr& x);
/// Of queries and keys with their heads apart. Several queries' heads may share one of the keys.
Expr scores_of(const Call& call, const Expr& query, const Expr& keys);
Expr weighted_values(const Expr& probabilities, const Expr& values);
/// Turns the first pairs of each head, by angles [batch, length, pairs].
Expr rotated(const Expr& x, const Expr& cosines, const Expr& sines, bool is_interleaved);
/// Rounded, moved by the zero point, and saturated.
Expr quantized(const Expr& scaled, const std::optional<Expr>& zero, DType dtype);
/// Resize and Upsample.
Data resized(const Call& call);

inline Attribute integer_attribute(int64_t number) { return {"int", {number}}; }
inline Attribute real_attribute(double number) { return {"float", {}, {number}}; }

using Lowering = std::function<Data(const Call&)>;
using Lowerings = std::map<std::string, Lowering, std::less<>>;
const Lowerings& lowerings();

// A file each.
Lowerings algebra_lowerings();
Lowerings attention_lowerings();
Lowerings control_lowerings();
Lowerings conversion_lowerings();
Lowerings fused_attention_lowerings();
Lowerings fused_layer_lowerings();
Lowerings indexing_lowerings();
Lowerings layer_lowerings();
Lowerings movement_lowerings();
Lowerings pointwise_lowerings();
Lowerings quantized_lowerings();
Lowerings recurrent_lowerings();
Lowerings reduction_lowerings();
Lowerings resampling_lowerings();
Lowerings selection_lowerings();
Lowerings sequence_lowerings();
Lowerings window_lowerings();

}  // namespace anygpu::onnx
