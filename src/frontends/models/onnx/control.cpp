// Branches and loops. A loop stays on the device if its shapes never change
// and nothing in it needs the host; any other is unrolled.
#include "frontends/models/onnx/call.hpp"
#include "ops/indexing.hpp"

namespace anygpu::onnx {
namespace {

/// What a region takes from the scope around it. Constants are made again inside; all else, and the
/// fault code, are passed in.
class Captures {
 public:
  Captures(const Call& call, const std::set<std::string>& names)
      : outer_(call.scope), passed_{call.scope.fault.value_or(call.number(0, DType::S32))} {
    for (const std::string& name : names) {
      const Datum datum = outer_.find(name);
      if (datum.sequence) throw NeedsTheHost();
      data_[name] = datum;
      if (datum.tensor && !is_constant(*datum.tensor)) passed_.push_back(*datum.tensor);
    }
  }

  /// The fault code comes first.
  const Exprs& passed() const { return passed_; }

  /// Gives what `write` does, and then the next fault code.
  Exprs inside(const Exprs& passed, const std::function<Data(Scope&)>& write) const {
    Graph& graph = passed[0].graph();
    std::optional<Expr> fault = passed[0];
    Scope scope{outer_.import, graph, fault, nullptr, false, outer_.attributes, outer_.depth + 1};
    size_t next = 1;
    for (const auto& [name, datum] : data_) {
      Datum& own = scope.names[name];
      if (!datum.tensor) continue;
      const Value value = datum.tensor->value();
      own = is_constant(*datum.tensor) ? Expr(graph, graph.add(outer_.graph.producer(value).op, {},
                                                               outer_.graph.type(value)))
                                       : passed.at(next++);
    }
    return concat(tensors_of(write(scope)), {fault.value_or(passed[0])});
  }

  static Exprs tensors_of(const Data& data) {
    return mapped(data, [](const Datum& datum) {
      if (!datum.tensor) throw NeedsTheHost();
      return *datum.tensor;
    });
  }

 private:
  bool is_constant(const Expr& x) const {
    return outer_.graph.producer(x.value()).is<Splat, Constant>();
  }

  const Scope& outer_;
  std::map<std::string, Datum> data_;
  Exprs passed_;
};

Exprs parameters_like(Graph& region, const Exprs& given) {
  return mapped(given, [&](const Expr& x) {
    return Expr(region, region.add_parameter(x.graph().type(x.value())));
  });
}

Data data_of(const Exprs& tensors) { return {tensors.begin(), tensors.end()}; }

void require_ports(const Body& body, size_t inputs, size_t outputs) {
  const auto is_needed = [&](const std::string& name) { return !body.initializers.contains(name); };
  require(
      inputs <= body.inputs.size() && std::ranges::none_of(sublist(body.inputs, inputs), is_needed),
      "its graph must have {} inputs, and has {}", inputs, body.inputs.size());
  require(outputs == body.outputs.size(), "its graph must have {} outputs, and has {}", outputs,
          body.outputs.size());
}

/// Whether a loop's body gives the same condition in every trip.
bool keeps_its_condition(const Body& body) {
  std::string name = body.outputs.at(0).name;
  for (size_t number = body.operations.size(); number-- > 0;) {
    const Operation& op = body.operations[number];
    if (!contains(op.outputs, name)) continue;
    if (op.type != "Identity") return op.type == "Constant";
    name = op.inputs.at(0);
  }
  return name == body.inputs.at(1) || !contains(body.inputs, name);
}

Data branch(const Call& call) {
  const std::array bodies{&call.body("else_branch"), &call.body("then_branch")};
  for (const Body* body : bodies) require_ports(*body, 0, call.op.outputs.size());
  if (!call.scope.is_region() || call.graph().splat_value(call.in().value())) {
    return call.scope.enter(*bodies.at(call.known(call.in()) != 0 ? 1 : 0), {});
  }
  std::set<std::string> names = bodies[0]->captures;
  names.insert(bodies[1]->captures.begin(), bodies[1]->captures.end());
  const Captures captures(call, names);
  std::vector<Graph> regions(2);
  for (size_t i = 0; i < 2; ++i) {
    regions[i].results =
        values_of(captures.inside(parameters_like(regions[i], captures.passed()),
                                  [&](Scope& scope) { return scope.enter(*bodies.at(i), {}); }));
  }
  const std::vector<Type> types = regions[0].types(regions[0].results);
  if (types != regions[1].types(regions[1].results)) throw NeedsTheHost();
  const Values operands =
      values_of(concat({call.in().reshaped({}).to(DType::S32)}, captures.passed()));
  const Exprs results =
      exprs_of(call.graph(), call.graph().add(Branch{}, operands, types, std::move(regions)));
  call.scope.fault = results.back();
  return data_of(sublist(results, 0, results.size() - 1));
}

/// From the counter (s32) and the state to the next state, and then the rows of the scanned
/// outputs.
using Step = std::function<Data(Scope&, const Expr& counter, const Data& state)>;

class Iteration {
 public:
  Iteration(const Call& call, std::set<std::string> captured, Data start, Step step)
      : call_(call),
        captured_(std::move(captured)),
        start_(std::move(start)),
        step_(std::move(step)) {}

  /// Writes one trip aside. Throws NeedsTheHost if the loop cannot stay on the device.
  Graph trial() const {
    const Captures captures(call_, captured_);
    Graph region;
    const Expr counter(region, region.add_parameter({DType::S32, {}}));
    const Exprs state = parameters_like(region, Captures::tensors_of(start_));
    region.results =
        values_of(captures.inside(parameters_like(region, captures.passed()), [&](Scope& scope) {
          return step_(scope, counter, data_of(state));
        }));
    region.results.pop_back();
    if (region.types(sublist(region.results, 0, state.size())) != region.types(values_of(state)))
      throw NeedsTheHost();
    return region;
  }

  Data counted(int64_t trips) const {
    const Graph region = trial();
    const Captures captures(call_, captured_);
    Exprs state = Captures::tensors_of(start_);
    for (const Type& row : region.types(sublist(region.results, start_.size())))
      state.push_back(call_.number(0, row.dtype, concat({trips}, row.shape)));
    const size_t count = state.size();
    return finish(
        count,
        repeat(trips, concat(state, captures.passed()), [&](const Expr& counter, const Exprs& now) {
          Exprs next = captures.inside(sublist(now, count), [&](Scope& scope) {
            return step_(scope, counter, data_of(sublist(now, 0, start_.size())));
          });
          for (size_t i = start_.size(); i < count; ++i) {
            const Values starts =
                concat({counter.value()}, Values(next[i].rank(), counter.filled(0).value()));
            next[i] = counter.with(dynamic_update_slice(counter.graph(), now[i].value(),
                                                        unsqueezed(next[i], 0).value(), starts));
          }
          return next;
        }));
  }

  /// While the first of the state holds, and the counter is below `most`. Gives the counter and the
  /// state, without scanned outputs.
  Data conditional(const Expr& most) const {
    trial();
    const Captures captures(call_, captured_);
    const Exprs state = concat({call_.number(0, DType::S32)}, Captures::tensors_of(start_));
    const size_t count = state.size();
    return finish(
        count, repeat_while(
                   concat(concat(state, captures.passed()), {most}),
                   [](const Exprs& now) { return now[1] & (now[0].to(DType::S64) < now.back()); },
                   [&](const Exprs& now) {
                     const Exprs next = captures.inside(sublist(now, count), [&](Scope& scope) {
                       return step_(scope, now[0], data_of(sublist(now, 1, count)));
                     });
                     return concat(concat({now[0] + 1}, sublist(next, 0, count - 1)),
                                   {next.back()});
                   }));
  }

  /// `outputs` are the body's scanned ones, whose declared types serve if there is no trip.
  /// If there is a second trip, there are at least `sure_trips`.
  Data unrolled(const std::function<bool(int64_t, const Data&)>& goes_on, int64_t sure_trips,
                const std::vector<Port>& outputs) const {
    Data state = start_;
    std::vector<Exprs> rows(outputs.size());
    for (int64_t trip = 0; goes_on(trip, state); ++trip) {
      if (trip == 1)
        call_.scope.import.expect(static_cast<double>(sure_trips - 1) *
                                  static_cast<double>(1 + call_.body("body").operations.size()));
      const Data next =
          step_(call_.scope, call_.number(static_cast<double>(trip), DType::S32), state);
      state = sublist(next, 0, state.size());
      for (size_t i = 0; i < rows.size(); ++i)
        rows[i].push_back(unsqueezed(next.at(state.size() + i).as_tensor(), 0));
    }
    for (size_t i = 0; i < rows.size(); ++i) {
      const Shape row = mapped(outputs[i].dims.value_or(std::vector<inference::Dimension>()),
                               [](const auto& dim) { return std::max<Size>(dim.size, 0); });
      state.emplace_back(rows[i].empty() ? call_.number(0, outputs[i].dtype, concat({0}, row))
                                         : joined(rows[i], 0));
    }
    return state;
  }

 private:
  Data finish(size_t count, const Exprs& results) const {
    call_.scope.fault = results[count];
    return data_of(sublist(results, 0, count));
  }

  const Call& call_;
  std::set<std::string> captured_;
  Data start_;
  Step step_;
};

Data loop(const Call& call) {
  const Body& body = call.body("body");
  const Data carried = sublist(call.inputs, 2);
  require(call.op.outputs.size() >= carried.size(), "it has too few outputs");
  require_ports(body, 2 + carried.size(), 1 + call.op.outputs.size());
  const Expr most =
      call.has(0) ? call.in(0).reshaped({}).to(DType::S64) : call.number(INFINITY, DType::S64);
  const Expr starts = call.has(1) ? call.in(1).reshaped({}) : call.number(1, DType::Pred);
  const auto step = [&](Scope& scope, const Expr& counter, const Data& state) {
    const Expr holds = (counter.filled(1)).to(DType::Pred);
    Data next =
        scope.enter(body, concat<Datum>({scope.folded(counter.to(DType::S64)), scope.folded(holds)},
                                        sublist(state, 1)));
    next[0] = scope.folded(call.has(1) ? next[0].as_tensor().reshaped({}) : holds);
    return next;
  };
  const Iteration iteration(call, body.captures, concat<Datum>({starts}, carried), step);
  const std::vector<Port> scanned = sublist(body.outputs, 1 + carried.size());
  try {
    const Graph trial = iteration.trial();
    const bool only_counts = trial.splat_value(trial.results[0]) == Scalar{DType::Pred, 1};
    const Expr limit = call.scope.folded(where(starts, smaller(larger(most, 0), INT32_MAX), 0));
    if (only_counts && (!scanned.empty() || call.graph().splat_value(limit.value()))) {
      const int64_t trips = call.known(limit);
      require(trips < INT32_MAX, "it never ends, or takes {} trips or more", INT32_MAX);
      return sublist(iteration.counted(trips), 1);
    }
    const Data outcome = iteration.conditional(most);
    // The rows need room, so the loop runs once to count them.
    return scanned.empty() ? sublist(outcome, 2)
                           : sublist(iteration.counted(call.known(outcome[0].as_tensor())), 1);
  } catch (const NeedsTheHost&) {
    const int64_t limit = call.known(most);
    return sublist(iteration.unrolled(
                       [&](int64_t trip, const Data& state) {
                         return trip < limit && call.known(state[0].as_tensor()) != 0;
                       },
                       !call.has(1) || keeps_its_condition(body) ? limit : 0, scanned),
                   1);
  }
}

Data scan(const Call& call) {
  const Body& body = call.body("body");
  const int64_t count = call.positive("num_scan_inputs");
  const int64_t carried = std::ssize(call.inputs) - count;
  require(carried >= 0 && std::ssize(body.outputs) >= carried, "it has too few inputs or outputs");
  require_ports(body, call.inputs.size(), call.op.outputs.size());
  const auto setting = [&](std::string_view name, int64_t i) {
    const int64_t length =
        name.starts_with("scan_input") ? count : std::ssize(body.outputs) - carried;
    const int64_t number = call.integers_for(name, length, 0).at(i);
    require(name.ends_with("axes") || number == 0 || number == 1, "'{}' are 0 or 1", name);
    return number;
  };
  const auto axis_of = [&](int64_t i) {
    return from_front(setting("scan_input_axes", i), call.in(carried + i).rank());
  };
  const int64_t trips = call.in(carried).size(axis_of(0));
  std::set<std::string> captured = body.captures;
  for (int64_t i = 0; i < count; ++i) {
    require(call.in(carried + i).size(axis_of(i)) == trips, "its scanned inputs differ in length");
    captured.insert(call.op.inputs[carried + i]);
  }
  const auto step = [&](Scope& scope, const Expr& counter, const Data& state) {
    return scope.enter(
        body,
        concat(state, mapped(sequence(count), [&](int64_t i) {
                 const Expr at = setting("scan_input_directions", i) != 0
                                     ? static_cast<double>(trips - 1) - counter
                                     : counter;
                 return Datum(squeezed(
                     scope.find(call.op.inputs[carried + i]).as_tensor().taken(axis_of(i), at),
                     axis_of(i)));
               })));
  };
  const Iteration iteration(call, captured, sublist(call.inputs, 0, carried), step);
  Data results;
  try {
    results = iteration.counted(trips);
  } catch (const NeedsTheHost&) {
    results = iteration.unrolled([&](int64_t trip, const Data& /*state*/) { return trip < trips; },
                                 trips, sublist(body.outputs, carried));
  }
  for (int64_t i = 0; carried + i < std::ssize(results); ++i) {
    const Expr rows = results[carried + i].as_tensor();
    results[carried + i] =
        move_axis(setting("scan_output_directions", i) != 0 ? rows.reversed({0}) : rows, 0,
                  from_front(setting("scan_output_axes", i), rows.rank()));
  }
  return results;
}

}  // namespace

Lowerings control_lowerings() { return {{"If", branch}, {"Loop", loop}, {"Scan", scan}}; }

}  // namespace anygpu::onnx
