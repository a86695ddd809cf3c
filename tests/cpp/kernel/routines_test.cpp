// The routines of float32, in units in the last place, against the host's float64.

#include "kernel/routines/routines.hpp"

#include <cfloat>
#include <cmath>
#include <numbers>

#include "base/system.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

/// Each is within what OpenCL demands.
std::map<Fn, double> bounds() {
  using enum Fn;
  return {{RoundAway, 0}, {Rem, 0},   {Cbrt, 1},  {Exp, 1.5}, {Expm1, 2}, {Exp2, 1.5}, {Log, 1.5},
          {Log1p, 2},     {Log2, 2},  {Log10, 1}, {Sin, 2.5}, {Cos, 2.5}, {Tan, 4.5},  {Asin, 3},
          {Acos, 2},      {Atan2, 3}, {Sinh, 2},  {Cosh, 2},  {Tanh, 2},  {Asinh, 3},  {Acosh, 3},
          {Atanh, 3},     {Erf, 2},   {Erfc, 6},  {Pow, 4}};
}

float from_bits(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }
float flushed(float x) { return std::abs(x) < FLT_MIN ? std::copysign(0.0F, x) : x; }
Scalar scalar(float x) { return {DType::F32, std::bit_cast<uint32_t>(x)}; }

using Pairs = std::vector<std::array<float, 2>>;

/// Bit patterns at even steps over all of float32, each with a partner; then the awkward values in
/// pairs, and the neighbours of multiples of pi/2. Nothing is subnormal.
Pairs arguments_for(Fn fn, uint64_t count, Random& random) {
  Pairs pairs;
  const uint64_t step = (uint64_t{1} << 32) / count - 1;
  for (uint64_t bits = random.between(0, static_cast<int64_t>(step)); bits >> 32 == 0;
       bits += step) {
    const float x = flushed(from_bits(bits));
    const double unit = static_cast<double>(random.between(-1000000, 1000000)) / 1e6;
    // Most random partners would give only zero, infinity or a right angle.
    const double close = fn == Fn::Pow ? 90 * unit / std::log(std::abs(x)) : 4 * unit * x;
    const float any = from_bits(random.between(0, UINT32_MAX));
    const float y = random.one_in(4) ? any : static_cast<float>(close);
    pairs.push_back({x, flushed(fn == Fn::Pow && x < 0 ? std::round(y) : y)});
  }
  for (const float x : {0.0F, 0.5F, 1.0F, 2.0F, 3.0F, FLT_MIN, FLT_MAX, INFINITY, NAN}) {
    for (const float y : {0.0F, 0.5F, 1.0F, 2.0F, 3.0F, FLT_MIN, FLT_MAX, INFINITY, NAN})
      pairs.insert(pairs.end(), {{x, y}, {-x, y}, {x, -y}, {-x, -y}});
  }
  for (int n = 1; n < 5000 && fn >= Fn::Sin && fn <= Fn::Tan; ++n)
    pairs.push_back({static_cast<float>(n * std::numbers::pi / 2), 0});
  return pairs;
}

/// A subnormal result may be zero. Zero must have the right sign.
double error_of(float actual, Fn fn, const std::array<float, 2>& in) {
  const std::array wide{Scalar::of(DType::F64, in[0]), Scalar::of(DType::F64, in[1])};
  const double exact = evaluate(fn, DType::F64, std::span(wide).first(arity(fn))).real();
  if (std::isnan(exact) || std::isnan(actual))
    return std::isnan(exact) == std::isnan(actual) ? 0 : INFINITY;
  if (std::signbit(exact) != std::signbit(actual)) return INFINITY;
  if (actual == 0 && std::abs(exact) < FLT_MIN * 1.000001) return 0;
  const auto capped = [](double x) { return std::min(std::abs(x), 0x1p128); };
  return std::abs(capped(actual) - capped(exact)) /
         std::ldexp(1.0, std::clamp(std::ilogb(exact), -126, 127) - 23);
}

using Computing = std::function<std::vector<float>(Fn, const Pairs&)>;

/// ANYGPU_TEST_ROUNDS multiplies the count.
void expect_within_bounds(uint64_t count, const Computing& compute) {
  Random random(0);
  const int rounds = std::stoi(environment("ANYGPU_TEST_ROUNDS").value_or("1"));
  for (const auto [fn, bound] : bounds()) {
    std::pair<double, std::array<float, 2>> worst;
    for (int round = 0; round < rounds; ++round) {
      const Pairs pairs = arguments_for(fn, count, random);
      const std::vector<float> results = compute(fn, pairs);
      for (size_t i = 0; i < pairs.size(); ++i) {
        if (const double error = error_of(results[i], fn, pairs[i]); error > worst.first)
          worst = {error, pairs[i]};
      }
    }
    std::cout << text("{} {:.2f}, ", name(fn), worst.first);
    EXPECT_LE(worst.first, bound) << text("{}({}, {})", name(fn), worst.second[0], worst.second[1]);
  }
  std::cout << '\n';
}

/// Runs a routine as a driver might: with quotients and roots up to 2.5 steps off, with subnormal
/// numbers flushed, and with multiply-adds fused or not.
class LooseDriver {
 public:
  float run(const Routine& routine, const std::vector<float>& arguments) {
    const std::vector<Instruction>& code = routine.code.instructions;
    values_.resize(code.size());
    is_fused_ = random_.one_in(2);
    std::vector<Reg> blocks;
    for (Reg at = 0; at < std::ssize(code); ++at) {
      const Instruction& one = code[at];
      const Regs& in = one.operands;
      if (one.code == Code::Assign) {
        values_[in[0]] = values_[in[1]];
      } else if (one.code == Code::If || one.code == Code::For) {
        values_[at] = values_[in[0]];
        blocks.push_back(at);
        if (one.code == Code::If ? values_[at].bits != 0 : goes_on(one, at)) continue;
        while (code[at].code != Code::End) ++at;
        blocks.pop_back();
      } else if (one.code == Code::End) {
        const Reg start = blocks.back();
        ++values_[start].bits;
        if (code[start].code == Code::For && goes_on(code[start], start)) {
          at = start;
        } else {
          blocks.pop_back();
        }
      } else {
        values_[at] = one.code == Code::Argument ? scalar(arguments[one.number]) : value_of(one);
      }
    }
    return from_bits(values_[routine.result].bits);
  }

 private:
  bool goes_on(const Instruction& loop, Reg counter) const {
    return values_[counter].integer() < values_[loop.operands[1]].integer();
  }

  Scalar value_of(const Instruction& one) {
    if (one.code == Code::Literal) return one.literal;
    std::array<Scalar, 3> in;
    for (size_t i = 0; i < one.operands.size(); ++i) in.at(i) = values_[one.operands[i]];
    const DType dtype = one.type.dtype;
    if (one.code == Code::MultiplyAdd) {
      const double product = in[0].real() * in[1].real();
      const double kept = is_fused_ ? product : flushed(static_cast<float>(product));
      return scalar(flushed(static_cast<float>(kept + in[2].real())));
    }
    if (one.code != Code::Apply) return in[0];
    const bool shifts = one.fn == Fn::ShiftLeft || one.fn == Fn::ShiftRight;
    if (shifts) in[1].bits &= bits_of(dtype) - 1;
    const Fn fn = one.fn == Fn::ShiftRight && is_signed(dtype) ? Fn::ShiftRightSigned : one.fn;
    Scalar result = evaluate(fn, dtype, std::span(in).first(one.operands.size()));
    if (dtype != DType::F32 || fn == Fn::Bitcast || fn == Fn::Select) return result;
    if ((fn == Fn::Div || fn == Fn::Sqrt) && std::isnormal(from_bits(result.bits)))
      result.bits =
          std::min<uint64_t>(result.bits + random_.between(-2, 2), result.bits | 0x7FFFFF);
    return scalar(flushed(from_bits(result.bits)));
  }

  Random random_{0};
  bool is_fused_ = false;
  std::vector<Scalar> values_;
};

TEST(Float32Routines, KeepTheirBoundsUnderALooseDriver) {
  LooseDriver driver;
  expect_within_bounds(8000, [&](Fn fn, const Pairs& pairs) {
    const Routine& routine = *float32_routine(fn);
    return mapped(pairs, [&](const auto& in) { return driver.run(routine, {in[0], in[1]}); });
  });
}

TEST(Float32Routines, KeepTheirBoundsOnTheDevice) {
  if (is_tested_under("OpenCL")) GTEST_SKIP() << "OpenCL has functions of its own";
  Device& device = device_as(Target::Rx580);
  expect_within_bounds(1 << 18, [&](Fn fn, const Pairs& pairs) {
    Graph g;
    const Value both = f32(g, {std::ssize(pairs), 2});
    const Values in =
        mapped(sequence(arity(fn)), [&](int64_t i) { return slice_dim(g, both, 1, i, i + 1); });
    g.results = {apply(g, fn, in)};
    const Tensor given{g.type(both),
                       {reinterpret_cast<const char*>(pairs.data()), pairs.size() * 8}};
    const Tensor results = run_on(device, Executable(device, {"test", g}), {given})[0];
    return mapped(sequence(std::ssize(pairs)),
                  [&](int64_t i) { return from_bits(results.at(i).bits); });
  });
}

TEST(Float32Routines, AConversionOfFloat64IsNotTheEmulatedOne) {
  const Instruction emulated{Code::OnFloat64, {DType::U64}, {}, 0, Fn::Convert};
  EXPECT_NE(&float64_routine(emulated, DType::U64), &saturating_conversion(DType::F64, DType::U64));
}

TEST(Float32Routines, GiveExactResultsExactly) {
  LooseDriver driver;
  const auto run = [&](Fn fn, double x, double y = 0) {
    return driver.run(*float32_routine(fn), {static_cast<float>(x), static_cast<float>(y)});
  };
  for (int base = 2; base <= 1000; ++base) {
    for (int power = 1; std::pow(base, power) < 0x1p24; ++power)
      EXPECT_EQ(run(Fn::Pow, base, power), std::pow(base, power)) << base << '^' << power;
    EXPECT_EQ(run(Fn::Pow, base * base, 0.5), base);
    if (base < 256) EXPECT_EQ(run(Fn::Cbrt, base * base * base), base);
  }
  for (int power = 0; power <= 10; ++power) EXPECT_EQ(run(Fn::Log10, std::pow(10, power)), power);
  for (int power = -126; power <= 127; ++power) {
    EXPECT_EQ(run(Fn::Exp2, power), std::ldexp(1, power));
    EXPECT_EQ(run(Fn::Log2, std::ldexp(1, power)), power);
  }
  for (const Fn fn : {Fn::Exp, Fn::Cos, Fn::Cosh, Fn::Erfc}) EXPECT_EQ(run(fn, 0), 1);
  EXPECT_EQ(run(Fn::Erf, 4), 1);
  EXPECT_NEAR(run(Fn::Log, 0x1p-149), -149 * std::numbers::ln2, 1e-5);
}

TEST(Float32Routines, RoundToFloat16AtAndAroundEveryTie) {
  LooseDriver driver;
  for (uint64_t bits = 0; bits < 0x7C00; ++bits) {
    const double next = bits == 0x7BFF ? 65536 : Scalar{DType::F16, bits + 1}.real();
    const auto tie = static_cast<float>((Scalar{DType::F16, bits}.real() + next) / 2);
    for (const float x : {-tie, std::nextafter(tie, 0.0F), std::nextafter(tie, INFINITY)})
      ASSERT_EQ(driver.run(float16_rounding(), {x}), Scalar::of(DType::F16, x).real()) << x;
  }
}

}  // namespace
}  // namespace anygpu
