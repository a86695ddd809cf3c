// Reads and writes at positions that a tensor holds.
#include "frontends/models/onnx/call.hpp"

namespace anygpu::onnx {
namespace {

using C = const Call&;

Data gather(C call) {
  const Expr x = call.in();
  const int64_t dim = call.axis(x.rank(), 0);
  if (call.in(1).rank() == 0 && call.graph().splat_value(call.in(1).value())) {
    const int64_t given = call.known(1, 0);
    require(given >= -x.size(dim) && given < x.size(dim), "the index {} is out of range", given);
    const Size at = given < 0 ? given + x.size(dim) : Size(given);
    return {squeezed(x.sliced(dim, at, at + 1), dim)};
  }
  return {Addressing::by_slice(x.shape(), call.in(1), dim, Negatives::FromEnd, call.index_check())
              .take(x)};
}

Addressing by_element(C call) {
  return Addressing::by_element(call.in().shape(), call.in(1), call.axis(call.in().rank(), 0),
                                Negatives::FromEnd, call.index_check());
}

/// The index's last dimension holds the coordinates.
Addressing by_tuple(C call) {
  const Expr tuples = call.in(1);
  const int64_t last = from_front(-1, tuples.rank());
  const int64_t batch = call.integer("batch_dims", 0);
  require(batch >= 0 && batch <= last && batch + tuples.size(last) <= call.in().rank(),
          "the indices do not fit the tensor");
  const Shape shape = call.in().shape();
  Addressing points(
      shape, concat(sublist(tuples.shape(), 0, last), sublist(shape, batch + tuples.size(last))));
  check_shape(points.shape());
  if (product(points.shape()) == 0) return points;
  const Shape spread =
      concat(sublist(tuples.shape(), 0, last), Shape(points.shape().size() - last, 1));
  for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
    if (const int64_t entry = dim - batch; entry >= 0 && entry < tuples.size(last)) {
      points.look_up(dim, tuples.sliced(last, entry, entry + 1).reshaped(spread),
                     Negatives::FromEnd, call.index_check());
    } else {
      points.run_along(dim, entry < 0 ? dim : int64_t{last + entry - tuples.size(last)});
    }
  }
  return points;
}

Lowering scattering(Addressing (*address)(C)) {
  return [address](C call) {
    static const std::map<std::string, std::optional<Fn>> ways{{"none", std::nullopt},
                                                               {"add", Fn::Add},
                                                               {"mul", Fn::Mul},
                                                               {"max", Fn::Max},
                                                               {"min", Fn::Min}};
    const Addressing points = address(call);
    require(call.in(2).shape() == points.shape(), "the updates do not fit the indices");
    const std::string way = call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
    for (const char* word : {"max", "min"}) call.require_choice_in_opsets("reduction", word, 18);
    call.require_choice_in_opsets("reduction", "mean", 29);
    if (way == "mean") return Data{call.narrow(points.average(call.in(), call.in(2), true))};
    return Data{call.narrow(points.put(call.in(), call.in(2), ways.at(way)))};
  };
}

Data one_hot(C call) {
  const int64_t dim = call.axis(call.in().rank() + 1, -1);
  const int64_t depth = call.known(1, 0);
  const Expr index = unsqueezed(call.in().to(DType::S64), dim);
  const Expr places =
      along(call.number(0, DType::S32, {depth}).positions(0), dim, index.rank()).to(DType::S64);
  const auto value = [&](int64_t i) {
    return call.of_length(2, 2).sliced(0, i, i + 1).reshaped({});
  };
  return {where(equal(where(index < 0, index + static_cast<double>(depth), index), places),
                value(1), value(0))};
}

Data reverse_sequences(C call) {
  const Expr x = call.in();
  const int64_t time = call.flag("time_axis") ? 1 : 0;
  const int64_t batch = call.flag("batch_axis", true) ? 1 : 0;
  require(time != batch, "'time_axis' and 'batch_axis' are the same");
  const Expr lengths = along(call.of_length(1, x.size(batch)), batch, x.rank());
  call.refuse_where((lengths < 0) | (lengths > static_cast<double>(x.size(time))),
                    "a length is out of range");
  const Expr mirrored = lengths.to(DType::S32) - 1 - x.positions(time);
  return {x.taken(time, where(mirrored < 0, x.positions(time), mirrored))};
}

/// Each element of the cache asks whether an update lands on it.
Data tensor_scatter(C call) {
  const Expr cache = call.in();
  const int64_t dim = call.axis(cache.rank(), -2);
  const auto length = static_cast<double>(call.in(1).size(dim));
  const Expr start =
      call.has(2) ? along(call.in(2).to(DType::S64), 0, cache.rank()) : call.number(0, DType::S64);
  const Expr room = start.filled(static_cast<double>(cache.size(dim)));
  Expr source = cache.positions(dim).to(DType::S64) - start;
  if (call.choice("mode", {"linear", "circular"}) == "circular") {
    source = floor_remainder(source, room);
  } else {
    call.refuse_where((start < 0) | (start + length > room), "the update does not fit the cache");
  }
  return {where((source >= 0) & (source < length), call.in(1).taken(dim, source.to(DType::S32)),
                cache)};
}

}  // namespace

Lowerings indexing_lowerings() {
  return {
      {"Gather", gather},
      {"GatherElements", [](C c) { return Data{by_element(c).take(c.in())}; }},
      {"GatherND", [](C c) { return Data{by_tuple(c).take(c.in())}; }},
      {"Scatter", scattering(by_element)},
      {"ScatterElements", scattering(by_element)},
      {"ScatterND", scattering(by_tuple)},
      {"OneHot", one_hot},
      {"ReverseSequence", reverse_sequences},
      {"TensorScatter", tensor_scatter},
  };
}

}  // namespace anygpu::onnx
