// Products, determinants and Fourier transforms.
#include <numbers>

#include "frontends/models/onnx/call.hpp"
#include "ops/complex.hpp"
#include "ops/fourier.hpp"
#include "ops/linear_algebra.hpp"
#include "ops/lu.hpp"

namespace anygpu::onnx {
namespace {

using C = const Call&;

/// A tensor with a label for each dimension.
struct Labelled {
  Expr x;
  Ints labels;

  /// With just these labels: those that it has twice become a diagonal, the others are summed over.
  Labelled keeping(const Ints& wanted) const {
    Ints once;
    for (const int64_t label : labels) add_once(once, label);
    const Shape shape =
        mapped(once, [&](int64_t label) { return x.size(position_of(labels, label)); });
    const Ints dims = positions_in(once, labels);
    require(pick(shape, dims) == x.shape(), "the dimensions of one label differ in size");
    const Expr diagonal =
        once == labels ? x
                       : x.with(view(x.graph(), x.value(), shape, {pick(axes_of(shape), dims)}));
    const Ints summed = filtered(sequence(std::ssize(once)),
                                 [&](int64_t dim) { return !contains(wanted, once[dim]); });
    if (summed.empty()) return {diagonal, once};
    return {x.with(sum(x.graph(), diagonal.to(computed_as(x.dtype())).value(), summed)),
            pick(once, other_dims(std::ssize(once), summed))};
  }

  /// Without the dimensions of size 1 that are broadcast against the other's.
  Labelled beside(const Labelled& other) const {
    const Ints kept = filtered(sequence(x.rank()), [&](int64_t dim) {
      return x.size(dim) != 1 || !contains(other.labels, labels[dim]) ||
             other.x.size(position_of(other.labels, labels[dim])) == 1;
    });
    return {x.reshaped(pick(x.shape(), kept)), pick(labels, kept)};
  }

  Expr in_order(const Ints& order) const { return x.transposed(positions_in(labels, order)); }
};

/// Has those of `wanted` that either has, in that order.
Labelled product_of(const Labelled& left, const Labelled& right, const Ints& wanted) {
  const Labelled thin_left = left.beside(right);
  const Labelled thin_right = right.beside(left);
  const Labelled a = thin_left.keeping(concat(wanted, thin_right.labels));
  const Labelled b = thin_right.keeping(concat(wanted, a.labels));
  Ints labels;
  for (const int64_t label : wanted) {
    if (contains(a.labels, label) || contains(b.labels, label)) add_once(labels, label);
  }
  require(computed_as(a.x.dtype()) == computed_as(b.x.dtype()), "it cannot multiply {} by {}",
          name(a.x.dtype()), name(b.x.dtype()));
  return {a.x.with(contract(a.x.graph(), a.x.value(), b.x.value(), {a.labels, b.labels, labels},
                            computed_as(a.x.dtype()))),
          labels};
}

/// The dimensions that an ellipsis stands for get labels below 0, from the right.
Ints labels_of(const std::string& term, int64_t rank) {
  const auto letters = [](const std::string& word) {
    require(std::ranges::all_of(word, [](unsigned char c) { return std::isalpha(c) != 0; }),
            "'{}' is no term of an equation", word);
    return mapped(word, [](char letter) { return int64_t{letter}; });
  };
  const size_t dots = term.find("...");
  if (dots == std::string::npos) return letters(term);
  const int64_t count = std::max<int64_t>(rank - std::ssize(term) + 3, 0);
  return concat(concat(letters(term.substr(0, dots)),
                       mapped(sequence(count), [&](int64_t i) { return i - count; })),
                letters(term.substr(dots + 3)));
}

Data einsum(C call) {
  std::string equation = call.attribute("equation").strings.at(0);
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string rest = equation.substr(0, arrow) + ",";
  std::vector<Labelled> terms;
  std::map<int64_t, int> uses;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const size_t comma = rest.find(',');
    terms.push_back({call.in(i), labels_of(rest.substr(0, comma), call.in(i).rank())});
    require(comma != std::string::npos && std::ssize(terms.back().labels) == call.in(i).rank(),
            "'{}' does not fit the inputs", equation);
    rest.erase(0, comma + 1);
    for (const int64_t label : terms.back().labels) ++uses[label];
  }
  require(rest.empty(), "'{}' does not fit the inputs", equation);
  Ints result;
  for (const auto& [label, count] : uses) {
    if (label < 0 || count == 1) result.push_back(label);
  }
  if (arrow != std::string::npos) {
    const std::string term = equation.substr(arrow + 2);
    result =
        labels_of(term, std::ssize(term) - 3 +
                            std::ranges::count_if(result, [](int64_t label) { return label < 0; }));
  }
  const auto needed_after = [&](size_t term) {
    Ints labels = result;
    for (const Labelled& later : sublist(terms, term + 1)) labels = concat(labels, later.labels);
    return labels;
  };
  Labelled total = terms.at(0).keeping(needed_after(0));
  for (size_t i = 1; i < terms.size(); ++i)
    total = product_of(total, terms[i].keeping(terms[i].labels), needed_after(i));
  return {call.narrow(total.in_order(result))};
}

Data gemm(C call) {
  if (call.opset() < 29) call.of_rank(0, 2);
  const auto turned = [&](const Expr& x, const char* name) {
    return call.integer(name, 0) != 0 && x.rank() > 1 ? move_axis(x, x.rank() - 1, x.rank() - 2)
                                                      : x;
  };
  const auto scaled = [&](const Expr& x, const char* name) {
    const double factor = call.real(name, 1);
    return is_float(x.dtype()) || factor == std::floor(factor)
               ? x * factor
               : (x.to(DType::F32) * factor).to(x.dtype());
  };
  const Expr sums =
      scaled(matmul(turned(call.in(0), "transA"), turned(call.of_rank(1, 2), "transB")), "alpha");
  if (!call.has(2) || call.real("beta", 1) == 0) return {call.narrow(sums)};
  return {call.narrow(sums +
                      with_rank(scaled(call.wide(2), "beta"), sums.rank()).spread(sums.shape()))};
}

Data grouped_matmul(C call) {
  const auto chosen = [&](const Expr& x) {
    return Addressing::by_slice(x.shape(), call.of_rank(2, 2), 0, Negatives::Outside,
                                call.index_check())
        .take(x);
  };
  const Expr sums = contracted(call.in(0), "mk", chosen(call.in(1)),
                               call.integer("transB", 0) != 0 ? "msnk" : "mskn", "msn");
  return {call.narrow(call.has(3) ? sums + chosen(call.wide(3)) : sums)};
}

Data determinant(C call) {
  const Shape shape = call.in().shape();
  require(shape.size() >= 2 && shape.back() == shape[shape.size() - 2], "it needs square matrices");
  const Exprs factors = pivoted_lu(as_matrices(call.in()));
  const Expr diagonal = diagonal_of(factors[0]);
  return {call.narrow(where(equal(factors[1], diagonal.positions(2)), diagonal, -diagonal)
                          .reduced(Fn::Mul, {2})
                          .reshaped(sublist(shape, 0, shape.size() - 2)))};
}

/// ONNX keeps the two parts in a last dimension, or only the real one.
Expr as_complex(const Expr& x) {
  if (x.dtype() == DType::F64)
    fail(Fault::Unsupported, "Fourier transforms of float64 are not supported");
  const int64_t last = from_front(-1, x.rank());
  const auto one = [&](int64_t i) {
    return squeezed(x.sliced(last, i, i + 1), last).to(DType::F32);
  };
  return x.size(last) == 1 ? one(0) : complex_of(one(0), one(1));
}

Expr as_real_pairs(const Expr& z) {
  const Expr real = unsqueezed(real_part(z), z.rank());
  return is_complex(z.dtype()) ? joined({real, unsqueezed(imag_part(z), z.rank())}, z.rank())
                               : real;
}

Expr forward_dft(const Expr& z, bool is_one_sided) {
  const Expr all = fourier(z.to(DType::C64), 1);
  return is_one_sided ? all.sliced(z.rank() - 1, 0, z.shape().back() / 2 + 1) : all;
}

Data dft(C call) {
  const int64_t dim =
      from_front(call.opset() < 20 ? call.integer("axis", 1) : call.known(2, -2), call.in().rank());
  const Expr given = as_complex(call.in());
  const int64_t last = given.rank() - 1;
  const bool to_real = call.flag("inverse") && call.flag("onesided");
  const int64_t length = call.known(1, to_real ? 2 * given.size(dim) - 2 : given.size(dim));
  require(length > 0, "its length must be positive");
  const Expr z = move_axis(given, dim, last)
                     .padded(last, 0, (to_real ? length / 2 + 1 : length) - given.size(dim));
  if (to_real)
    return {call.narrow(
        as_real_pairs(move_axis(inverse_real_fourier(z.to(DType::C64), 1, length), last, dim)))};
  return {call.narrow(
      as_real_pairs(move_axis(call.flag("inverse") ? inverse_fourier(z.to(DType::C64), 1)
                                                   : forward_dft(z, call.flag("onesided")),
                              last, dim)))};
}

Data stft(C call) {
  const Expr signal =
      as_complex(call.in().rank() == 2 ? unsqueezed(call.in(), 2) : call.of_rank(0, 3));
  const int64_t step = call.known(1, 0);
  const int64_t length = call.known(3, call.has(2) ? call.in(2).elements() : signal.size(1));
  require(step > 0 && length > 0 && length <= signal.size(1), "the frames do not fit the signal");
  const Shape shape{signal.size(0), (signal.size(1) - length) / step + 1, length};
  const Coordinates at = axes_of(shape);
  Expr frames =
      signal.with(view(call.graph(), signal.value(), shape, {{at[0], at[1] * step + at[2]}}));
  if (call.has(2)) frames = frames * along(call.in(2).to(DType::F32), 2, 3);
  const Expr spectrum = forward_dft(frames, call.flag("onesided", true));
  // Exporters write a phase as atan(imaginary / real), which is NaN for 0 / 0. ONNX Runtime's
  // rounding errors hide that. The least positive number does too, and gives atan2's phase for +0.
  const Expr imaginary = imag_part(spectrum);
  const Expr never_zero = where(equal(imaginary, 0), std::numeric_limits<float>::min(), imaginary);
  return {call.narrow(as_real_pairs(complex_of(real_part(spectrum), never_zero)))};
}

Data cosine_window(C call, double constant, double first, double second) {
  const int64_t size = call.known(0, 0);
  const DType dtype = call.dtype("output_datatype", DType::F32);
  const auto period = static_cast<double>(call.flag("periodic", true) ? size : size - 1);
  const Expr angle =
      call.number(0, DType::S32, {size}).positions(0).to(dtype == DType::F64 ? dtype : DType::F32) *
      (2 * std::numbers::pi / std::max(period, 1.0));
  return {(constant - first * apply(Fn::Cos, {angle}) + second * apply(Fn::Cos, {2 * angle}))
              .to(dtype)};
}

}  // namespace

Expr matmul(const Expr& a, const Expr& b) {
  constexpr int64_t row = 'm';
  constexpr int64_t column = 'n';
  constexpr int64_t inner = 'k';
  require(a.rank() > 0 && b.rank() > 0 &&
              a.shape().back() == b.size(std::max<int64_t>(b.rank() - 2, 0)),
          "it cannot multiply [{}] by [{}]", join(a.shape(), ","), join(b.shape(), ","));
  const Ints batch = labels_of("...", std::max(a.rank(), b.rank()) - 2);
  return product_of({a, labels_of(a.rank() == 1 ? "k" : "...mk", a.rank())},
                    {b, b.rank() == 1 ? Ints{inner} : labels_of("...kn", b.rank())},
                    concat(batch, {row, column}))
      .x;
}

Lowerings algebra_lowerings() {
  return {
      {"MatMul", [](C c) { return Data{c.narrow(matmul(c.in(0), c.in(1)))}; }},
      {"Gemm", gemm},
      {"Einsum", einsum},
      {"GroupedMatMul", grouped_matmul},
      {"Det", determinant},
      {"DFT", dft},
      {"STFT", stft},
      {"HannWindow", [](C c) { return cosine_window(c, 0.5, 0.5, 0); }},
      {"BlackmanWindow", [](C c) { return cosine_window(c, 0.42, 0.5, 0.08); }},
      {"HammingWindow",
       [](C c) {
         return c.opset() < 29 ? cosine_window(c, 25.0 / 46, 21.0 / 46, 0)
                               : cosine_window(c, c.real("alpha", 0.54), c.real("beta", 0.46), 0);
       }},
  };
}

}  // namespace anygpu::onnx
