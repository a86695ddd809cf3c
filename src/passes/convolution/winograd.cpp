#include "ops/build.hpp"
#include "ops/movement.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

// A correlation of `size` results with three taps needs size + 2 products instead of 3 * size:
//   results = P' [(Q taps) * (D inputs)]
// where P and Q evaluate polynomials at size + 1 points and at infinity, and D' interpolates. In
// two dimensions, and summed over channels, the products are a batch of matrix products. The
// filter's gradient is the same identity with the results' gradient for taps:
//   taps = Q' [(P results) * (D inputs)]

namespace anygpu {
namespace {

constexpr int64_t kTaps = 3;
/// With fewer channels the transforms cost more than the products save.
constexpr int64_t kFewestChannels = 32;
/// Where a filter's gradient is not finite, one item sums all positions again, in about so many
/// cycles each. That must not take so long that a watchdog ends it.
constexpr double kCyclesPerDirectTerm = 1500;
constexpr double kMostSubmissionsForDirectSum = 4;

using Numbers = std::vector<double>;

/// The coefficients of the product of (x - point), lowest first, filled up with zeros.
Numbers polynomial_with_roots(const Numbers& points, size_t length) {
  Numbers coefficients(length, 0);
  coefficients[0] = 1;
  for (const double point : points) {
    for (size_t i = length; i-- > 0;)
      coefficients[i] = (i > 0 ? coefficients[i - 1] : 0) - point * coefficients[i];
  }
  return coefficients;
}

Matrix transposed(const Matrix& matrix) {
  return mapped(sequence(std::ssize(matrix[0])), [&](int64_t column) {
    return mapped(matrix, [&](const Numbers& row) { return row[column]; });
  });
}

struct Algorithm {
  int64_t size;
  Matrix inputs;   ///< D
  Matrix taps;     ///< Q, which also takes the divisions of the interpolation.
  Matrix results;  ///< P

  explicit Algorithm(int64_t results_a_side) : size(results_a_side) {
    // Nearer to 1 than the usual 1 and 2, these points give less rounding error.
    const Numbers points = size == 2 ? Numbers{0, 1, -1} : Numbers{0, 0.625, -0.625, 1.5, -1.5};
    const auto powers = [](double point, int64_t count, double scale) {
      Numbers row{scale};
      while (std::ssize(row) < count) row.push_back(row.back() * point);
      return row;
    };
    for (const double point : points) {
      const Numbers others = filtered(points, [&](double other) { return other != point; });
      double distance = 1;
      for (const double other : others) distance *= point - other;
      inputs.push_back(polynomial_with_roots(others, size + 2));
      taps.push_back(powers(point, kTaps, 1 / distance));
      results.push_back(powers(point, size, 1));
    }
    inputs.push_back(polynomial_with_roots(points, size + 2));
    taps.emplace_back(kTaps, 0).back() = 1;
    results.emplace_back(size, 0).back() = 1;
  }
};

/// A tensor with its dimensions in a convolution's order: two of the caller's choice, rows,
/// columns.
struct Image {
  Value value;
  Ints layout;
};

class Rewriter {
 public:
  Rewriter(Graph& graph, const Draft& draft)
      : graph_(graph),
        op_(std::get<Convolution>(draft.op)),
        type_(draft.types[0]),
        input_{draft.operands[0], op_.input_layout},
        filter_{draft.operands[1], op_.filter_layout} {}

  std::optional<Values> rewrite(const DeviceProfile& device) {
    const bool is_plain = std::ranges::all_of(op_.windows, [](const Window& window) {
      return window.stride == 1 && window.dilation == 1 && window.input_dilation == 1;
    });
    if (!is_plain || op_.windows.size() != 2 || op_.feature_groups * op_.batch_groups != 1 ||
        type_.dtype != DType::F32) {
      return std::nullopt;
    }
    if (device.matrix_unit &&
        operands_of(graph_, input_.value, filter_.value, Precision::Full) != Operands::Float32)
      return std::nullopt;
    const Shape filter = sizes(filter_);
    const Shape result = pick(type_.shape, op_.result_layout);
    const Shape taps{kTaps, kTaps};
    is_gradient_ = sublist(filter, 2) != taps;
    if (is_gradient_ && sublist(result, 2) != taps) return std::nullopt;
    images_ = is_gradient_ ? filter[1] : result[0];
    channels_ = is_gradient_ ? result[0] : filter[1];
    features_ = filter[0];
    extent_ = sublist(is_gradient_ ? filter : result, 2);
    if (std::min(channels_.hint(), features_.hint()) < kFewestChannels) return std::nullopt;

    const int64_t positions = (images_ * product(extent_)).hint();
    const double direct = product_seconds(1, positions, kTaps * kTaps * channels_.hint(), device);
    const int64_t size = seconds(2, device) < seconds(4, device) ? 2 : 4;
    if (seconds(size, device) > 0.9 * direct) return std::nullopt;
    const auto most_terms =
        static_cast<int64_t>(kMostSubmissionsForDirectSum * device.seconds_per_submission *
                             device.cycles_per_second / kCyclesPerDirectTerm);
    if (is_gradient_ && !device.is_cpu &&
        (positions > most_terms || images_ * product(extent_) > most_terms))
      return std::nullopt;
    return Values{is_gradient_ ? filter_gradient(Algorithm(size)) : forward(Algorithm(size))};
  }

 private:
  Shape sizes(const Image& image) const { return pick(graph_.shape(image.value), image.layout); }
  Shape grid(int64_t size) const {
    return {images_, ceil_div(extent_[0], size), ceil_div(extent_[1], size)};
  }

  double product_seconds(int64_t batch, int64_t positions, int64_t channels,
                         const DeviceProfile& device) const {
    const ProductSize size = is_gradient_
                                 ? ProductSize{batch, channels, features_.hint(), positions}
                                 : ProductSize{batch, positions, features_.hint(), channels};
    return estimate_seconds(size, choose_tile(size, Splitting::Allowed, device), device);
  }

  double seconds(int64_t size, const DeviceProfile& device) const {
    const int64_t points = (size + 2) * (size + 2);
    const int64_t tiles =
        images_.hint() * ceil_div(extent_[0].hint(), size) * ceil_div(extent_[1].hint(), size);
    const int64_t channels = channels_.hint();
    const int64_t features = features_.hint();
    if (4 * points * tiles * std::max(channels, features) > device.max_allocation_bytes) return 1e9;
    const int64_t moved = (points + size * size) * tiles * (channels + features) +
                          (points + kTaps * kTaps) * channels * features;
    return product_seconds(points, tiles, channels, device) + 3 * device.seconds_per_launch +
           4 * static_cast<double>(moved) / device.bytes_per_second;
  }

  /// Where [row, column, image, tile row, tile column, channel] lies in a tensor.
  IndexMap tiles_in(const Shape& tiled, const Shape& whole, const Ints& layout, int64_t step,
                    bool padded) const {
    const Coordinates at = axes_of(tiled);
    IndexMap map{Coordinates(4)};
    map.coordinates[layout[0]] = at[2];
    map.coordinates[layout[1]] = at[5];
    for (size_t dim = 0; dim < 2; ++dim) {
      const Index position =
          at[3 + dim] * step + at[dim] - (padded ? op_.windows[dim].pad_low : Size(0));
      map.coordinates[layout[2 + dim]] = position;
      map.guard.within(position, whole[layout[2 + dim]]);
    }
    return map;
  }

  /// [point, point, image, tile row, tile column, channel]. For a gradient the two points change
  /// places: sharing the forward pass's transform would keep it in memory all the while.
  Value transform_tiles(Image image, const Matrix& matrix, int64_t step, bool padded) {
    if (is_gradient_) std::swap(image.layout[0], image.layout[1]);
    const int64_t side = std::ssize(matrix[0]);
    const Shape tiled = concat(concat({side, side}, grid(step)), {sizes(image)[1]});
    const Value tiles =
        view(graph_, image.value, tiled,
             tiles_in(tiled, graph_.shape(image.value), image.layout, step, padded));
    return transform(tiles, matrix);
  }

  Value transform(Value tiles, const Matrix& matrix) {
    Shape shape = graph_.shape(tiles);
    shape[0] = shape[1] = std::ssize(matrix);
    Coordinates at = axes_of(shape);
    if (is_gradient_) std::swap(at[0], at[1]);
    return graph_.add(Transform{matrix, {at}}, {tiles}, {DType::F32, shape});
  }

  /// The two factors of each term of the convolution's own sum. All coordinates are in the order of
  /// its layouts: of a result, and of a term in the filter.
  Values direct_factors(const Shape& shape, const Coordinates& result, const Coordinates& term) {
    const auto map_of = [&](const Image& image, const Coordinates& at) {
      IndexMap map{Coordinates(4)};
      for (size_t dim = 0; dim < 4; ++dim) {
        map.coordinates[image.layout[dim]] = at[dim];
        map.guard.within(at[dim], sizes(image)[dim]);
      }
      return map;
    };
    const auto along = [&](int dim) {
      return result[2 + dim] + term[1 + dim] - op_.windows[dim].pad_low;
    };
    const IndexMap input = map_of(input_, {result[0], term[0], along(0), along(1)});
    IndexMap filter = map_of(filter_, concat({result[1]}, term));
    if (op_.skips_padding) filter.guard.also(input.guard);
    return {view(graph_, input_.value, shape, input), view(graph_, filter_.value, shape, filter)};
  }

  Value forward(const Algorithm& algorithm) {
    const Value inputs = transform_tiles(input_, algorithm.inputs, algorithm.size, true);
    const Value taps = transform(
        transpose(graph_, filter_.value, pick(filter_.layout, Ints{2, 3, 1, 0})), algorithm.taps);
    const Value products = contract(
        graph_, inputs, taps, {{0, 1, 2, 3, 4, 5}, {0, 1, 5, 6}, {0, 1, 2, 3, 4, 6}}, DType::F32);
    const Shape tiled =
        concat({algorithm.size, algorithm.size}, sublist(graph_.shape(products), 2));
    const IndexMap placement =
        tiles_in(tiled, type_.shape, op_.result_layout, algorithm.size, false);
    const Shape terms = concat(tiled, {channels_, kTaps * kTaps});
    const Coordinates at = axes_of(terms);
    const Values factors = direct_factors(
        terms, {at[2], at[5], at[3] * algorithm.size + at[0], at[4] * algorithm.size + at[1]},
        {at[6], at[7] / kTaps, at[7] % kTaps});
    return graph_.add(Transform{transposed(algorithm.results), placement},
                      concat({products}, factors), type_);
  }

  Value filter_gradient(const Algorithm& algorithm) {
    const Value inputs = transform_tiles(input_, algorithm.inputs, algorithm.size, true);
    const Value results = transform_tiles(filter_, algorithm.results, algorithm.size, false);
    const Value products =
        contract(graph_, inputs, results, {{0, 1, 2, 3, 4, 5}, {0, 1, 2, 3, 4, 6}, {0, 1, 5, 6}},
                 DType::F32);
    const Shape terms{kTaps, kTaps, channels_, features_, images_ * extent_[0], extent_[1]};
    const Coordinates axes = axes_of(terms);
    const Coordinates at = pick(axes, Ints{2, 3, 1, 0});
    const Values factors =
        direct_factors(terms, at, {axes[4] / extent_[0], axes[4] % extent_[0], axes[5]});
    const IndexMap placement{
        mapped(sequence(4), [&](int64_t dim) { return at[position_of(op_.result_layout, dim)]; })};
    return graph_.add(Transform{transposed(algorithm.taps), placement}, concat({products}, factors),
                      type_);
  }

  Graph& graph_;
  const Convolution& op_;
  const Type& type_;
  Image input_;
  Image filter_;
  // The forward convolution's sizes, whichever direction this is.
  bool is_gradient_ = false;
  Size images_ = 0;
  Size channels_ = 0;
  Size features_ = 0;
  Shape extent_;
};

}  // namespace

Graph use_winograd(Graph graph, const DeviceProfile& device) {
  if (device.avoids(kWinograd)) return graph;
  return rewrite(std::move(graph), [&](Graph& out, const Draft& draft) {
    return draft.is<Convolution>() ? Rewriter(out, draft).rewrite(device) : std::nullopt;
  });
}

}  // namespace anygpu
