// Numbers are those of fields in XLA's HloInstructionProto, and in the messages inside it.
#include "frontends/xla/hlo/translate.hpp"

#include <map>
#include "base/error.hpp"
#include "ops/control.hpp"
#include "ops/layers.hpp"
#include "ops/movement.hpp"
#include "ops/scanning.hpp"

namespace anygpu::hlo {
namespace {

using stablehlo::Attribute;
using stablehlo::Call;
using Attributes = std::vector<Attribute>;
using M = const Message&;

/// A number that is left out is zero.
Attribute one(M message, int field) { return Attribute(Ints{message.integer(field).value_or(0)}); }
Attribute list(M message, int field) { return Attribute(message.integers(field)); }
Attribute none() { return Attribute(Ints()); }

/// Those fields of each message in turn.
Attribute column(const std::vector<Message>& messages, const std::vector<int>& fields) {
  Ints numbers;
  for (M message : messages) {
    for (const int field : fields) numbers.push_back(message.integer(field).value_or(0));
  }
  return Attribute(numbers);
}

Attributes dimensions(M op) { return {list(op, 14)}; }

Attributes convolution(M op) {
  const Message dims = op.message(16);
  const std::vector<Message> window = op.message(15).messages(1);
  const auto groups = [&](int field) {
    return Attribute(Ints{std::max<int64_t>(op.integer(field).value_or(1), 1)});
  };
  return {groups(58),
          groups(50),
          one(dims, 7),
          one(dims, 8),
          list(dims, 11),
          one(dims, 3),
          one(dims, 4),
          list(dims, 6),
          column(window, {6}),
          one(dims, 9),
          one(dims, 10),
          list(dims, 12),
          column(window, {3, 4}),
          list(op.message(51), 1),
          column(window, {5}),
          column(window, {7}),
          column(window, {2}),
          Attribute(Ints{op.message(7).string(1).find("BackpropInput") != std::string::npos})};
}

Attributes comparison(M op) {
  const std::array directions{"EQ", "NE", "GE", "GT", "LE", "LT"};
  const bool is_total = op.string(72) == "TOTALORDER" || op.string(102).starts_with("TOTAL");
  return {Attribute(Ints{is_total ? 2 : 0}),
          Attribute(Ints{position_of(directions, op.string(63))})};
}

/// StableHLO's name where it is not the opcode with underscores, and the attributes in its order.
struct Spelling {
  std::string_view name;
  Attributes (*attributes)(M) = nullptr;
};

const std::map<std::string_view, Spelling>& spellings() {
  static const std::map<std::string_view, Spelling> table{
      {"broadcast", {"broadcast_in_dim", dimensions}},
      {"cholesky", {"", [](M op) { return Attributes{one(op.message(62), 1)}; }}},
      {"compare", {"", comparison}},
      {"concatenate", {"", dimensions}},
      {"convolution", {"", convolution}},
      {"custom-call",
       {"", [](M op) { return Attributes{none(), none(), Attribute(op.string(28))}; }}},
      {"dot",
       {"dot_general",
        [](M op) {
          const Message dims = op.message(30);
          return Attributes{none(),        none(), list(dims, 3), none(),
                            list(dims, 1), none(), none(),        list(op.message(51), 1),
                            list(dims, 4), none(), list(dims, 2)};
        }}},
      {"erf", {"chlo.erf"}},
      {"fft", {"", [](M op) { return Attributes{list(op, 32), one(op, 31)}; }}},
      {"gather",
       {"",
        [](M op) {
          const Message dims = op.message(33);
          return Attributes{list(dims, 2), one(dims, 4), none(),        list(dims, 1),
                            list(dims, 5), none(),       list(dims, 3), list(dims, 6)};
        }}},
      {"iota", {"", dimensions}},
      {"opt-barrier", {"optimization_barrier"}},
      {"pad",
       {"",
        [](M op) {
          const std::vector<Message> dims = op.message(21).messages(1);
          return Attributes{column(dims, {2}), column(dims, {1}), column(dims, {3})};
        }}},
      {"reduce", {"", dimensions}},
      {"reduce-precision", {"", [](M op) { return Attributes{one(op, 18), one(op, 19)}; }}},
      {"reduce-window",
       {"",
        [](M op) {
          const std::vector<Message> window = op.message(15).messages(1);
          return Attributes{column(window, {6}), column(window, {3, 4}), column(window, {5}),
                            column(window, {1}), column(window, {2})};
        }}},
      {"reverse", {"", dimensions}},
      {"rng-bit-generator", {"", [](M op) { return Attributes{one(op, 70)}; }}},
      {"scatter",
       {"",
        [](M op) {
          const Message dims = op.message(48);
          return Attributes{one(dims, 4),  none(),        list(dims, 5), list(dims, 2),
                            list(dims, 3), list(dims, 6), one(op, 69),   list(dims, 1)};
        }}},
      {"select-and-scatter",
       {"",
        [](M op) {
          const std::vector<Message> window = op.message(15).messages(1);
          return Attributes{column(window, {3, 4}), column(window, {1}), column(window, {2})};
        }}},
      {"slice",
       {"",
        [](M op) {
          return Attributes{column(op.messages(17), {2}), column(op.messages(17), {1}),
                            column(op.messages(17), {3})};
        }}},
      {"sort", {"", dimensions}},
      {"transpose", {"", dimensions}},
      {"triangular-solve",
       {"",
        [](M op) {
          const Message options = op.message(59);
          return Attributes{one(options, 1), one(options, 2), one(options, 4), one(options, 3)};
        }}},
  };
  return table;
}

Values top_k(const Call& call, bool is_largest) {
  const Expr x(call.graph, call.operand(0));
  require(x.rank() > 0 && call.result().rank() == x.rank(), "it needs a vector");
  const Exprs all = sorted(x.to(computed_as(x.dtype())), x.rank() - 1, is_largest);
  return each(sequence(2), [&](int64_t i) {
    return all[i]
        .sliced(x.rank() - 1, 0, call.result().shape.back())
        .to(stablehlo::entry(call.results, i).dtype)
        .value();
  });
}

/// 24: epsilon, 25: the dimension of the features. Operands: x and scale, and then for training the
/// offset; for inference the offset, mean and variance; for the gradient those two and its own.
Values batch_norm(M op, const Call& call) {
  const Expr given(call.graph, call.operand(0));
  const Expr x = given.to(computed_as(given.dtype()));
  const int64_t feature = op.integer(25).value_or(0);
  const Ints others = other_dims(x.rank(), {feature});
  Shape line(x.rank(), 1);
  line.at(feature) = x.size(feature);
  const auto vector = [&](size_t number) {
    return x.with(call.operand(number)).to(x.dtype()).reshaped(line);
  };
  std::string bits = op.fixed(24);
  bits.resize(4);
  const bool trains = call.name.ends_with("training");
  const bool is_gradient = call.name.ends_with("grad");
  const Expr mean = trains ? mean_of(x, others) : vector(is_gradient ? 2 : 3);
  const Expr variance =
      trains ? mean_of((x - mean) * (x - mean), others) : vector(is_gradient ? 3 : 4);
  const Expr inverse = 1 / root(variance + Tensor{{DType::F32, {}}, bits}.at(0).real());
  const Exprs results = [&]() -> Exprs {
    if (!is_gradient) return {(x - mean) * (inverse * vector(1)) + vector(2), mean, variance};
    const Expr back = x.with(call.operand(4)).to(x.dtype());
    const Expr unit = (x - mean) * inverse;
    return {(back - mean_of(back, others) - unit * mean_of(back * unit, others)) *
                (inverse * vector(1)),
            (back * unit).reduced(Fn::Add, others), back.reduced(Fn::Add, others)};
  }();
  return each(sequence(std::ssize(call.results)), [&](int64_t i) {
    return stablehlo::entry(results, i)
        .reshaped(call.results[i].shape)
        .to(call.results[i].dtype)
        .value();
  });
}

}  // namespace

Values translate(M instruction, Call call) {
  const std::string_view opcode = call.name;
  if (opcode.starts_with("batch-norm")) return batch_norm(instruction, call);
  if (opcode == "topk") return top_k(call, instruction.integer(85).value_or(0) != 0);
  if (opcode == "custom-call" && instruction.string(28) == "TopK") return top_k(call, true);
  if (opcode == "custom-call" && instruction.string(28).starts_with("anygpu."))
    fail(Fault::Unsupported, "this custom call is JAX's alone");
  if (opcode == "map") {
    const std::optional<Values> results = apply_region(call.graph, call.region(0), call.operands);
    if (results) return *results;
  }
  for (const Fn fn : {Fn::Acos, Fn::Acosh, Fn::Asin, Fn::Asinh, Fn::Atanh, Fn::Cosh, Fn::Sinh}) {
    if (opcode == name(fn)) return {apply(call.graph, fn, call.operands)};
  }
  const Spelling spelling = spellings().contains(opcode) ? spellings().at(opcode) : Spelling();
  std::string name(spelling.name.empty() ? opcode : spelling.name);
  std::ranges::replace(name, '-', '_');
  call.name = name;
  if (spelling.attributes != nullptr) call.attributes = spelling.attributes(instruction);
  const std::optional<Values> results = stablehlo::translate(call);
  if (!results) fail(Fault::Unsupported, "this operation is not supported yet");
  return *results;
}

}  // namespace anygpu::hlo
