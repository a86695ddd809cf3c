// Sequences and optionals, which exist only while the graph is written.
#include "frontends/models/onnx/call.hpp"

namespace anygpu::onnx {
namespace {

const Exprs& items(const Call& call) { return call.inputs.at(0).as_sequence(); }

Data insert(const Call& call) {
  const int64_t length = std::ssize(items(call));
  const int64_t given = call.known(2, length);
  const int64_t at = given == length ? length : from_front(given, length);
  return {
      Datum(concat(concat(sublist(items(call), 0, at), {call.in(1)}), sublist(items(call), at)))};
}

Data erase(const Call& call) {
  const int64_t length = std::ssize(items(call));
  return {Datum(pick(items(call), other_dims(length, {from_front(call.known(1, -1), length)})))};
}

Data split(const Call& call) {
  constexpr int64_t most_parts = 65536;
  const Expr x = call.in();
  const int64_t dim = call.axis(x.rank(), 0);
  const Ints sizes = call.has(1) ? call.known_integers(1) : Ints{1};
  const bool repeats = !call.has(1) || call.in(1).rank() == 0;
  require(!repeats || (sizes[0] > 0 && x.size(dim) / sizes[0] <= most_parts),
          "it cannot make parts of {}", join(sizes, ","));
  Exprs parts;
  for (int64_t start = 0; repeats ? start < x.size(dim) : parts.size() < sizes.size();) {
    const int64_t limit =
        repeats ? std::min<int64_t>(start + sizes[0], x.size(dim)) : start + sizes[parts.size()];
    const Expr one = x.sliced(dim, std::exchange(start, limit), limit);
    parts.push_back(call.has(1) || call.flag("keepdims", true) ? one : squeezed(one, dim));
  }
  return {Datum(parts)};
}

Data concatenate(const Call& call) {
  const bool stacks = call.flag("new_axis");
  const int64_t dim = call.axis(items(call).at(0).rank() + (stacks ? 1 : 0), 0);
  return {joined(
      mapped(items(call), [&](const Expr& x) { return stacks ? unsqueezed(x, dim) : x; }), dim)};
}

Data map(const Call& call) {
  std::vector<Exprs> lists(call.op.outputs.size());
  for (size_t i = 0; i < items(call).size(); ++i) {
    const Data results =
        call.scope.enter(call.body("body"), mapped(call.inputs, [&](const Datum& input) {
                           return input.sequence ? Datum(input.sequence->at(i)) : input;
                         }));
    for (size_t n = 0; n < lists.size(); ++n) lists[n].push_back(results.at(n).as_tensor());
  }
  return mapped(lists, [](const Exprs& list) { return Datum(list); });
}

}  // namespace

Lowerings sequence_lowerings() {
  using C = const Call&;
  const auto first = [](C c) { return Data{c.inputs.empty() ? Datum() : c.inputs[0]}; };
  return {
      {"Identity", first},
      {"Optional", first},
      {"OptionalGetElement", first},
      {"OptionalHasElement",
       [=](C c) { return Data{c.number(c.has(0) || first(c)[0].sequence ? 1 : 0, DType::Pred)}; }},
      {"SequenceEmpty", [](C) { return Data{Datum(Exprs())}; }},
      {"SequenceConstruct",
       [](C c) { return Data{Datum(mapped(c.inputs, std::mem_fn(&Datum::as_tensor)))}; }},
      {"SequenceLength",
       [](C c) { return Data{c.number(static_cast<double>(items(c).size()), DType::S64)}; }},
      {"SequenceAt",
       [](C c) { return Data{items(c)[from_front(c.known(1, 0), std::ssize(items(c)))]}; }},
      {"SequenceInsert", insert},
      {"SequenceErase", erase},
      {"SequenceMap", map},
      {"SplitToSequence", split},
      {"ConcatFromSequence", concatenate},
  };
}

}  // namespace anygpu::onnx
