#pragma once

#include <map>

#include "schedule/body.hpp"

namespace anygpu {

/// Writes a body by following values back through elementwise ops and views, until it meets tensors
/// that are in memory. Views vanish on the way: they only change the coordinates.
class Tracer {
 public:
  /// `stored` says for each value whether it is in memory.
  Tracer(const Graph& graph, const std::vector<bool>& stored) : graph_(graph), stored_(stored) {}

  /// The step that gives the value's element, wherever the guard holds.
  int read(Value value, const Coordinates& at, const Guard& guard = {});
  /// The same, computed even if the value is in memory. Later reads of that element get this step.
  int compute(Value value, const Coordinates& at, const Guard& guard = {});
  /// Takes the value's element from the template.
  int input(Value value, const Coordinates& at, int number);
  int input(DType dtype, int number);

  /// The map with `at` for its axes and its dynamic indices read there.
  IndexMap follow(const Node& node, const IndexMap& map, Coordinates at, const Guard& guard);
  /// Runs a region of scalars on steps.
  std::vector<int> call(const Graph& region, const std::vector<int>& arguments);
  int position(const Index& index, DType dtype);
  int apply(Fn fn, DType dtype, std::vector<int> operands);

  Body body;

 private:
  using Key = std::tuple<Value, Index, Guard>;
  Key key(Value value, const Coordinates& at, const Guard& guard) const;
  int make(Value value, const Coordinates& at, const Guard& guard);
  int make_view(const Node& node, const Coordinates& at, const Guard& guard);
  int literal(Scalar value);

  const Graph& graph_;
  const std::vector<bool>& stored_;
  std::map<Key, int> known_;
  int next_variable_ = kFirstDynamic;
};

}  // namespace anygpu
