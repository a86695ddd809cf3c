#include "runtime/known_answers.hpp"

#include "ops/complex.hpp"
#include "ops/fourier.hpp"
#include "ops/layers.hpp"
#include "ops/movement.hpp"

namespace anygpu {
namespace {

constexpr const char* kVectors = "vectors";
constexpr const char* kLocalMemory = "local memory";
constexpr const char* kDivision = "the driver's division";
constexpr const char* kFloat64 = "the driver's float64";
constexpr const char* kMatrixUnits = "matrix units";
constexpr const char* kPackedHalves = "packed halves";
constexpr const char* kDotProducts = "integer dot products";

/// Gives the program a new parameter.
using Input = std::function<Expr(DType, const Shape&)>;

Check make_check(std::string name, std::vector<std::string> suspects, double tolerance,
                 const std::function<Exprs(const Input&)>& results) {
  Check check{{.name = std::move(name), .is_quiet = true}, std::move(suspects), tolerance};
  Graph& graph = check.program.graph;
  graph.results = values_of(results([&](DType dtype, const Shape& shape) {
    return Expr(graph, graph.add_parameter({dtype, shape}));
  }));
  return check;
}

/// Times the row's length, so that the results are near 1.
Expr softmax(const Expr& x) {
  const Expr raised = apply(Fn::Exp, {x - x.reduced(Fn::Max, {1})});
  return raised / raised.reduced(Fn::Add, {1}) * static_cast<double>(x.size(1));
}

Precision precision_for(Operands operands) {
  if (operands == Operands::TensorFloat32) return Precision::TensorFloat32;
  return operands == Operands::LooseFloat16 ? Precision::Float16 : Precision::Full;
}

std::string suspect_in(const Tile& tile) {
  if (tile.on_units()) return kMatrixUnits;
  if (tile.inner == Inner::Dots) return kDotProducts;
  return tile.inner == Inner::Pairs ? kPackedHalves : tile.variant();
}

/// One overload a kind of variant.
struct CheckMaker {
  std::string name;
  const DeviceProfile& device;

  Check operator()(const Variant::Arithmetic& variant) const {
    if (variant.dtype == DType::F64) return float64();
    const bool is_halves = is_half(variant.dtype);
    const DType integer = variant.dtype == DType::S8 ? DType::U16 : DType::U64;
    const DType other = is_halves ? DType::BF16 : integer;
    std::vector<std::string> suspects{kVectors};
    if (is_halves) suspects.insert(suspects.begin(), kHalfConversions);
    Check check = make_check(name, suspects, 0, [&](const Input& input) {
      Exprs results;
      for (const DType dtype : {variant.dtype, other}) {
        // Rows of this length are read in vectors. Neither the products nor the sums fit.
        const Expr x = input(dtype, {3, 256});
        const Expr y = input(DType::F32, {3, 256}).to(dtype);
        const Expr large = (x * 43 + y) * (is_halves ? 37 : 101);
        results = concat(results, {large, large.to(DType::F32), large.reduced(Fn::Max, {1})});
      }
      if (is_halves) {
        // A driver's conversions may flush subnormal numbers, on either way.
        const Expr tiny = input(DType::F16, {3, 256});
        results = concat(results, {tiny.to(DType::F32), tiny * 3});
      }
      return results;
    });
    if (is_halves) check.last_inputs_scale = 0x1p-20;
    return check;
  }

  Check float64() const {
    return make_check(
        name, {device.has_float64 ? kFloat64 : kVectors}, 1e-12, [](const Input& input) {
          const Expr x = input(DType::F64, {3, 256});
          const Expr whole = apply(Fn::Floor, {x * 1000}) + 1001;
          const Expr quotient = apply(Fn::Floor, {whole * 49 / whole});
          return Exprs{apply(Fn::Exp, {x}) * x, quotient.to(DType::S32), x.reduced(Fn::Add, {1})};
        });
  }

  Check operator()(const Variant::Product& variant) const {
    const Tile tile = variant.tile;
    Check check = make_check(name, {suspect_in(tile)}, 0, [&](const Input& input) {
      const Expr a = input(stored_type(variant.operands), {70, 40});
      const Expr b = input(stored_type(variant.operands), {40, 68});
      const Contraction labels{{0, 1}, {1, 2}, {0, 2}, precision_for(variant.operands)};
      const DType sums = tile.inner == Inner::Dots ? DType::S32 : DType::F32;
      return Exprs{a.with(contract(a.graph(), a.value(), b.value(), labels, sums))};
    });
    check.strategy.choose_tile = [tile](const ProductSize& size, Splitting /*how*/) {
      return TileChoice{tile, size.k};
    };
    return check;
  }

  Check operator()(const Variant::LocalLoop& /*variant*/) const {
    return make_check(name, {kLocalLoops}, 0, [](const Input& input) {
      // One state is read across items, one changes in place, and both meet in a reduction.
      const Exprs state{input(DType::F32, {3, 300}), input(DType::F32, {3, 300})};
      return repeat(5, state, [](const Expr& trip, const Exprs& now) {
        const Expr turned = now[0].taken(1, (now[0].positions(1) * 7 + trip) % 300);
        return Exprs{turned - now[1], now[1] + (now[0] + now[1]).reduced(Fn::Max, {1})};
      });
    });
  }

  Check operator()(const Variant::Lines& variant) const {
    return make_check(name, {kSharedLines, kVectors}, 1e-4, [&](const Input& input) {
      const auto whole = [&](const Shape& shape) {
        return (input(DType::F32, shape) * 1000).to(DType::S32);
      };
      const Overloaded results{
          [&](const Scan& /*op*/) {
            return Exprs{running_total(whole({2, 2100}), Fn::Add, 1),
                         running_total(input(DType::F32, {300, 5}), Fn::Add, 0)};
          },
          [&](const DigitOrder& op) {
            const Expr digits = whole({2, DigitOrder::kLength, 1}).bits_as(DType::U32);
            return Exprs{digits.with(
                digits.graph().add(op, {digits.value()}, {DType::S32, digits.shape()}))};
          },
          [&](const Fourier& /*op*/) {
            const Expr spectrum = fourier(input(DType::F32, {24, 80}), 2);
            return Exprs{real_part(spectrum), imag_part(spectrum)};
          }};
      return std::visit(results, variant.op);
    });
  }

  Check operator()(const Variant::Winograd& /*variant*/) const {
    return make_check(name, {kWinograd}, 1e-4, [](const Input& input) {
      const Expr x = input(DType::F32, {3, 3, 100});
      const Type result{DType::F32, {2, 2, 100}};
      const Transform transform{{{1, 1, 0}, {0.5, -1, 2}}, {axes_of(result.shape)}};
      return Exprs{x.with(x.graph().add(transform, {x.value()}, result))};
    });
  }

  Check operator()(const Variant::Attention& variant) const {
    const AttentionSize& size = variant.size;
    const DType dtype = stored_type(size.operands);
    // Narrow operands round each weight.
    const double tolerance = size.operands == Operands::Float32 ? 1e-4 : 5e-2;
    std::vector<std::string> suspects{kFusedAttention};
    if (const auto tile = attention_tile(size, device); tile && tile->on_units())
      suspects.insert(suspects.begin(), kMatrixUnits);
    return make_check(name, suspects, tolerance, [&](const Input& input) {
      constexpr int64_t length = 72;
      const auto sides = [&](const Ints& widths) {
        return mapped(widths,
                      [&](int64_t n) { return input(dtype, {1, length, n}).to(DType::F32); });
      };
      Exprs operands = sides(size.depths);
      operands = concat(operands, sides(size.depths));
      operands = concat(operands, sides(size.widths));
      Graph& graph = operands[0].graph();

      Graph region;
      const Exprs scores = mapped(size.depths, [&](int64_t depth) {
        return Expr(region, region.add_parameter({DType::F32, {}})) *
               (1.0 / static_cast<double>(depth));
      });
      const Expr weight = variant.is_softmax ? scores[0].filled(1) : scores[0] + scores.back();
      region.results = Values(size.widths.size(), weight.to(dtype).value());
      auto types = mapped(size.widths, [](int64_t n) { return Type{DType::F32, {1, length, n}}; });
      if (variant.is_softmax) {
        region.results.push_back((scores[0] * 4).value());
        types.resize(3, {DType::F32, {1, length}});
      }
      const FlashAttention sweep{.products = static_cast<int>(size.depths.size()),
                                 .sums = static_cast<int>(size.widths.size()),
                                 .is_softmax = variant.is_softmax,
                                 .precision = precision_for(size.operands)};
      const Values span = mapped(Ints{0, 2}, [&](int64_t block) {
        return splat(graph, Scalar::of_integer(DType::S32, block), {1, 2});
      });
      return exprs_of(graph, graph.add(sweep, concat(span, values_of(operands)), types, {region}));
    });
  }
};

}  // namespace

std::vector<Check> basic_checks() {
  return {make_check("map", {kVectors}, 1e-4,
                     [](const Input& input) {
                       const Expr x = input(DType::F32, {64, 100});
                       return Exprs{apply(Fn::Tanh, {x}).transposed({1, 0}), apply(Fn::Exp, {x})};
                     }),
          make_check("division", {kDivision}, 0,
                     [](const Input& input) {
                       const Expr x = input(DType::F32, {500});
                       const Expr n = (x.positions(0) + 4).to(DType::F32) + x;
                       return Exprs{n * x / n, root(n * n)};
                     }),
          make_check("reduce", {kSubgroups, kVectors, kLocalMemory}, 1e-4,
                     [](const Input& input) {
                       const Expr x = input(DType::F32, {24, 1000});
                       return Exprs{x.reduced(Fn::Add, {0}), x.reduced(Fn::Add, {1})};
                     }),
          // A compiler knows more of the addresses where there is one row.
          make_check("rows", {kSubgroups, kVectors, kLocalMemory}, 1e-4, [](const Input& input) {
            return mapped(std::vector<Shape>{{24, 200}, {1, 768}, {1, 4096}},
                          [&](const Shape& shape) { return softmax(input(DType::F32, shape)); });
          })};
}

Check check_for(const Variant& variant, const DeviceProfile& device) {
  return std::visit(CheckMaker{variant.name(), device}, variant.form);
}

std::vector<Variant> usual_variants(const DeviceProfile& device) {
  auto variants = mapped(std::array{DType::S8, DType::S64, DType::F16, DType::F64},
                         [](DType dtype) { return Variant{Variant::Arithmetic{dtype}}; });
  if (!device.avoids(kLocalLoops)) variants.push_back({Variant::LocalLoop{}});
  variants = concat(
      variants,
      {{Variant::Lines{Scan{}}}, {Variant::Lines{DigitOrder{}}}, {Variant::Lines{Fourier{}}}});
  if (!device.avoids(kWinograd)) variants.push_back({Variant::Winograd{}});
  for (const Operands operands :
       {Operands::Float32, Operands::Float16, Operands::BFloat16, Operands::TensorFloat32,
        Operands::LooseFloat16, Operands::Int8}) {
    const Inner inner = inner_for(operands, device);
    const bool is_loose = operands == Operands::LooseFloat16;
    if (operands != Operands::Float32 &&
        (inner == Inner::Plain || is_loose != (inner == Inner::Pairs)))
      continue;
    for (const TileChoice& large :
         ranked_choices({1, 4096, 4096, 4096, operands}, Splitting::Done, device))
      add_once(variants, {Variant::Product{large.tile, operands}});
    const AttentionSize size{.depths = {16}, .widths = {16}, .operands = operands};
    if (!is_loose && inner != Inner::Dots && attention_tile(size, device))
      variants.push_back({Variant::Attention{size, true}});
  }
  return variants;
}

std::optional<DeviceProfile> without(DeviceProfile profile, const std::string& suspect) {
  if (profile.avoids(suspect) || (suspect == kSubgroups && profile.subgroup_size == 1))
    return std::nullopt;
  profile.avoided.push_back(suspect);
  if (suspect == kVectors) profile.vector_width = 1;
  if (suspect == kLocalMemory) profile.local_bytes = 0;
  if (suspect == kDivision) profile.divides_exactly = false;
  if (suspect == kFloat64) profile.has_float64 = false;
  if (suspect == kMatrixUnits) profile.matrix_unit.reset();
  if (suspect == kSubgroups) profile.subgroup_size = 1;
  if (suspect == kPackedHalves) profile.has_packed_halves = false;
  if (suspect == kDotProducts) profile.has_dot_products = false;
  return candidate_tiles(profile).empty() ? std::nullopt : std::optional(profile);
}

}  // namespace anygpu
