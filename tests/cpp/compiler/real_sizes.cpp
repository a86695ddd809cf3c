#include "compiler/real_sizes.hpp"

#include <cmath>

#include "compiler/composer.hpp"
#include "ops/addressing.hpp"
#include "ops/complex.hpp"
#include "ops/fourier.hpp"
#include "ops/indexing.hpp"
#include "ops/layers.hpp"
#include "ops/linear_algebra.hpp"
#include "ops/lu.hpp"
#include "ops/qr.hpp"
#include "ops/sorting.hpp"
#include "passes/attention/attention_step.hpp"

namespace anygpu {
namespace {

// What the interpreter gets through in a second or so.
constexpr int64_t kMostElements = 600'000;
constexpr int64_t kMostWeights = 10'000'000;
constexpr int64_t kMostMultiplyAdds = 100'000'000;

class CaseMaker {
 public:
  CaseMaker(DType dtype, uint64_t seed, Varying vary)
      : dtype_(dtype), seed_(seed), random_(seed), vary_(std::move(vary)) {}

  RealSizedCase make(Workload workload) && {
    constexpr std::array makers{&CaseMaker::maps,         &CaseMaker::reductions,
                                &CaseMaker::rows,         &CaseMaker::products,
                                &CaseMaker::convolutions, &CaseMaker::attention,
                                &CaseMaker::indexing,     &CaseMaker::scans,
                                &CaseMaker::composed,     &CaseMaker::loops};
    made_.program.name = testing::PrintToString(workload);
    const Exprs results = (this->*makers.at(static_cast<size_t>(workload)))();
    if (!results.empty()) give(results);  // Else the graph is whole.
    return std::move(made_);
  }

 private:
  Graph& graph() { return made_.program.graph; }

  /// Quarters from -1 to 1, whose products are summed without rounding.
  Expr input(const Shape& shape) {
    const auto values = mapped(
        sequence(9), [&](int64_t n) { return Scalar::of(dtype_, static_cast<double>(n - 4) / 4); });
    Tensor& tensor = made_.arguments.emplace_back(Tensor::zeros({dtype_, as_shape(hints(shape))}));
    for (int64_t i = 0, count = product(shape); i < count; ++i)
      tensor.set(i, values[random_.between(0, 8)]);
    return {graph(), graph().add_parameter({tensor.type.dtype, vary_(tensor.type.shape)})};
  }
  Expr widened(const Shape& shape) { return input(shape).to(computed_as(dtype_)); }

  Expr indices(const Shape& shape, int64_t limit) {
    Tensor& tensor =
        made_.arguments.emplace_back(Tensor::zeros({DType::S32, as_shape(hints(shape))}));
    for (int64_t i = 0, count = product(shape); i < count; ++i)
      tensor.set(i, Scalar::of_integer(DType::S32, random_.between(0, limit - 1)));
    return {graph(), graph().add_parameter({tensor.type.dtype, vary_(tensor.type.shape)})};
  }

  void give(const Exprs& results) {
    graph().results = values_of(
        mapped(results, [&](const Expr& x) { return is_float(x.dtype()) ? x.to(dtype_) : x; }));
    if (random_.one_in(3) && graph().type(graph().results[0]) == made_.arguments[0].type)
      made_.program.aliases = concat({0}, Aliases(results.size() - 1, -1));
  }

  /// For results that are rounded on the way: a step of a 16-bit float, or the error of a long sum.
  void allow_rounding() {
    if (is_half(dtype_)) {
      made_.tolerance = dtype_ == DType::F16 ? 0x1p-10 : 0x1p-7;
    } else {
      made_.tolerance = dtype_ == DType::F32 ? 1e-4 : 1e-12;
    }
  }

  Exprs maps() {
    const Shape shape = random_.rows(kMostElements);
    const Expr x = widened(shape);
    const int64_t width = shape[1];
    const int64_t cut = random_.one_in(2) ? width / 2 : random_.between(1, width - 1);
    switch (random_.between(0, 4)) {
      case 0: return {larger(x * widened(shape) + widened({1, width}), 0)};
      case 1: return {x.transposed({1, 0}) + widened({width, shape[0]})};
      case 2:
        return {x +
                joined({-x.sliced(1, cut, width), x.sliced(1, 0, cut)}, 1) * widened({1, width})};
      case 3: return {x.reversed({1}).padded(1, cut % 5, 1) / 2, x < 0.5};
      default:
        allow_rounding();
        return {x * gelu_gate(x, random_.one_in(2)), sigmoid(x) / root(widened(shape) + 2)};
    }
  }

  Exprs reductions() {
    const Shape rows = random_.rows(kMostElements);
    const Expr x = widened(random_.one_in(3) ? Shape{rows[1], rows[0]} : rows);
    const int64_t dim = random_.between(0, 1);
    // Of so few values, many would be the largest.
    const Expr varied = x * 64 + (x.positions(dim) * 7919 % 61).to(x.dtype());
    switch (random_.between(0, 3)) {
      case 0: return {(x * x).reduced(Fn::Add, {dim}), x.reduced(Fn::Add, {dim})};
      case 1: return {x.reduced(Fn::Add, {0, 1})};
      case 2: return extreme(varied, Fn::Max, dim);
      default: return {varied.reduced(Fn::Min, {dim}), x.reduced(Fn::Add, {1 - dim})};
    }
  }

  Exprs rows() {
    allow_rounding();
    const Shape shape = random_.rows(kMostElements);
    Expr x = widened(shape);
    Exprs results;
    if (random_.one_in(2)) results.push_back(x = x + widened(shape));
    const Expr weight = widened({1, shape[1]});
    const Expr centred = x - mean_of(x, {1});
    const auto scale = [](const Expr& y) { return apply(Fn::Rsqrt, {mean_of(y * y, {1}) + 1e-5}); };
    const Expr normal = centred * scale(centred);
    const Expr back = widened(shape) * weight;
    const Expr shares = softmax(x * 4, 1);
    const Exprs choices{
        shares,
        log_softmax(x * 4, 1),
        normal * weight + 1,
        x * scale(x) * weight,
        shares * (back - (back * shares).reduced(Fn::Add, {1})),
        (back - mean_of(back, {1}) - normal * mean_of(back * normal, {1})) * scale(centred),
        where(equal(x.positions(1), indices({shape[0], 1}, shape[1])), shares - 1, shares),
    };
    return concat({random_.choice(choices)}, results);
  }

  Exprs products() {
    Shape sizes;  // Batch, rows, columns, depth.
    do {
      sizes = concat(random_.rows(kMostElements), {random_.rows(16'384)[1]});
      if (random_.one_in(4)) std::swap(sizes[1], sizes[2]);
      sizes = concat({random_.choice<int64_t>({1, 1, 1, 2, 12})}, sizes);
    } while (product(sizes) > kMostMultiplyAdds || product(sizes) / sizes[1] > kMostWeights);
    const auto laid_out = [&](int64_t first, int64_t second, int64_t turned_one_in) {
      return random_.one_in(turned_one_in) ? Ints{0, second, first} : Ints{0, first, second};
    };
    Contraction labels{laid_out(1, 3, 4), laid_out(2, 3, 2), laid_out(1, 2, 8)};
    if (random_.one_in(3)) labels.precision = Precision::TensorFloat32;
    const Expr a = input(pick(sizes, labels.lhs));
    const Expr b = input(pick(sizes, labels.rhs));
    const Expr y = a.with(contract(graph(), a.value(), b.value(), labels, computed_as(dtype_)));
    return {random_.one_in(2) ? y : larger(y + widened({1, 1, y.size(2)}), 0)};
  }

  Exprs convolutions() {
    const bool is_usual = random_.one_in(2);
    Shape image;
    Shape filter;
    PlainConvolution how;
    do {
      const auto side = random_.choice<int64_t>({7, 13, 14, 28, 32, 56, 112, 224});
      const auto channels = random_.choice<int64_t>({3, 32, 64, 96, 128, 256, 512});
      const int64_t taps = is_usual ? 3 : random_.choice<int64_t>({1, 3, 5, 7});
      const int64_t stride = is_usual ? 1 : random_.between(1, 2);
      how.groups = !is_usual && random_.one_in(3) ? channels : 1;
      how.windows.assign(2, {taps, stride, taps / 2, taps / 2});
      image = {random_.choice<int64_t>({1, 1, 2, 8}), channels, side, side};
      filter = {how.groups > 1 ? channels : random_.choice<int64_t>({32, 64, 85, 128, 256}),
                channels / how.groups, taps, taps};
    } while (product(image) / image[1] * std::max(image[1], filter[0]) > kMostElements ||
             product(image) / image[1] * product(filter) > 4 * kMostMultiplyAdds);
    // The number of groups is part of a convolution's form.
    vary_ = [vary = vary_, groups = how.groups](const Shape& shape) {
      return mapped(shape, [&](Size size) { return size == groups ? size : vary({size})[0]; });
    };
    const bool has_channels_last = random_.one_in(2);
    const auto picture = [&](const Shape& shape, bool may_overflow) {
      const Expr x = has_channels_last
                         ? input(pick(shape, Ints{0, 2, 3, 1})).transposed({0, 3, 1, 2})
                         : input(shape);
      if (may_overflow && random_.one_in(3))
        made_.arguments.back().set(random_.between(0, x.elements() - 1),
                                   Scalar::of(dtype_, INFINITY));
      return x;
    };
    const int64_t side = how.windows[0].positions(image[2]);
    const Shape result{image[0], filter[0], side, side};
    const int64_t direction = random_.between(0, 2);
    const Expr x = picture(direction == 1 ? result : image, true);
    const Expr other = direction == 2 ? picture(result, false) : input(filter);
    if (direction == 1 && random_.one_in(2)) {
      made_.arguments.back().set(random_.between(0, other.elements() - 1),
                                 Scalar::of(dtype_, INFINITY));
    }
    const Expr y = [&] {
      if (direction == 0) return how.forward(x, other);
      return direction == 1 ? how.input_gradient(x, other, image) : how.filter_gradient(other, x);
    }();
    const Window& window = how.windows[0];
    if (window.size == 3 && window.stride == 1 && how.groups == 1) allow_rounding();  // Winograd.
    return {has_channels_last ? y.transposed({0, 2, 3, 1}) : y};
  }

  Exprs attention() {
    AttentionStep step{.width = random_.choice<int64_t>({32, 64, 64, 80, 128})};
    do {
      step.queries = random_.choice<int64_t>({1, 1, 2, 50, 128, 197, 256});
      step.keys = random_.one_in(2) && step.queries > 2 ? step.queries : random_.rows(4096)[1];
    } while (step.queries * step.keys > 66'000);
    const bool is_causal = step.queries == step.keys && random_.one_in(2);
    step.mask = [&](const Expr& scores) {
      const Expr scaled = scores * (1 / std::sqrt(static_cast<double>(step.width)));
      return is_causal ? causal(scaled) : scaled;
    };
    step.dtype = is_half(dtype_) ? dtype_ : DType::F32;  // Attention in float64 is not fused.
    step.has_dropout = random_.one_in(4);
    const Shape lengths = vary_({step.queries, step.keys});
    step.queries = lengths[0];
    step.keys = lengths[1];
    graph() = step.graph();
    if (step.queries <= 2 || random_.one_in(2)) graph().results.resize(1);
    made_.arguments = random_.arguments(graph());
    made_.options.attention = random_.one_in(4) ? Fusing::WhereFaster : Fusing::Always;
    dtype_ = step.dtype;
    allow_rounding();
    // The weights are rounded to 16 bits before they are normalised, or after.
    if (is_half(dtype_)) made_.tolerance *= 4;
    return {};
  }

  Exprs indexing() {
    const Shape rows = random_.rows(kMostElements);
    const Shape shape{std::min(random_.rows(150'000)[1], 4 * kMostElements / rows[1]), rows[1]};
    const Expr table = input(shape);
    const Addressing at =
        Addressing::by_slice(shape, indices({rows[0]}, shape[0]), 0, Negatives::Outside, nullptr);
    switch (random_.between(0, 3)) {
      case 0: return {at.take(table)};
      case 1: return {at.put(table, input(rows), Fn::Add)};
      case 2: return {table.taken(1, indices({shape[0], 5}, shape[1]))};
      default: {
        const Values starts{indices({}, shape[0]).value(), splat(graph(), {DType::S32, 0}, {})};
        const Expr row = input({1, shape[1]});
        return {row.with(dynamic_update_slice(graph(), table.value(), row.value(), starts))};
      }
    }
  }

  Exprs scans() {
    if (random_.one_in(3)) return sorted(input(random_.rows(33'000)), 1, random_.one_in(2));
    return {running_total(widened(random_.rows(kMostElements / 2)), Fn::Add, 1)};
  }

  /// Ops whose loops are kernels.
  Exprs loops() {
    allow_rounding();
    const int64_t kind = random_.between(0, 4);
    if (kind == 0) {
      const Shape shape = random_.rows(150'000);
      return sorted(input(shape), 1, true, Size(std::min<int64_t>(shape[1], 50)));
    }
    const auto batch = random_.choice<int64_t>({1, 2, 12});
    if (kind == 1) {
      const Expr x = input({batch, random_.choice<int64_t>({64, 400, 1024, 4096})});
      const Expr spectrum = real_fourier(x.to(DType::F32), 1);
      made_.tolerance = std::max(made_.tolerance, 1e-5);
      return {real_part(spectrum), imag_part(spectrum)};
    }
    const int64_t size = random_.between(2, batch > 2 ? 24 : 80);
    const Expr x = widened({batch, size, size});
    const Expr matrix = x + adjoint(x) + identity_like(x) * static_cast<double>(2 * size + 1);
    if (kind == 2) return {cholesky(matrix)};
    return kind == 3 ? pivoted_lu(matrix.reversed({1})) : householder_qr(matrix);
  }

  Exprs composed() {
    Composer composer(seed_, true, dtype_, vary_);
    made_.program = composer.program(8);
    made_.arguments = composer.arguments(graph());
    made_.options = {.allow_winograd = false};
    return {};
  }

  DType dtype_;
  uint64_t seed_;
  Random random_;
  Varying vary_;
  RealSizedCase made_;
};

}  // namespace

std::ostream& operator<<(std::ostream& out, Workload workload) {
  constexpr std::array names{"Maps",      "Reductions", "Rows",  "Products", "Convolutions",
                             "Attention", "Indexing",   "Scans", "Composed", "Loops"};
  return out << names.at(static_cast<size_t>(workload));
}

RealSizedCase real_sized_case(Workload workload, DType dtype, uint64_t seed, Varying vary) {
  return CaseMaker(dtype, seed, std::move(vary)).make(workload);
}

}  // namespace anygpu
