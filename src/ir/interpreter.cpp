#include "ir/interpreter.hpp"

#include <cmath>
#include <map>

#include "base/error.hpp"

namespace anygpu {
namespace {

using Tensors = std::vector<Tensor>;

/// Calls `visit(position, point)` for each point in row-major order.
template <class Visit>
void for_each_point(const Shape& shape, Visit visit) {
  Ints point(shape.size(), 0);
  for (int64_t position = 0, count = product(shape); position < count; ++position) {
    visit(position, point);
    for (size_t dim = shape.size(); dim-- > 0;) {
      if (++point[dim] < shape[dim]) break;
      point[dim] = 0;
    }
  }
}

int64_t position_in(const Shape& shape, const Ints& point) {
  int64_t position = 0;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    ensure(point[dim] >= 0 && point[dim] < shape[dim], "a coordinate stays inside its dimension");
    position = position * shape[dim] + point[dim];
  }
  return position;
}

std::vector<Scalar> call(const Graph& region, const std::vector<Scalar>& arguments) {
  const Tensors results = interpret(region, each(arguments, [](Scalar scalar) {
                                      Tensor tensor = Tensor::zeros({scalar.dtype, {}});
                                      tensor.set(0, scalar);
                                      return tensor;
                                    }));
  return each(results, [](const Tensor& tensor) { return tensor.at(0); });
}

/// Floats are summed in float64; integers wrap.
class SumOfProducts {
 public:
  void add(Scalar a, Scalar b) {
    real_ += a.real() * b.real();
    whole_ += a.bits * b.bits;
  }
  Scalar total(DType dtype) const {
    return is_float(dtype) ? Scalar::of(dtype, real_)
                           : Scalar::of_integer(dtype, static_cast<int64_t>(whole_));
  }

 private:
  double real_ = 0;
  uint64_t whole_ = 0;
};

/// One row of a sweep, whose number counts through the batch too.
class SweptRow {
 public:
  SweptRow(const Sweep::Parts<Tensor>& in, const Graph& region, int64_t row) : in_(in), row_(row) {
    const int64_t rows = in.rows[0].type.shape[1];
    const int64_t columns = in.columns[0].type.shape[1];
    const int64_t block = row / rows * in.first.type.shape[1] + row % rows / Sweep::kBlock;
    const int64_t end = std::min(in.end.at(block).integer() * Sweep::kBlock, columns);
    for (int64_t at = in.first.at(block).integer() * Sweep::kBlock; at < end; ++at) {
      const int64_t column = row / rows * columns + at;
      const auto products =
          each(sequence(std::ssize(in.rows)), [&](int64_t i) { return product_of(i, column); });
      const auto given = each(in.given, [&](const Tensor& t) { return t.at(row * columns + at); });
      weights_[column] = each(call(region, concat(products, given)), std::mem_fn(&Scalar::real));
    }
  }

  /// Returns the largest exponent, and the sum of the exponentials.
  std::pair<double, double> take_exponentials() {
    double largest = -std::numeric_limits<double>::infinity();
    for (const auto& [column, made] : weights_)
      largest = made[1] > largest || std::isnan(made[1]) ? made[1] : largest;
    const double shift = std::isinf(largest) && largest < 0 ? 0 : largest;
    double total = 0;
    for (auto& [column, made] : weights_) {
      made[0] *= std::exp(made[1] - shift);
      total += std::exp(made[1] - shift);
    }
    return {largest, total};
  }

  void sum_into(Tensor& result, int sum) const {
    const int64_t width = result.type.shape[2];
    for (int64_t at = 0; at < width; ++at) {
      double total = 0;
      for (const auto& [column, made] : weights_)
        total += made[sum] * in_.vectors[sum].at(column * width + at).real();
      result.set(row_ * width + at, Scalar::of(DType::F32, total));
    }
  }

 private:
  Scalar product_of(int64_t number, int64_t column) const {
    const int64_t depth = in_.rows[number].type.shape[2];
    SumOfProducts sum;
    for (int64_t k = 0; k < depth; ++k)
      sum.add(in_.rows[number].at(row_ * depth + k), in_.columns[number].at(column * depth + k));
    return sum.total(DType::F32);
  }

  const Sweep::Parts<Tensor>& in_;
  int64_t row_;
  std::map<int64_t, std::vector<double>> weights_;
};

/// One overload an op.
class Meaning {
 public:
  Meaning(const Tensors& operands, const std::vector<Type>& results,
          const std::vector<Graph>& regions)
      : in_(operands), out_(results), regions_(regions) {}

  Tensors operator()(const Parameter& /*op*/) const {
    fail(Fault::Internal, "a parameter has no value of its own");
  }
  Tensors operator()(const HostCall& /*op*/) const {
    fail(Fault::Internal, "the interpreter calls no function of the user's");
  }
  Tensors operator()(const Constant& op) const { return {*op.tensor}; }
  Tensors operator()(const Materialize& /*op*/) const { return in_; }

  Tensors operator()(const Splat& op) const {
    return generate([&](int64_t, const Ints&) { return op.value; });
  }

  Tensors operator()(const Iota& op) const {
    return generate([&](int64_t, const Ints& point) {
      return Scalar::of_integer(out_[0].dtype, op.value.evaluate(point));
    });
  }

  Tensors operator()(const Elementwise& op) const {
    return generate([&](int64_t position, const Ints&) {
      return evaluate(op.fn, out_[0].dtype,
                      each(in_, [&](const Tensor& tensor) { return tensor.at(position); }));
    });
  }

  Tensors operator()(const View& op) const {
    return generate([&](int64_t position, const Ints& point) {
      const auto source = follow(op.map, position, point);
      return source ? in_[0].at(*source) : in_[1].at(position);
    });
  }

  Tensors operator()(const Scatter& op) const {
    Tensor result = in_[0];
    for_each_point(in_[1].type.shape, [&](int64_t position, const Ints& point) {
      if (const auto target = follow(op.map, position, point)) {
        result.set(*target, call(regions_[0], {result.at(*target), in_[1].at(position)})[0]);
      }
    });
    return {result};
  }

  Tensors operator()(const Reduce& op) const {
    const size_t count = out_.size();
    Tensors results = each(out_, Tensor::zeros);
    for (size_t i = 0; i < count; ++i) {
      for (int64_t at = 0; at < out_[i].elements(); ++at) results[i].set(at, in_[count + i].at(0));
    }
    const Ints kept = other_dims(in_[0].type.rank(), op.dims);
    for_each_point(in_[0].type.shape, [&](int64_t position, const Ints& point) {
      const int64_t target = position_in(out_[0].shape, pick(point, kept));
      auto arguments = each(results, [&](const Tensor& tensor) { return tensor.at(target); });
      for (size_t i = 0; i < count; ++i) arguments.push_back(in_[i].at(position));
      const std::vector<Scalar> next = call(regions_[0], arguments);
      for (size_t i = 0; i < count; ++i) results[i].set(target, next[i]);
    });
    return results;
  }

  Tensors operator()(const Contraction& op) const {
    const Ints summed = those(op.lhs, [&](int64_t label) { return !contains(op.result, label); });
    const Shape depth =
        each(summed, [&](int64_t label) { return in_[0].type.shape[position_of(op.lhs, label)]; });
    const Ints labels = concat(op.result, summed);
    const auto place = [&](int64_t label) { return position_of(labels, label); };
    const auto lhs = each(op.lhs, place);
    const auto rhs = each(op.rhs, place);
    return generate([&](int64_t, const Ints& outer) {
      SumOfProducts sum;
      for_each_point(depth, [&](int64_t, const Ints& inner) {
        const Ints point = concat(outer, inner);
        sum.add(element(0, pick(point, lhs)), element(1, pick(point, rhs)));
      });
      return sum.total(out_[0].dtype);
    });
  }

  Tensors operator()(const Convolution& op) const {
    const Shape input = pick(in_[0].type.shape, op.input_layout);
    const Shape filter = pick(in_[1].type.shape, op.filter_layout);
    const int64_t per_group = filter[0] / (op.feature_groups * op.batch_groups);
    Ints in(input.size());
    Ints weight(input.size());
    return generate([&](int64_t, const Ints& point) {
      const Ints out = pick(point, op.result_layout);
      const int64_t group = out[1] / per_group;
      in[op.input_layout[0]] = out[0] + group % op.batch_groups * (input[0] / op.batch_groups);
      weight[op.filter_layout[0]] = out[1];
      SumOfProducts sum;
      for_each_point(part(filter, 1), [&](int64_t, const Ints& tap) {
        in[op.input_layout[1]] = tap[0] + group % op.feature_groups * filter[1];
        weight[op.filter_layout[1]] = tap[0];
        for (size_t dim = 2; dim < input.size(); ++dim) {
          const Window& window = op.windows[dim - 2];
          const int64_t at =
              out[dim] * window.stride + tap[dim - 1] * window.dilation - window.pad_low;
          const int64_t step = window.input_dilation;
          if (at < 0 || at % step != 0 || at / step >= input[dim]) return;
          in[op.input_layout[dim]] = at / step;
          weight[op.filter_layout[dim]] = tap[dim - 1];
        }
        sum.add(element(0, in), element(1, weight));
      });
      return sum.total(out_[0].dtype);
    });
  }

  Tensors operator()(const Transform& op) const {
    Tensor result = Tensor::zeros(out_[0]);
    for_each_point(op.outcome(in_[0].type.shape), [&](int64_t, const Ints& point) {
      if (!op.placement.guard.holds(point)) return;
      double total = 0;
      for_each_point(part(in_[0].type.shape, 0, 2), [&](int64_t, const Ints& inside) {
        total += op.matrix[point[0]][inside[0]] * op.matrix[point[1]][inside[1]] *
                 element(0, concat(inside, part(point, 2))).real();
      });
      if (!std::isfinite(total) && in_.size() > 1) {
        total = 0;
        for_each_point(part(in_[1].type.shape, point.size()), [&](int64_t, const Ints& term) {
          total += element(1, concat(point, term)).real() * element(2, concat(point, term)).real();
        });
      }
      const Ints place =
          each(op.placement.coordinates, [&](const Index& index) { return index.evaluate(point); });
      result.set(position_in(out_[0].shape, place), Scalar::of(DType::F32, total));
    });
    return {result};
  }

  Tensors operator()(const Sweep& op) const {
    const Sweep::Parts<Tensor> parts = op.parts(in_);
    Tensors results = each(out_, Tensor::zeros);
    for (int64_t row = 0; row < product(part(out_[0].shape, 0, 2)); ++row) {
      SweptRow swept(parts, regions_[0], row);
      if (op.is_softmax) {
        const auto [largest, total] = swept.take_exponentials();
        results[1].set(row, Scalar::of(DType::F32, largest));
        results[2].set(row, Scalar::of(DType::F32, total));
      }
      for (int sum = 0; sum < op.sums; ++sum) swept.sum_into(results[sum], sum);
    }
    return results;
  }

  Tensors operator()(const Loop& /*op*/) const {
    Tensors state = in_;
    while (interpret(regions_[0], state)[0].at(0).bits != 0) state = interpret(regions_[1], state);
    return state;
  }

  Tensors operator()(const Branch& /*op*/) const {
    const size_t chosen = std::min<size_t>(in_[0].at(0).bits, regions_.size() - 1);
    return interpret(regions_[chosen], part(in_, 1));
  }

 private:
  template <class Element>
  Tensors generate(Element compute) const {
    Tensor result = Tensor::zeros(out_[0]);
    for_each_point(out_[0].shape, [&](int64_t position, const Ints& point) {
      result.set(position, compute(position, point));
    });
    return {result};
  }

  Scalar element(int operand, const Ints& point) const {
    return in_[operand].at(position_in(in_[operand].type.shape, point));
  }

  /// The position in the first operand that the map gives a point.
  std::optional<int64_t> follow(const IndexMap& map, int64_t position, Ints point) const {
    for (size_t i = 0; i < map.dynamic.size(); ++i) {
      point.push_back(
          std::clamp(in_[2 + i].at(position).integer(), map.dynamic[i].low, map.dynamic[i].high));
    }
    if (!map.guard.holds(point)) return std::nullopt;
    return position_in(in_[0].type.shape, each(map.coordinates, [&](const Index& index) {
                         return index.evaluate(point);
                       }));
  }

  const Tensors& in_;
  const std::vector<Type>& out_;
  const std::vector<Graph>& regions_;
};

}  // namespace

Tensors interpret_node(const Op& op, const Tensors& operands, const std::vector<Type>& results,
                       const std::vector<Graph>& regions) {
  return std::visit(Meaning(operands, results, regions), op);
}

Tensors interpret(const Graph& graph, const Tensors& arguments) {
  Tensors values;
  values.reserve(graph.value_count());
  for (const Node& node : graph.nodes()) {
    if (const auto* parameter = node.as<Parameter>()) {
      values.push_back(arguments.at(parameter->number));
      continue;
    }
    for (Tensor& result : interpret_node(node.op, pick(values, node.operands),
                                         graph.types(node.results), node.regions)) {
      values.push_back(std::move(result));
    }
  }
  return pick(values, graph.results);
}

}  // namespace anygpu
