#include <cmath>

#include "frontends/torch/aten/call.hpp"
#include "ops/boxes.hpp"
#include "ops/compaction.hpp"
#include "ops/indexing.hpp"
#include "ops/layers.hpp"
#include "ops/sorting.hpp"

// Recurrences and the suppression of boxes, as loops of the plan. python/anygpu/_torch/recurrent.py
// describes the ops of the recurrent layers. Within a trip, a tensor is [directions, batch,
// features].

namespace anygpu::aten {
namespace {

Expr row_of(const Expr& stack, const Expr& step) {
  return stack.taken(0, step).reshaped(sublist(stack.shape(), 1));
}

Expr with_row(const Expr& stack, const Expr& step, const Expr& row) {
  const Values corner = concat({step.value()}, Values(row.rank(), step.filled(0).value()));
  const Expr slice = row.to(stack.dtype()).reshaped(concat({1}, row.shape()));
  return stack.with(dynamic_update_slice(stack.graph(), stack.value(), slice.value(), corner));
}

Expr zeros(Call& call, const Type& type) {
  return {call.graph(), splat(call.graph(), {type.dtype}, type.shape)};
}

Expr wide(const Expr& x) { return x.to(computed_as(x.dtype())); }
Expr tanh_of(const Expr& x) { return apply(Fn::Tanh, {x}); }

/// One step from the state before it to the state after it, and back.
struct Cell {
  /// What the backward pass needs is in `gates` and `extra`.
  struct Step {
    Expr hidden;
    Expr memory;
    Expr gates;
    Expr extra;
  };
  /// Gradients. `hidden` is what does not go through the product.
  struct Back {
    Expr input;
    Expr own;
    Expr hidden;
    Expr memory;
  };

  /// `own` is the product with the weights.
  Step forward(const Expr& input, const Expr& own) const {
    const Expr sums = input + own;
    const auto opening = [&](int64_t number) { return sigmoid(gate(sums, number)); };
    const Expr is_third = equal(sums.positions(2) / static_cast<double>(hidden.size(2)), 2);
    if (mode == "LSTM") {
      const Expr next = opening(1) * memory + opening(0) * tanh_of(gate(sums, 2));
      return {opening(3) * tanh_of(next), next, where(is_third, tanh_of(sums), sigmoid(sums)),
              memory};
    }
    if (mode == "GRU") {
      const Expr fresh = tanh_of(gate(input, 2) + opening(0) * gate(own, 2));
      return {fresh + opening(1) * (hidden - fresh), memory, where(is_third, own, sigmoid(sums)),
              fresh};
    }
    const Expr shown = mode == "RNN_TANH" ? tanh_of(sums) : larger(sums, 0);
    return {shown, memory, shown, memory};
  }

  /// Here `memory` is the gradient of the memory after the step.
  Back backward(const Expr& back, const Expr& gates, const Expr& extra) const {
    const auto slope = [](const Expr& open) { return open * (1 - open); };
    const Expr none = back.filled(0);
    if (mode == "LSTM") {
      const Expr enter = gate(gates, 0);
      const Expr keep = gate(gates, 1);
      const Expr fresh = gate(gates, 2);
      const Expr leave = gate(gates, 3);
      const Expr shown = tanh_of(keep * extra + enter * fresh);
      const Expr inner = memory + back * leave * (1 - shown * shown);
      const Expr all = joined({inner * fresh * slope(enter), inner * extra * slope(keep),
                               inner * enter * (1 - fresh * fresh), back * shown * slope(leave)},
                              2);
      return {all, all, none, inner * keep};
    }
    if (mode == "GRU") {
      const Expr reset = gate(gates, 0);
      const Expr keep = gate(gates, 1);
      const Expr fresh = back * (1 - keep) * (1 - extra * extra);
      const Exprs two{fresh * gate(gates, 2) * slope(reset), back * (hidden - extra) * slope(keep)};
      return {joined(concat(two, {fresh}), 2), joined(concat(two, {fresh * reset}), 2), back * keep,
              memory};
    }
    const Expr all = mode == "RNN_TANH" ? back * (1 - gates * gates) : where(gates <= 0, 0, back);
    return {all, all, none, memory};
  }

  Expr gate(const Expr& all, int64_t number) const {
    return all.sliced(2, number * hidden.size(2), (number + 1) * hidden.size(2));
  }

  std::string mode;
  Expr hidden;
  Expr memory;
};

/// `x` times the weights [directions, gates, hidden], summed over dimension `summed` of those.
Expr times_weights(const Expr& x, const Expr& weights, int64_t summed, Precision precision) {
  const Contraction labels{{0, 3, summed}, {0, 1, 2}, {0, 3, 3 - summed}, precision};
  return x.with(contract(x.graph(), x.to(weights.dtype()).value(), weights.value(), labels,
                         computed_as(weights.dtype())));
}

/// An argument that may be missing. A zero then stands for it, which nothing reads.
Expr optional_tensor(Call& call, const std::string& name) {
  return call.has(name) ? call.tensor(name) : zeros(call, {DType::S32, {}});
}

Exprs recur(Call& call) {
  const Expr inputs = call.tensor("inputs");
  const bool keeps = call.flag("keeps");
  Exprs state{call.tensor("hidden"), call.wide("memory"), zeros(call, call.result(0))};
  if (keeps) state = concat(state, {zeros(call, call.result(2)), zeros(call, call.result(3))});
  const size_t changing = state.size();
  const auto trip = [&](const Expr& step, const Exprs& now) {
    const Exprs fixed = sublist(now, changing);
    const Cell cell{call.word("mode"), wide(now[0]), now[1]};
    Expr own = times_weights(now[0], fixed[1], 2, call.precision());
    if (call.has("bias")) own = own + wide(fixed[2]);
    Cell::Step next = cell.forward(wide(row_of(fixed[0], step)), own);
    if (call.has("active")) {
      next.hidden = where(row_of(fixed[3], step), next.hidden, cell.hidden);
      next.memory = where(row_of(fixed[3], step), next.memory, cell.memory);
    }
    Exprs made{next.hidden.to(inputs.dtype()), next.memory, with_row(now[2], step, next.hidden)};
    if (!keeps) return made;
    return concat(made, {with_row(now[3], step, next.gates), with_row(now[4], step, next.extra)});
  };
  const Exprs done =
      repeat(inputs.size(0),
             concat(state, {inputs, call.tensor("weights"), optional_tensor(call, "bias"),
                            optional_tensor(call, "active")}),
             trip);
  return {done[2], done[1], keeps ? done[3] : zeros(call, call.result(2)),
          keeps ? done[4] : zeros(call, call.result(3))};
}

/// A trip begins with the product that the step before has left, so that the cell is its epilogue.
Exprs recur_backward(Call& call) {
  const Expr gates = call.tensor("gates");
  const Expr weights = call.tensor("weights");
  const Expr memory = call.wide("back_memory");
  const Exprs state{memory.filled(0), memory, zeros(call, call.result(0)),
                    zeros(call, {gates.dtype(), sublist(gates.shape(), 1)})};
  const auto trip = [&](const Expr& number, const Exprs& now) {
    const Expr step = number.filled_with(gates.size(0) - 1) - number;
    const auto given = [&](size_t i) { return wide(row_of(now[4 + i], step)); };
    const Expr through_weights = times_weights(now[3], now[8], 1, call.precision());
    const Expr back = now[0] + where(number > 0, through_weights, 0) + given(0);
    Cell::Back found = Cell{call.word("mode"), given(1), now[1]}.backward(back, given(2), given(3));
    if (call.has("active")) {
      const Expr is_active = row_of(now[9], step);
      found = {where(is_active, found.input, 0), where(is_active, found.own, 0),
               where(is_active, found.hidden, back), where(is_active, found.memory, now[1])};
    }
    return Exprs{found.hidden, found.memory, with_row(now[2], number, found.input),
                 found.own.to(gates.dtype())};
  };
  const Exprs given{call.tensor("back"),
                    call.tensor("before"),
                    gates,
                    call.tensor("extra"),
                    weights,
                    optional_tensor(call, "active")};
  const Exprs done = repeat(gates.size(0), concat(state, given), trip);
  return {done[2].reversed({0}), done[0] + times_weights(done[3], weights, 1, call.precision()),
          done[1]};
}

/// CTC's forward variables. A place is reached from itself, from the one before it, and where that
/// is allowed from the one before that. Steps that are not active leave them as they are.
Exprs ctc_paths(Call& call) {
  const Expr logs = call.wide("logs");
  const auto trip = [](const Expr& step, const Exprs& now) {
    const Expr& paths = now[0];
    const auto earlier = [&](int64_t by, const Expr& is_allowed) {
      return where(is_allowed & (paths.positions(1) >= static_cast<double>(by)),
                   paths.padded(1, by, -by), -INFINITY);
    };
    const Exprs ways{paths, earlier(1, now[3].filled(1)), earlier(2, now[3])};
    const Expr largest = larger(larger(ways[0], ways[1]), ways[2]);
    const Expr shift = where(equal(largest, -INFINITY), 0, largest);
    const auto share = [&](size_t way) { return apply(Fn::Exp, {ways[way] - shift}); };
    const Expr sum = apply(Fn::Log, {share(0) + share(1) + share(2)}) + shift;
    const Expr next = where(row_of(now[4], step), sum + row_of(now[2], step), paths);
    return Exprs{next, with_row(now[1], step, next)};
  };
  return {repeat(
      logs.size(0),
      {call.wide("start"), logs.filled(0), logs, call.tensor("may_skip"), call.tensor("active")},
      trip)[1]};
}

Exprs best_boxes(Call& call) {
  const Expr scores = call.wide("scores");
  const Expr order = order_of(scores, 0, true, scores.size(0));
  const Expr boxes = call.wide("boxes").taken(0, order.reshaped({scores.size(0), 1}));
  const Expr stays = staying_boxes(boxes, call.number("threshold", boxes.dtype()));
  return {order.taken(0, larger(true_positions(stays, scores.size(0)), 0)),
          stays.to(DType::S32).reduced(Fn::Add, {0})};
}

}  // namespace

Lowerings sequence_lowerings() {
  return {{"recur", recur},
          {"recur_backward", recur_backward},
          {"ctc_paths", ctc_paths},
          {"best_boxes", best_boxes},
          {"true_positions",
           [](Call& c) { return Exprs{true_positions(c.tensor("mask"), c.result().elements())}; }}};
}

}  // namespace anygpu::aten
