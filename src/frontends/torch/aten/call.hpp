#pragma once

#include <functional>
#include <map>

#include "base/lists.hpp"
#include "frontends/torch/aten/description.hpp"
#include "frontends/torch/recorder/recorder.hpp"
#include "ops/expression.hpp"

namespace anygpu::aten {

/// What a lowering sees of a call. Arguments become parameters of a function as they are asked for.
class Call {
 public:
  Call(const Description& description, lazy::Recorder& recorder)
      : call_(description), recorder_(recorder) {}

  const std::string& name() const { return call_.name; }
  Graph& graph() { return graph_; }
  bool has(const std::string& argument) const;
  bool is_number(const std::string& argument) const { return call_.numbers.contains(argument); }

  Expr tensor(const std::string& argument = "self");
  /// In a type that has arithmetic: 16-bit floats as float32, truth values as bytes.
  Expr wide(const std::string& argument = "self");
  /// A list's entry is empty where it is None.
  std::vector<std::optional<Expr>> tensors(const std::string& argument);
  Shape shape(const std::string& argument = "self") const {
    return as_shape(call_.tensors.at(argument).at(0).sizes);
  }
  /// A tensor or a number, in that type, and with as many dimensions as the first result.
  Expr operand(const std::string& argument, DType dtype);
  /// A number that may change from call to call.
  Expr number(const std::string& argument, DType dtype);
  /// A number's present value, which the function is then bound to.
  double real(const std::string& argument);

  Ints integers(const std::string& argument) const;
  int64_t integer(const std::string& argument) const { return integers(argument).at(0); }
  bool flag(const std::string& argument) const { return has(argument) && integer(argument) != 0; }
  /// A list that may have one entry for all.
  Ints integers(const std::string& argument, size_t count) const;
  /// Counted from the front. A scalar has one dimension here.
  int64_t dim(int64_t rank, const std::string& argument = "dim") const;
  std::string word(const std::string& argument) const;

  Type result(size_t number = 0) const;
  size_t result_count() const { return call_.results.size(); }
  DType common_dtype() const;
  /// What an elementwise op computes in.
  DType work_dtype() const;
  Precision precision() const;
  /// As PyTorch converts.
  Expr cast(const Expr& x, DType dtype) const;

  /// Two u32 for each element, new in each call.
  Exprs random_words(const Shape& shape);
  /// Has a later read fail with the message, if any element is true.
  void refuse_where(const Expr& is_wrong, const std::string& message);
  /// Whether nothing was refused, if anything was checked. The lowering that asks sees to it that a
  /// refused op changes nothing. For others, finish() does.
  std::optional<Expr> is_accepted() { return std::exchange(is_accepted_, std::nullopt); }

  /// Each value is converted to its result's type, and reshaped or broadcast to its shape.
  Lowered finish(const Exprs& values);

 private:
  Expr storage(const Layout& layout);
  Expr new_number(const lazy::Recipe::Source& source);
  /// The map from a tensor's elements into its storage, and the dynamic index that it takes.
  std::pair<IndexMap, Values> addresses(const Layout& layout, const Shape& storage);
  Expr read(const Layout& layout);
  Expr write(const Layout& layout, const Expr& value);
  Graph with_parameters_in_order() const;

  const Description& call_;
  lazy::Recorder& recorder_;
  Graph graph_;
  std::map<int, Value> storages_;  ///< By cell.
  std::vector<std::pair<Value, lazy::Recipe::Source>> numbers_;
  Values random_state_;
  int64_t draws_ = 0;
  std::optional<Expr> fault_;
  std::optional<Expr> is_accepted_;
  Values fault_parameter_;
  bool depends_on_numbers_ = false;
};

using Lowering = std::function<Exprs(Call&)>;
using Lowerings = std::map<std::string, Lowering, std::less<>>;

// A file each.
Lowerings pointwise_lowerings();
Lowerings reduction_lowerings();
Lowerings movement_lowerings();
Lowerings window_lowerings();
Lowerings algebra_lowerings();
Lowerings sequence_lowerings();
Lowerings packed_lowerings();

/// The recipe of a `cat` that adds one position to a tensor, as a decoder's cache grows. It is null
/// for any other.
Lowered lower_growth(const Description& description, lazy::Recorder& recorder);

}  // namespace anygpu::aten
