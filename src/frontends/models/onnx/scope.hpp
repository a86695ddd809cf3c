#pragma once

#include "frontends/models/onnx/file.hpp"

namespace anygpu::onnx {

/// What a name stands for: a tensor, a sequence, or neither for an optional that is empty.
struct Datum {
  Datum() = default;
  Datum(const Expr& tensor) : tensor(tensor) {}  // NOLINT(google-explicit-constructor)
  explicit Datum(Exprs items) : sequence(std::move(items)) {}

  const Expr& as_tensor() const;
  const Exprs& as_sequence() const;

  std::optional<Expr> tensor;
  std::optional<Exprs> sequence;
  /// For a float16 tensor, the float32 that it was rounded from: see float16.hpp.
  std::optional<Expr> unrounded;
  Values sources;  ///< Float16 tensors of its size that `unrounded` is computed from.
};
using Data = std::vector<Datum>;

/// Thrown in the region of a loop on the device by what needs the host. The loop is then unrolled.
struct NeedsTheHost : std::exception {};

/// What all scopes of one trace share.
struct Import {
  /// Counts operations that are written, and refuses a model that unrolls to too many.
  void count(int64_t more);
  /// Refuses it now if so many more, which are sure to come, would be too many.
  void expect(double more) const;

  const File& file;
  inference::Trace& trace;
  int64_t operations = 0;
  int64_t draws = 0;
};

/// The names of a graph or function while it is written.
struct Scope {
  Datum find(const std::string& name) const;
  Expr weight(const Weight& tensor) const;
  /// Writes a graph that sees this scope's names, and gives its outputs.
  Data enter(const Body& inner, const Data& arguments);
  /// The same for a function, which sees none.
  Data call(const Body& function, const Data& arguments, const Attributes& given);

  /// The same tensor as a constant, if it is small and follows from constants alone.
  Expr folded(const Expr& x) const;
  /// Asks the device unless it is a constant.
  Tensor value_of(const Expr& x) const;
  bool is_region() const { return &graph != &import.trace.graph; }

  Import& import;
  Graph& graph;
  std::optional<Expr>& fault;
  const Scope* caller = nullptr;
  bool sees_caller = false;
  const Attributes* attributes = nullptr;  ///< Of the function that this is in.
  int depth = 0;
  const Body* body = nullptr;
  size_t position = 0;  ///< Of the operation that is being written.
  std::map<std::string, Datum> names;
};

/// Whether it is made of a range of numbers, as positions and masks are. Folded for short lengths
/// alone, they would give those forms of their own.
bool may_be_positions(const Expr& x);

}  // namespace anygpu::onnx
