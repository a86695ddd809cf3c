// RNN, GRU and LSTM. The inputs' products are taken for all steps at once, before the loop.
#include "frontends/models/onnx/call.hpp"
#include "ops/indexing.hpp"

namespace anygpu::onnx {
namespace {

using C = const Call&;
using Activation = std::function<Expr(const Expr&)>;

/// Those of all directions. Each takes the next alpha and beta, if it has such.
std::vector<Activation> activations_of(C call, const std::vector<std::string>& defaults) {
  using E = const Expr&;
  struct Kind {
    Expr (*formula)(E, double, double);
    std::vector<double> settings;
  };
  static const std::map<std::string, Kind> kinds{
      {"relu", {[](E x, double, double) { return larger(x, 0); }}},
      {"tanh", {[](E x, double, double) { return apply(Fn::Tanh, {x}); }}},
      {"sigmoid", {[](E x, double, double) { return sigmoid(x); }}},
      {"softsign", {[](E x, double, double) { return x / (1 + magnitude(x)); }}},
      {"softplus", {[](E x, double, double) { return softplus(x); }}},
      {"leakyrelu", {[](E x, double a, double) { return where(x < 0, x * a, x); }, {0.01}}},
      {"thresholdedrelu", {[](E x, double a, double) { return where(x > a, x, 0); }, {1}}},
      {"elu",
       {[](E x, double a, double) { return where(x < 0, apply(Fn::Expm1, {x}) * a, x); }, {1}}},
      {"affine", {[](E x, double a, double b) { return x * a + b; }, {1, 0}}},
      {"scaledtanh",
       {[](E x, double a, double b) { return apply(Fn::Tanh, {x * b}) * a; }, {1, 1}}},
      {"hardsigmoid",
       {[](E x, double a, double b) { return smaller(larger(x * a + b, 0), 1); }, {0.2, 0.5}}}};
  const std::array names{"activation_alpha", "activation_beta"};
  std::array<size_t, 2> taken{};
  return mapped(call.has_attribute("activations") ? call.attribute("activations").strings
                                                  : concat(defaults, defaults),
                [&](const std::string& word) {
                  require(kinds.contains(lower_case(word)), "there is no activation '{}'", word);
                  Kind kind = kinds.at(lower_case(word));
                  for (size_t i = 0; i < kind.settings.size(); ++i) {
                    const auto given = call.has_attribute(names.at(i))
                                           ? call.attribute(names.at(i)).reals
                                           : std::vector<double>();
                    if (taken.at(i) < given.size()) kind.settings[i] = given[taken.at(i)++];
                  }
                  kind.settings.resize(2);
                  return Activation(
                      [kind](E x) { return kind.formula(x, kind.settings[0], kind.settings[1]); });
                });
}

/// One step of one direction. Gates lie side by side in the last dimension.
struct Cell {
  Expr gate(const Expr& all, int64_t number, int64_t count = 1) const {
    const int64_t width = state[0].size(1);
    return all.sliced(all.rank() - 1, number * width, (number + count) * width);
  }
  Expr activate(size_t number, const Expr& x) const {
    const double limit = call.real("clip", INFINITY);
    return activations.at(number)(call.has_attribute("clip") ? smaller(larger(x, -limit), limit)
                                                             : x);
  }
  Expr recur(const Expr& x, int64_t first, int64_t count) const {
    return matmul(x, gate(weights, first, count)) + gate(bias, first, count);
  }

  Exprs plain() const { return {activate(0, input + recur(state[0], 0, 1))}; }

  Exprs gated() const {
    const bool resets_late = call.flag("linear_before_reset");
    const Expr own = recur(state[0], 0, resets_late ? 3 : 2);
    const Expr keep = activate(0, gate(input, 0) + gate(own, 0));
    const Expr reset = activate(0, gate(input, 1) + gate(own, 1));
    const Expr fresh = activate(
        1, gate(input, 2) + (resets_late ? reset * gate(own, 2) : recur(reset * state[0], 2, 1)));
    return {(1 - keep) * fresh + keep * state[0]};
  }

  Exprs long_term() const {
    const Expr all = input + recur(state[0], 0, 4);
    const auto opening = [&](int64_t number, const Expr& seen) {
      return activate(
          0, call.has(7) ? gate(all, number) + gate(peepholes, number) * seen : gate(all, number));
    };
    const Expr enter = opening(0, state[1]);
    const Expr memory = (call.flag("input_forget") ? 1 - enter : opening(2, state[1])) * state[1] +
                        enter * activate(1, gate(all, 3));
    return {opening(1, memory) * activations.at(2)(memory), memory};
  }

  C call;
  std::vector<Activation> activations;
  Exprs state;
  Expr input;
  Expr weights;
  Expr bias;
  Expr peepholes;
};

/// Gives all hidden states as [steps, batch, width], and then the last states.
Exprs run_direction(C call, const Expr& x, int64_t direction, bool is_reversed,
                    Exprs (Cell::*step)() const, const std::vector<Activation>& activations) {
  const Size steps = x.size(0);
  const int64_t width = call.of_rank(2, 3).size(2);
  const int64_t gates = call.in(2).size(1);
  require(call.integer("hidden_size", width) == width,
          "'hidden_size' is not that of the weights, {}", width);
  static const std::map<std::string, int64_t> gate_counts{{"RNN", 1}, {"GRU", 3}, {"LSTM", 4}};
  const int64_t rows = gate_counts.at(call.op.type) * width;
  require(gates == rows, "its weights must have {} rows", rows);
  const auto own = [&](size_t input, const Shape& shape, int64_t dim = 0) {
    return call.has(input) ? call.wide(input).sliced(dim, direction, direction + 1).reshaped(shape)
                           : call.number(0, x.dtype(), shape);
  };
  const Expr biases = own(3, {1, 2 * gates});
  const Expr inputs = contracted(x, "tbi", own(1, {gates, x.size(2)}), "gi", "tbg") +
                      unsqueezed(biases.sliced(1, 0, gates), 0);
  const Expr lengths =
      call.has(4) ? along(call.of_length(4, x.size(1)), 0, 2) : call.number(0, DType::S32, {1, 1});
  if (call.has(4))
    call.refuse_where((lengths < 0) | (lengths > lengths.filled_with(steps)),
                      "a length is out of range");
  Exprs state{call.number(0, x.dtype(), {steps, x.size(1), width})};
  const size_t count = step == &Cell::long_term ? 3 : 2;
  while (state.size() < count)
    state.push_back(own(4 + state.size(), {x.size(1), width}, call.flag("layout") ? 1 : 0));
  const Exprs fixed{inputs, own(2, {gates, width}).transposed({1, 0}),
                    biases.sliced(1, gates, 2 * gates), own(7, {1, 3 * width}), lengths};
  return sublist(repeat(steps, concat(state, fixed),
                        [&](const Expr& counter, const Exprs& all) {
                          const Expr at =
                              is_reversed ? counter.filled_with(steps - 1) - counter : counter;
                          const Cell cell{call,
                                          activations,
                                          sublist(all, 1, count),
                                          squeezed(all[count].taken(0, at), 0),
                                          all[count + 1],
                                          all[count + 2],
                                          all[count + 3]};
                          Exprs next = (cell.*step)();
                          Expr shown = next[0];
                          if (call.has(4)) {
                            shown = where(at < all.back(), shown, 0);
                            for (size_t i = 0; i < next.size(); ++i)
                              next[i] = where(at < all.back(), next[i], cell.state[i]);
                          }
                          const Value zero = at.filled(0).value();
                          return concat({at.with(dynamic_update_slice(at.graph(), all[0].value(),
                                                                      unsqueezed(shown, 0).value(),
                                                                      {at.value(), zero, zero}))},
                                        next);
                        }),
                 0, count);
}

Lowering recurrent(Exprs (Cell::*step)() const, const std::vector<std::string>& defaults) {
  return [=](C call) {
    const bool is_batch_first = call.flag("layout");
    const Expr x =
        move_axis(call.of_rank(0, 3).to(computed_as(call.in().dtype())), is_batch_first ? 1 : 0, 0);
    const std::string way = call.choice("direction", {"forward", "reverse", "bidirectional"});
    const std::vector<Activation> activations = activations_of(call, defaults);
    const int64_t count = way == "bidirectional" ? 2 : 1;
    require(call.of_rank(1, 3).size(0) == count && call.of_rank(2, 3).size(0) == count,
            "its weights do not fit the 'direction' {}", way);
    // RNN's default, which writers spell out, is for two directions.
    const size_t needed = count * defaults.size();
    require(!call.has_attribute("activations") || activations.size() == needed ||
                (call.op.type == "RNN" && activations.size() == 2),
            "it needs {} 'activations', and has {}", needed, activations.size());
    const auto directions = mapped(sequence(count), [&](int64_t i) {
      return run_direction(call, x, i, way == "reverse" || i == 1, step,
                           sublist(activations, i * defaults.size()));
    });
    return mapped(sequence(std::ssize(directions[0])), [&](int64_t i) {
      const int64_t dim = i == 0 ? 1 : 0;
      const Expr all = joined(
          mapped(directions, [&](const Exprs& one) { return unsqueezed(one[i], dim); }), dim);
      return Datum(call.narrow(is_batch_first ? move_axis(all, dim + 1, 0) : all));
    });
  };
}

}  // namespace

Lowerings recurrent_lowerings() {
  return {{"RNN", recurrent(&Cell::plain, {"Tanh"})},
          {"GRU", recurrent(&Cell::gated, {"Sigmoid", "Tanh"})},
          {"LSTM", recurrent(&Cell::long_term, {"Sigmoid", "Tanh", "Tanh"})}};
}

}  // namespace anygpu::onnx
