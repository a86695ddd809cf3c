#include "ir/interpreter.hpp"

#include <cmath>
#include <complex>
#include <map>
#include <numbers>
#include <numeric>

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

int64_t inside(int64_t coordinate, int64_t size) {
  ensure(coordinate >= 0 && coordinate < size, "a coordinate stays inside its dimension");
  return coordinate;
}

int64_t position_in(const Shape& shape, const Ints& point) {
  int64_t position = 0;
  for (size_t dim = 0; dim < shape.size(); ++dim)
    position = position * shape[dim] + inside(point[dim], shape[dim]);
  return position;
}

/// A node's region, which is called once for each element.
class ScalarFunction {
 public:
  explicit ScalarFunction(const Graph& region)
      : region_(region),
        is_plain_(std::ranges::all_of(region.nodes(), &Node::is<Parameter, Splat, Elementwise>)),
        values_(region.value_count()),
        results_(region.results.size()) {}

  /// Valid until the next call.
  const std::vector<Scalar>& operator()(std::span<const Scalar> arguments) {
    if (!is_plain_) return results_ = on_tensors(arguments);
    for (const Node& node : region_.nodes()) values_[node.results[0]] = value_of(node, arguments);
    for (size_t i = 0; i < results_.size(); ++i) results_[i] = values_[region_.results[i]];
    return results_;
  }

 private:
  Scalar value_of(const Node& node, std::span<const Scalar> arguments) const {
    if (const auto* parameter = node.as<Parameter>()) return arguments[parameter->number];
    if (const auto* splat = node.as<Splat>()) return splat->value;
    std::array<Scalar, 3> operands;
    for (size_t i = 0; i < node.operands.size(); ++i) operands.at(i) = values_[node.operands[i]];
    return evaluate(node.as<Elementwise>()->fn, region_.dtype(node.results[0]),
                    {operands.data(), node.operands.size()});
  }

  std::vector<Scalar> on_tensors(std::span<const Scalar> arguments) const {
    const Tensors results = interpret(region_, mapped(arguments, [](Scalar scalar) {
                                        Tensor tensor = Tensor::zeros({scalar.dtype, {}});
                                        tensor.set(0, scalar);
                                        return tensor;
                                      }));
    return mapped(results, [](const Tensor& tensor) { return tensor.at(0); });
  }

  const Graph& region_;
  bool is_plain_;
  std::vector<Scalar> values_;
  std::vector<Scalar> results_;
};

/// Where each point of a shape lies, in row-major order, if its dimensions have these strides.
Ints offsets_of(const Shape& shape, const Ints& strides) {
  Ints offsets(product(shape));
  for_each_point(shape, [&](int64_t position, const Ints& point) {
    offsets[position] = std::inner_product(point.begin(), point.end(), strides.begin(), int64_t{0});
  });
  return offsets;
}

/// Gives `compute(a, b)` the elements of two factors as what their products are summed in: floats
/// in float64, and integers in 64 bits that wrap.
template <class Compute>
Tensors with_factors(const Tensor& a, const Tensor& b, Compute compute) {
  const auto elements = [](const Tensor& tensor, auto read) {
    return mapped(sequence(tensor.type.elements()),
                  [&](int64_t at) { return read(tensor.at(at)); });
  };
  const auto real = [](Scalar x) { return x.real(); };
  const auto bits = [](Scalar x) { return x.bits; };
  if (is_float(a.type.dtype)) return compute(elements(a, real), elements(b, real));
  return compute(elements(a, bits), elements(b, bits));
}

Scalar total_as(DType dtype, double sum) { return Scalar::of(dtype, sum); }
Scalar total_as(DType dtype, uint64_t sum) {
  return Scalar::of_integer(dtype, static_cast<int64_t>(sum));
}

/// One row of a sweep, whose number counts through the batch too.
class SweptRow {
 public:
  SweptRow(const FlashAttention::Parts<Tensor>& in, const Graph& region, int64_t row)
      : in_(in), row_(row) {
    ScalarFunction weigh(region);
    const int64_t rows = in.rows[0].type.shape[1];
    const int64_t columns = in.columns[0].type.shape[1];
    const int64_t block = row / rows * in.first.type.shape[1] + row % rows / FlashAttention::kBlock;
    const int64_t end = std::min(in.end.at(block).integer() * FlashAttention::kBlock, columns);
    for (int64_t at = in.first.at(block).integer() * FlashAttention::kBlock; at < end; ++at) {
      const int64_t column = row / rows * columns + at;
      const auto products =
          mapped(sequence(std::ssize(in.rows)), [&](int64_t i) { return product_of(i, column); });
      const auto given =
          mapped(in.given, [&](const Tensor& t) { return t.at(row * columns + at); });
      weights_[column] = mapped(weigh(concat(products, given)), std::mem_fn(&Scalar::real));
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
    double sum = 0;
    for (int64_t k = 0; k < depth; ++k)
      sum += in_.rows[number].at(row_ * depth + k).real() *
             in_.columns[number].at(column * depth + k).real();
    return Scalar::of(DType::F32, sum);
  }

  const FlashAttention::Parts<Tensor>& in_;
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
  Tensors operator()(const UserKernel& /*op*/) const {
    fail(Fault::Internal, "the interpreter runs no kernel of the user's");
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
    std::vector<Scalar> operands(in_.size());
    return generate([&](int64_t position, const Ints&) {
      for (size_t i = 0; i < in_.size(); ++i) operands[i] = in_[i].at(position);
      return evaluate(op.fn, out_[0].dtype, operands);
    });
  }

  Tensors operator()(const View& op) const {
    Ints variables;
    return generate([&](int64_t position, const Ints& point) {
      const auto source = follow(op.map, position, variables = point);
      return source ? in_[0].at(*source) : in_[1].at(position);
    });
  }

  Tensors operator()(const Scatter& op) const {
    Tensor result = in_[0];
    ScalarFunction combine(regions_[0]);
    Ints variables;
    for_each_point(in_[1].type.shape, [&](int64_t position, const Ints& point) {
      if (const auto target = follow(op.map, position, variables = point))
        result.set(*target, combine(std::array{result.at(*target), in_[1].at(position)})[0]);
    });
    return {result};
  }

  Tensors operator()(const Reduce& op) const {
    const Shape& shape = in_[0].type.shape;
    const Ints strides = as_ints(strides_of(shape));
    const Ints kept = other_dims(std::ssize(shape), op.dims);
    const Ints dims = other_dims(std::ssize(shape), kept);
    const Ints firsts = offsets_of(pick(shape, kept), pick(strides, kept));
    const Ints terms = offsets_of(pick(shape, dims), pick(strides, dims));
    if (is_float(out_[0].dtype) && only_applies(regions_[0], Fn::Add)) {
      return generate([&](int64_t position, const Ints&) {
        double sum = in_[1].at(0).real();
        for (const int64_t term : terms) sum += in_[0].at(firsts[position] + term).real();
        return Scalar::of(out_[0].dtype, sum);
      });
    }
    const size_t count = out_.size();
    Tensors results = mapped(out_, Tensor::zeros);
    ScalarFunction combine(regions_[0]);
    std::vector<Scalar> arguments(2 * count);
    for (int64_t position = 0; position < std::ssize(firsts); ++position) {
      for (size_t i = 0; i < count; ++i) arguments[i] = in_[count + i].at(0);
      for (const int64_t term : terms) {
        for (size_t i = 0; i < count; ++i)
          arguments[count + i] = in_[i].at(firsts[position] + term);
        std::ranges::copy(combine(arguments), arguments.begin());
      }
      for (size_t i = 0; i < count; ++i) results[i].set(position, arguments[i]);
    }
    return results;
  }

  Tensors operator()(const Scan& op) const {
    const size_t count = out_.size();
    const bool is_sum = is_float(out_[0].dtype) && only_applies(regions_[0], Fn::Add);
    ScalarFunction combine(regions_[0]);
    return along_lines([&](const Ints& line, Tensors& results) {
      std::vector<Scalar> arguments(2 * count);
      double sum = 0;
      for (int64_t at = 0; at < std::ssize(line); ++at) {
        const bool starts = at == 0 || (op.block > 0 && at % op.block == 0);
        for (size_t i = 0; i < count; ++i) {
          if (starts) arguments[i] = in_[count + i].at(0);
          arguments[count + i] = in_[i].at(line[at]);
        }
        if (is_sum) {
          sum = (starts ? arguments[0].real() : sum) + arguments[1].real();
          arguments[0] = Scalar::of(out_[0].dtype, sum);
        } else {
          std::ranges::copy(combine(arguments), arguments.begin());
        }
        for (size_t i = 0; i < count; ++i) results[i].set(line[at], arguments[i]);
      }
    });
  }

  Tensors operator()(const DigitOrder& /*op*/) const {
    return along_lines([&](const Ints& line, Tensors& results) {
      Ints order = sequence(std::ssize(line));
      std::ranges::stable_sort(order, {}, [&](int64_t at) {
        return in_[0].at(line[at]).bits % (1U << DigitOrder::kBits);
      });
      for (size_t at = 0; at < line.size(); ++at)
        results[0].set(line[at], Scalar::of_integer(DType::S32, order[at]));
    });
  }

  Tensors operator()(const Fourier& op) const {
    const int64_t length = product(op.radices);
    const auto roots = mapped(sequence(length), [&](int64_t power) {
      return std::polar(
          1.0, -2 * std::numbers::pi * static_cast<double>(power) / static_cast<double>(length));
    });
    return along_lines([&](const Ints& line, Tensors& results) {
      const auto points = mapped(line, [&](int64_t at) {
        const uint64_t bits = in_[0].at(at).bits;
        return std::complex(Scalar{DType::F32, bits & UINT32_MAX}.real(),
                            Scalar{DType::F32, bits >> 32U}.real());
      });
      for (int64_t k = 0; k < length; ++k) {
        std::complex<double> sum;
        for (int64_t j = 0; j < length; ++j) sum += points[j] * roots[j * k % length];
        results[0].set(line[k], {DType::U64, Scalar::of(DType::F32, sum.real()).bits |
                                                 Scalar::of(DType::F32, sum.imag()).bits << 32U});
      }
    });
  }

  Tensors operator()(const Contraction& op) const {
    const Ints summed =
        filtered(op.lhs, [&](int64_t label) { return !contains(op.result, label); });
    const Shape depth = mapped(
        summed, [&](int64_t label) { return in_[0].type.shape[position_of(op.lhs, label)]; });
    const auto offsets = [&](int operand, const Ints& labels, const Shape& shape) {
      const Ints& own = operand == 0 ? op.lhs : op.rhs;
      const Ints strides = as_ints(strides_of(in_[operand].type.shape));
      return offsets_of(shape, mapped(labels, [&](int64_t label) {
                          return contains(own, label) ? strides[position_of(own, label)] : 0;
                        }));
    };
    const std::array firsts{offsets(0, op.result, out_[0].shape),
                            offsets(1, op.result, out_[0].shape)};
    const std::array terms{offsets(0, summed, depth), offsets(1, summed, depth)};
    return with_factors(
        in_[0], in_[1], [&]<class Sum>(const std::vector<Sum>& a, const std::vector<Sum>& b) {
          return generate([&](int64_t position, const Ints& point) {
            const auto product = [&](size_t k) {
              return a[firsts[0][position] + terms[0][k]] * b[firsts[1][position] + terms[1][k]];
            };
            Sum sum = 0;
            if (op.counted.always()) {
              for (size_t k = 0; k < terms[0].size(); ++k) sum += product(k);
              return total_as(out_[0].dtype, sum);
            }
            Ints at(std::ranges::max(concat(op.lhs, op.rhs)) + 1);
            for (size_t i = 0; i < point.size(); ++i) at[op.result[i]] = point[i];
            for_each_point(depth, [&](int64_t k, const Ints& term) {
              for (size_t i = 0; i < term.size(); ++i) at[summed[i]] = term[i];
              if (op.counted.holds(at)) sum += product(k);
            });
            return total_as(out_[0].dtype, sum);
          });
        });
  }

  Tensors operator()(const Convolution& op) const {
    const Shape input = pick(in_[0].type.shape, op.input_layout);
    const Shape filter = pick(in_[1].type.shape, op.filter_layout);
    const Ints input_strides = pick(as_ints(strides_of(in_[0].type.shape)), op.input_layout);
    const Ints filter_strides = pick(as_ints(strides_of(in_[1].type.shape)), op.filter_layout);
    const Shape taps = sublist(filter, 2);
    const int64_t per_group = filter[0] / (op.feature_groups * op.batch_groups);
    return with_factors(
        in_[0], in_[1], [&]<class Sum>(const std::vector<Sum>& a, const std::vector<Sum>& b) {
          return generate([&](int64_t, const Ints& point) {
            const Ints out = pick(point, op.result_layout);
            const int64_t group = out[1] / per_group;
            const int64_t image = out[0] + group % op.batch_groups * (input[0] / op.batch_groups);
            const int64_t first_channel = group % op.feature_groups * filter[1];
            Sum sum = 0;
            for_each_point(taps, [&](int64_t, const Ints& tap) {
              int64_t in = image * input_strides[0] + first_channel * input_strides[1];
              int64_t weight = out[1] * filter_strides[0];
              for (size_t dim = 2; dim < input.size(); ++dim) {
                const Window& window = op.windows[dim - 2];
                const int64_t at =
                    out[dim] * window.stride + tap[dim - 2] * window.dilation - window.pad_low;
                const int64_t step = window.input_dilation;
                if (at < 0 || at % step != 0 || at / step >= input[dim]) return;
                in += at / step * input_strides[dim];
                weight += tap[dim - 2] * filter_strides[dim];
              }
              for (int64_t channel = 0; channel < filter[1]; ++channel)
                sum += a[in + channel * input_strides[1]] * b[weight + channel * filter_strides[1]];
            });
            return total_as(out_[0].dtype, sum);
          });
        });
  }

  Tensors operator()(const Transform& op) const {
    Tensor result = Tensor::zeros(out_[0]);
    for_each_point(op.outcome(in_[0].type.shape), [&](int64_t, const Ints& point) {
      if (!op.placement.guard.holds(point)) return;
      double total = 0;
      for_each_point(sublist(in_[0].type.shape, 0, 2), [&](int64_t, const Ints& inside) {
        total += op.matrix[point[0]][inside[0]] * op.matrix[point[1]][inside[1]] *
                 element(0, concat(inside, sublist(point, 2))).real();
      });
      if (!std::isfinite(total) && in_.size() > 1) {
        total = 0;
        for_each_point(sublist(in_[1].type.shape, point.size()), [&](int64_t, const Ints& term) {
          total += element(1, concat(point, term)).real() * element(2, concat(point, term)).real();
        });
      }
      const Ints place = mapped(op.placement.coordinates,
                                [&](const Index& index) { return index.evaluate(point); });
      result.set(position_in(out_[0].shape, place), Scalar::of(DType::F32, total));
    });
    return {result};
  }

  Tensors operator()(const FlashAttention& op) const {
    const FlashAttention::Parts<Tensor> parts = op.parts(in_);
    Tensors results = mapped(out_, Tensor::zeros);
    for (int64_t row = 0; row < product(sublist(out_[0].shape, 0, 2)); ++row) {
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
    return interpret(regions_[chosen], sublist(in_, 1));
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

  /// `compute` gets the positions of a line's elements, and fills the results in there.
  Tensors along_lines(const std::function<void(const Ints&, Tensors&)>& compute) const {
    const Ints shape = as_ints(out_[0].shape);
    Tensors results = mapped(out_, Tensor::zeros);
    for (const int64_t first : offsets_of({shape[0], shape[2]}, {shape[1] * shape[2], 1}))
      compute(mapped(sequence(shape[1]), [&](int64_t at) { return first + at * shape[2]; }),
              results);
    return results;
  }

  /// The position in the first operand that the map gives a point, which gains the indices.
  std::optional<int64_t> follow(const IndexMap& map, int64_t position, Ints& point) const {
    for (size_t i = 0; i < map.dynamic.size(); ++i) {
      point.push_back(std::clamp<int64_t>(in_[2 + i].at(position).integer(), map.dynamic[i].low,
                                          map.dynamic[i].high));
    }
    if (!map.guard.holds(point)) return std::nullopt;
    const Shape& shape = in_[0].type.shape;
    int64_t source = 0;
    for (size_t dim = 0; dim < shape.size(); ++dim)
      source = source * shape[dim] + inside(map.coordinates[dim].evaluate(point), shape[dim]);
    return source;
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
