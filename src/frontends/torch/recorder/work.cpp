#include "frontends/torch/recorder/work.hpp"

#include <deque>
#include <unordered_set>

#include "base/archive.hpp"
#include "base/hash.hpp"
#include "ops/build.hpp"
#include "ops/reinterpret.hpp"

namespace anygpu::lazy {
namespace {

/// Blocks of packed weights are read as bytes, and their scales as 16-bit floats. They are an
/// argument of bytes, whichever is read first.
void prefer_bytes(Type& known, const Type& seen) {
  if (is_half(known.dtype) && seen.dtype == DType::U8) known = seen;
}

}  // namespace

Work::Work(Steps steps, std::vector<int> results)
    : steps_(std::move(steps)), results_(std::move(results)) {
  numbers_.reserve(3 * steps_.size());
  for (const Tape::Step* step : steps_) {
    const Graph& graph = step->function->graph;
    key_.push_back(step->function->id);
    for (size_t i = 0; i < step->operands.size(); ++i) {
      const int place = step->operands[i];
      const Value parameter = graph.parameters()[i];
      if (!numbers_.contains(place)) {
        add_input(place, graph.type(parameter));
      } else if (graph.dtype(parameter) == DType::U8) {
        const auto input =
            std::ranges::find(inputs_, place, [](const auto& one) { return one.first; });
        if (input != inputs_.end()) prefer_bytes(input->second, graph.type(parameter));
      }
      key_.push_back(numbers_.at(place));
    }
    for (int place = step->first_result; place < step->end_of_results(); ++place)
      numbers_.emplace(place, numbers_.size());
  }
  for (const int place : results_) key_.insert(key_.end(), {-1, numbers_.at(place)});
}

void Work::add_input(int place, const Type& type) {
  if (numbers_.emplace(place, numbers_.size()).second) inputs_.emplace_back(place, type);
}

void Work::overwrite_inputs(const Tape& tape) {
  // A head start ends at the first write to an input, and layers update their statistics early.
  constexpr int64_t smallest_among_layers = int64_t{16} << 10;
  const bool has_layers =
      std::ranges::any_of(steps_, [](const Tape::Step* step) { return step->function->is_layer; });
  const int64_t smallest = has_layers && !tape.is_in_pieces ? smallest_among_layers : 0;
  std::unordered_set<int> taken;
  for (const int place : results_) {
    int old = tape.places[place].replaces;
    while (old >= 0 && !tape.places[old].input) old = tape.places[old].replaces;
    donors_.push_back(-1);
    if (old < 0 || tape.places[old].failure) continue;

    const Tape::Step& step = tape.maker_of(place);
    const ContentPtr& input = tape.places[old].input;
    const bool is_free =
        !taken.contains(old) && input.use_count() == 1 && input->buffer.type.bytes() >= smallest;
    // Where memory is short, even what no step reads gives up its room.
    if (step.veto >= 0 || (is_free && tape.is_in_pieces)) {
      const Graph& graph = step.function->graph;
      add_input(old, graph.type(graph.results[place - step.first_result]));
      seen_like_.emplace_back(old, place);
    }
    if (step.veto >= 0) {
      add_input(step.veto, {DType::S32, {}});
      vetoes_.push_back({place, old, step.veto});
      key_.insert(key_.end(), {-2, numbers_.at(place), numbers_.at(old), numbers_.at(step.veto)});
    }
    if (is_free && numbers_.contains(old)) {
      taken.insert(old);
      donors_.back() = old;
      key_.insert(key_.end(), {-3, numbers_.at(place), numbers_.at(old)});
    }
  }
}

Form Work::form() const {
  Form form;
  std::string rest;
  auto wiring = key_.begin();
  for (const Tape::Step* step : steps_) {
    const Form& own = step->function->form;
    form.numbers.insert(form.numbers.end(), own.numbers.begin(), own.numbers.end());
    form.roles.insert(form.roles.end(), own.roles.begin(), own.roles.end());
    rest += own.digest;
    rest.append(reinterpret_cast<const char*>(&*wiring + 1),
                step->operands.size() * sizeof(int64_t));
    wiring += 1 + std::ssize(step->operands);
  }
  form.digest = digest(rest + archived(Ints(wiring, key_.end())));
  return form;
}

Graph Work::graph() const {
  Ints numbers;
  for (const Tape::Step* step : steps_)
    numbers = concat(std::move(numbers), step->function->form.numbers);
  return program(as_shape(numbers)).graph;
}

Program Work::program(std::span<const Size> numbers) const {
  std::deque<Graph> symbolic;
  std::unordered_map<int, Type>
      types;  // By place, as the first step that reads or makes it sees it.
  const auto callees = mapped(steps_, [&](const Tape::Step* step) {
    const Graph* callee = &step->function->graph;
    const size_t count = step->function->form.numbers.size();
    if (std::ranges::all_of(numbers.first(count), &Size::is_plain)) {
      numbers = numbers.subspan(count);
    } else {
      callee = &symbolic.emplace_back(with_numbers(*callee, numbers));
    }
    for (size_t i = 0; i < step->operands.size(); ++i) {
      const Type seen = callee->type(callee->parameters()[i]);
      prefer_bytes(types.emplace(step->operands[i], seen).first->second, seen);
    }
    for (int i = 0; i < std::ssize(callee->results); ++i)
      types.emplace(step->first_result + i, callee->type(callee->results[i]));
    return callee;
  });
  for (const auto [place, like] : seen_like_) types.emplace(place, types.at(like));

  Program program{"torch"};
  Graph& graph = program.graph;
  std::unordered_map<int, Value> values;
  for (const auto& [place, type] : inputs_)
    values[place] = graph.add_parameter(types.emplace(place, type).first->second);
  int position = 0;  // By it, the profiler charges a kernel to the call that recorded it.
  for (const Tape::Step* step : steps_) {
    const Graph& callee = *callees[position];
    graph.origin = std::make_shared<std::string>(text("{} #{}", step->function->name, position++));
    Values arguments;
    for (const int operand : step->operands) {
      const Type wanted = callee.type(callee.parameters()[arguments.size()]);
      arguments.push_back(reinterpret({graph, values[operand]}, wanted).value());
    }
    for (const Scalar& number : step->numbers)
      arguments.push_back(graph.add_parameter({number.dtype, {}}));
    int place = step->first_result;
    for (const Value value : inline_call(graph, callee, arguments)) values[place++] = value;
  }
  for (const auto [place, old, code] : vetoes_) {
    const Expr next(graph, values[place]);
    const Expr earlier = reinterpret({graph, values[old]}, graph.type(next.value()));
    values[place] = where(equal(next.with(values[code]), 0), next, earlier).value();
  }
  graph.results = mapped(results_, [&](int place) { return values.at(place); });
  program.scalars = static_cast<int>(graph.parameters().size() - inputs_.size());
  program.aliases = mapped(donors_, [&](int input) {
    return input < 0 ? -1 : std::get<Parameter>(graph.producer(values[input]).op).number;
  });
  return program;
}

}  // namespace anygpu::lazy
