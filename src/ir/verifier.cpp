#include "ir/verifier.hpp"

#include "base/error.hpp"

namespace anygpu {
namespace {

using Types = std::vector<Type>;

Types scalars_of(const Types& types) {
  return mapped(types, [](const Type& type) { return Type{type.dtype, {}}; });
}

/// One overload an op.
class Rules {
 public:
  Rules(const Types& operands, const Types& results, const std::vector<Graph>& regions)
      : in_(operands), out_(results), regions_(regions) {}

  void operator()(const Parameter& /*op*/) const { counts(0, 1, 0); }

  void operator()(const Splat& op) const {
    counts(0, 1, 0);
    require(op.value.dtype == out_[0].dtype, "the value has another type");
  }

  void operator()(const Constant& op) const {
    counts(0, 1, 0);
    require(op.tensor->type == out_[0] && std::ssize(op.tensor->bytes) == out_[0].bytes(),
            "the data has another type or size");
  }

  void operator()(const Iota& /*op*/) const {
    counts(0, 1, 0);
    require(is_integer(out_[0].dtype), "the result must be an integer");
  }

  void operator()(const Elementwise& op) const {
    counts(arity(op.fn), 1, 0);
    const Type& data = in_.back();
    require(accepts(op.fn, data.dtype), "it is not defined on {}", name(data.dtype));
    Types expected(in_.size(), data);
    if (op.fn == Fn::Select) expected[0].dtype = DType::Pred;
    require(in_ == expected && out_[0].shape == data.shape, "the types do not agree");
    if (op.fn == Fn::Bitcast) {
      require(accepts(op.fn, out_[0].dtype) && out_[0].bytes() == data.bytes(),
              "the widths differ");
    } else if (op.fn == Fn::Convert) {
      require(accepts(op.fn, out_[0].dtype), "it cannot give {}", name(out_[0].dtype));
    } else {
      require(out_[0].dtype == (is_comparison(op.fn) ? DType::Pred : data.dtype),
              "the result has the wrong type");
    }
  }

  void operator()(const View& op) const {
    counts(2 + op.map.dynamic.size(), 1, 0);
    require(in_[1] == out_[0], "the fill must have the result's type");
    index_map(op.map);
  }

  void operator()(const Materialize& /*op*/) const {
    counts(1, 1, 0);
    require(in_ == out_, "the result must have the operand's type");
  }

  void operator()(const Reduce& op) const {
    require(!in_.empty(), "operands are missing");
    check_dims(op.dims, in_[0].rank());
    require(std::ranges::is_sorted(op.dims), "the dimensions must ascend");
    totals(pick(in_[0].shape, other_dims(in_[0].rank(), op.dims)));
  }

  void operator()(const Scan& op) const {
    require(!in_.empty() && in_[0].rank() == 3 && op.block >= 0, "it takes lines");
    totals(in_[0].shape);
  }

  void operator()(const DigitOrder& /*op*/) const {
    counts(1, 1, 0);
    lines(DType::U32, DType::S32, DigitOrder::kLength);
  }

  void operator()(const Fourier& op) const {
    counts(2, 1, 0);
    require(!op.radices.empty() && product(op.radices) <= Fourier::kLongest,
            "it has no such length");
    lines(DType::U64, DType::U64, product(op.radices));
    require(in_[1] == Type{DType::U64, {product(op.radices) - op.radices.back()}},
            "the twiddle factors do not fit");
  }

  void operator()(const Contraction& op) const { product_of_two(op); }
  void operator()(const Convolution& op) const { product_of_two(op); }

  void operator()(const Transform& op) const {
    counts(in_.size() == 3 ? 3 : 1, 1, 0);
    require(in_[0].dtype == DType::F32 && out_[0].dtype == DType::F32, "it works in f32");
    require(in_[0].rank() >= 2 && std::ssize(op.placement.coordinates) == out_[0].rank(),
            "the ranks do not fit");
    for (const std::vector<double>& row : op.matrix) {
      require(sublist(in_[0].shape, 0, 2) == Shape(2, std::ssize(row)), "the matrix does not fit");
    }
    for (const Type& factors : sublist(in_, 1)) {
      const Shape terms = sublist(in_[1].shape, in_[0].shape.size());
      require(
          terms.size() == 2 && factors == Type{DType::F32, concat(op.outcome(in_[0].shape), terms)},
          "the direct sum does not fit");
    }
  }

  void operator()(const FlashAttention& op) const {
    require(op.products > 0 && op.sums > 0 && (op.sums == 1 || !op.is_softmax) &&
                std::ssize(in_) >= 2 + 2 * op.products + op.sums && regions_.size() == 1,
            "operands or the region are missing");
    const auto [first, end, rows, columns, vectors, given] = op.parts(in_);
    require(std::ranges::all_of(sublist(in_, 2), [](const Type& type) { return type.rank() == 3; }),
            "the ranks do not fit");
    const Shape points{rows[0].shape[0], rows[0].shape[1], columns[0].shape[1]};
    const auto along = [&](int64_t dim, const Type& like) {
      return Type{DType::F32, {points[0], points[dim], like.shape[2]}};
    };
    bool agree =
        first == Type{DType::S32, {points[0], ceil_div(points[1], FlashAttention::kBlock)}};
    for (int i = 0; i < op.products; ++i)
      agree &= rows[i] == along(1, columns[i]) && columns[i] == along(2, rows[i]);
    for (const Type& type : vectors) agree &= type == along(2, type);
    for (const Type& type : given) agree &= type.shape == points;
    Types results = mapped(vectors, [&](const Type& type) { return along(1, type); });
    if (op.is_softmax) results.resize(3, {DType::F32, sublist(points, 0, 2)});
    require(agree && end == first && out_ == results, "the shapes do not agree");
    const Types weights = regions_[0].types(regions_[0].results);
    require(std::ssize(weights) == op.sums + (op.is_softmax ? 1 : 0), "a weight is missing");
    scalar_region(scalars_of(concat(rows, given)), weights);
  }

  void operator()(const Scatter& op) const {
    counts(2 + op.map.dynamic.size(), 1, 1);
    require(in_[0] == out_[0], "the result must have the target's type");
    check_dims(op.serial_dims, in_[1].rank());
    index_map(op.map);
    scalar_region(scalars_of(sublist(in_, 0, 2)), scalars_of(out_));
  }

  void operator()(const Loop& /*op*/) const {
    counts(out_.size(), out_.size(), 2);
    require(in_ == out_, "the results must have the operands' types");
    signature(regions_[0], in_, {Type{DType::Pred, {}}});
    signature(regions_[1], in_, in_);
  }

  void operator()(const Branch& /*op*/) const {
    require(!regions_.empty() && !in_.empty() && in_[0] == Type{DType::S32, {}},
            "it needs an s32 scalar and at least one region");
    for (const Graph& region : regions_) signature(region, sublist(in_, 1), out_);
  }

  void operator()(const HostCall& /*op*/) const {
    require(!out_.empty() && regions_.empty(), "it needs a result, and takes no region");
  }

  void operator()(const UserKernel& op) const {
    require(!out_.empty() && out_ == sublist(in_, 0, out_.size()),
            "it needs a result, and its first operands have the results' types");
    require(op.grid.size() == 3 && op.block.size() == 3 && op.operands.size() == op.offsets.size(),
            "it needs three sizes for the grid and the block, and an offset for each parameter");
  }

 private:
  void totals(const Shape& result) const {
    const size_t count = std::max<size_t>(out_.size(), 1);
    counts(2 * count, count, 1);
    for (size_t i = 0; i < count; ++i) {
      require(in_[i].shape == in_[0].shape && out_[i] == Type{in_[i].dtype, result},
              "the shapes do not agree");
    }
    const Types scalars = scalars_of(out_);
    require(sublist(in_, count) == scalars,
            "the start values must be scalars of the operands' types");
    scalar_region(concat(scalars, scalars), scalars);
  }

  void lines(DType from, DType to, int64_t length) const {
    require(in_[0].dtype == from && in_[0].rank() == 3 && in_[0].shape[1] == length &&
                out_[0] == Type{to, in_[0].shape},
            "it takes lines of {} {}", length, name(from));
  }

  void counts(size_t operands, size_t results, size_t regions) const {
    require(in_.size() == operands && out_.size() == results && regions_.size() == regions,
            "expected {} operands, {} results and {} regions", operands, results, regions);
  }

  /// Views and scatters alike map the points of their second operand into their first.
  void index_map(const IndexMap& map) const {
    require(in_[0].dtype == in_[1].dtype, "the element types differ");
    require(std::ssize(map.coordinates) == in_[0].rank(), "it needs a coordinate a dimension");
    for (const Type& index : sublist(in_, 2)) {
      require(index == Type{DType::S32, in_[1].shape}, "an index has the wrong type");
    }
  }

  template <class Product>
  void product_of_two(const Product& op) const {
    counts(2, 1, 0);
    const DType dtype = out_[0].dtype;
    require(in_[0].dtype == dtype && in_[1].dtype == dtype, "the element types differ");
    require(dtype != DType::Pred && !is_half(dtype) && !is_encoded(dtype),
            "sums are not made in {}", name(dtype));
    require(out_[0].shape == result_shape(op, in_[0].shape, in_[1].shape), "the shape is wrong");
  }

  static void signature(const Graph& region, const Types& parameters, const Types& results) {
    require(
        region.types(region.parameters()) == parameters && region.types(region.results) == results,
        "a region has the wrong parameters or results");
  }

  void scalar_region(const Types& parameters, const Types& results) const {
    signature(regions_[0], parameters, results);
    for (const Node& node : regions_[0].nodes()) {
      if (!node.is<Parameter, Splat, Iota, Elementwise, View>()) {
        fail(Fault::Unsupported, "{} is not supported inside its region", name(node.op));
      }
    }
  }

  const Types& in_;
  const Types& out_;
  const std::vector<Graph>& regions_;
};

}  // namespace

void verify_node(const Graph& graph, const Node& node, const Types& results) {
  for (const Value operand : node.operands) {
    require(operand >= 0 && operand < graph.value_count(), "{} uses an undefined value",
            name(node.op));
  }
  const Types operands = graph.types(node.operands);
  try {
    for (const Type& type : results) check_shape(type.shape);
    std::visit(Rules(operands, results, node.regions), node.op);
  } catch (const Error& error) {
    const auto list = [](const Types& types) {
      return join(types, ", ", [](const Type& type) { return show(type); });
    };
    fail(error.fault(), "{}({}) -> {}: {}", name(node.op), list(operands), list(results),
         error.what());
  }
}

void check_dims(const Ints& dims, int64_t rank) {
  for (const int64_t dim : dims) {
    if (dim < 0 || dim >= rank || std::ranges::count(dims, dim) > 1) {
      fail(Fault::InvalidInput, "[{}] are no dimensions of a tensor of rank {}", join(dims, ","),
           rank);
    }
  }
}

void check_window(const Window& window) {
  constexpr int64_t limit = int64_t{1} << 31;
  const auto [least, most] = std::minmax({window.stride, window.input_dilation, window.dilation,
                                          window.size == 0 ? 1 : window.size.hint()});
  const auto [low, high] = std::minmax({window.pad_low.hint(), window.pad_high.hint()});
  require(least > 0 && most < limit && low > -limit && high < limit,
          "a window's size, stride, padding or dilation is out of range");
}

Shape result_shape(const Convolution& convolution, const Shape& input, const Shape& filter) {
  const size_t rank = convolution.windows.size() + 2;
  require(input.size() == rank && filter.size() == rank, "the ranks do not agree");
  for (const Ints& layout :
       {convolution.input_layout, convolution.filter_layout, convolution.result_layout}) {
    require(layout.size() == rank, "a layout must name every dimension");
    check_dims(layout, std::ssize(input));
  }
  const Shape in = pick(input, convolution.input_layout);
  const Shape taps = pick(filter, convolution.filter_layout);
  const auto [fewer, groups] = std::minmax(convolution.feature_groups, convolution.batch_groups);
  require(fewer == 1 && taps[0] % groups == 0 && in[0] % convolution.batch_groups == 0 &&
              in[1] == taps[1] * convolution.feature_groups,
          "the features do not fit the filter and the groups");
  Shape shape(rank);
  shape[convolution.result_layout[0]] = in[0] / convolution.batch_groups;
  shape[convolution.result_layout[1]] = taps[0];
  for (size_t dim = 2; dim < rank; ++dim) {
    const Window& window = convolution.windows[dim - 2];
    check_window(window);
    require(window.size == taps[dim], "the window must have the filter's size");
    shape[convolution.result_layout[dim]] = window.positions(in[dim]);
  }
  return shape;
}

Shape result_shape(const Contraction& contraction, const Shape& lhs, const Shape& rhs) {
  require(contraction.lhs.size() == lhs.size() && contraction.rhs.size() == rhs.size(),
          "it needs a label a dimension");
  const Ints labels = concat(contraction.lhs, contraction.rhs);
  const Shape sizes = concat(lhs, rhs);
  const auto size_of = [&](int64_t label) { return sizes[position_of(labels, label)]; };
  for (const int64_t label : concat(labels, contraction.result)) {
    const auto in = [&](const Ints& list) { return std::ranges::count(list, label); };
    const Ints uses{in(contraction.lhs), in(contraction.rhs), in(contraction.result)};
    require(std::ranges::count(uses, 1) >= 2 && std::ranges::max(uses) == 1,
            "a label must stand once in each of two or three places");
  }
  require(mapped(labels, size_of) == sizes, "dimensions with one label differ in size");
  return mapped(contraction.result, size_of);
}

}  // namespace anygpu
