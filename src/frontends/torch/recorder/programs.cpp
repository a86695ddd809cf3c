#include "frontends/torch/recorder/programs.hpp"

#include "base/hash.hpp"
#include "base/lists.hpp"
#include "ops/build.hpp"
#include "ops/reinterpret.hpp"

namespace anygpu::lazy {

/// The part of a tape that is needed.
struct Programs::Work {
  Work(const Tape& tape, const std::vector<int>& wanted)
      : steps(tape.steps_for(wanted)), results(wanted), renamed(tape.places.size(), -1) {
    int next = 0;
    const auto add_input = [&](int place, const Type& type) {
      renamed[place] = next++;
      inputs.emplace_back(place, type);
    };
    for (const Tape::Step* step : steps) {
      const Graph& graph = step->function->graph;
      key.push_back(step->function->id);
      for (size_t i = 0; i < step->operands.size(); ++i) {
        const int place = step->operands[i];
        if (renamed[place] < 0) add_input(place, graph.type(graph.parameters()[i]));
        key.push_back(renamed[place]);
      }
      for (int place = step->first_result; place < step->end_of_results(); ++place)
        renamed[place] = next++;
    }
    std::vector<bool> is_taken(tape.places.size(), false);
    for (const int place : results) {
      int old = tape.places[place].replaces;
      while (old >= 0 && !tape.places[old].input) old = tape.places[old].replaces;
      key.insert(key.end(), {-1, renamed[place]});
      donors.push_back(-1);
      if (old < 0 || tape.places[old].failure) continue;

      const Tape::Step& step = tape.maker_of(place);
      const bool is_free = !is_taken[old] && tape.places[old].input.use_count() == 1;
      // Where memory is short, even what no step reads gives up its room.
      if (renamed[old] < 0 && (step.veto >= 0 || (is_free && tape.is_in_pieces))) {
        const Graph& graph = step.function->graph;
        add_input(old, graph.type(graph.results[place - step.first_result]));
      }
      if (step.veto >= 0) {
        if (renamed[step.veto] < 0) add_input(step.veto, {DType::S32, {}});
        vetoes.push_back({place, old, step.veto});
        key.insert(key.end(), {-2, renamed[old], renamed[step.veto]});
      }
      if (is_free && renamed[old] >= 0) {
        is_taken[old] = true;
        donors.back() = old;
        key.insert(key.end(), {-3, renamed[old]});
      }
    }
  }

  Program program() const {
    Program program{"torch"};
    Graph& graph = program.graph;
    Values values(renamed.size(), -1);
    for (const auto& [place, type] : inputs) values[place] = graph.add_parameter(type);
    int position = 0;  // By it, the profiler charges a kernel to the call that recorded it.
    for (const Tape::Step* step : steps) {
      const Graph& callee = step->function->graph;
      graph.origin =
          std::make_shared<std::string>(text("{} #{}", step->function->name, position++));
      Values arguments;
      for (const int operand : step->operands) {
        const Type wanted = callee.type(callee.parameters()[arguments.size()]);
        arguments.push_back(reinterpret({graph, values[operand]}, wanted).value());
      }
      for (const Scalar& number : step->numbers)
        arguments.push_back(graph.add_parameter({number.dtype, {}}));
      std::ranges::copy(inline_call(graph, callee, arguments), values.begin() + step->first_result);
    }
    for (const auto [place, old, code] : vetoes) {
      const Expr next(graph, values[place]);
      const Expr earlier = reinterpret({graph, values[old]}, graph.type(next.value()));
      values[place] = where(equal(next.with(values[code]), 0), next, earlier).value();
    }
    graph.results = pick(values, results);
    program.scalars = static_cast<int>(graph.parameters().size() - inputs.size());
    program.aliases = each(donors, [&](int input) {
      return input < 0 ? -1 : std::get<Parameter>(graph.producer(values[input]).op).number;
    });
    return program;
  }

  std::vector<const Tape::Step*> steps;
  std::vector<std::pair<int, Type>> inputs;
  std::vector<int> results;
  std::vector<int> donors;  ///< For each result, the input whose memory it may take, or -1.
  std::vector<std::array<int, 3>> vetoes;  ///< A result, the input it replaces, and the code.
  std::vector<int> renamed;
  Ints key;
};

std::shared_ptr<CachedProgram> Programs::program_for(const Work& work) {
  if (auto found = known_[work.key].lock()) return found;
  uint64_t ops = 0;
  for (const Tape::Step* step : work.steps)
    ops = mix(ops, std::hash<std::string>()(step->function->name));
  auto program = device_.programs().get(work.program(), ops);
  known_[work.key] = program;
  if (known_.size() >= next_sweep_) {
    std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_ = 2 * known_.size() + 16;
  }
  return program;
}

std::vector<Buffer> Programs::run(const Tape& tape, const std::vector<int>& wanted) {
  if (wanted.empty()) return {};
  const Work work(tape, wanted);
  const std::shared_ptr<CachedProgram> program = program_for(work);
  std::vector<Argument> arguments;
  for (const auto& [place, type] : work.inputs) {
    Buffer& buffer = tape.places[place].input->buffer;
    buffer.type = type;
    arguments.push_back({&buffer, true});
  }
  for (const Tape::Step* step : work.steps) {
    for (const Scalar& number : step->numbers) arguments.push_back({.number = number});
  }
  try {
    return program->run(arguments).results;
  } catch (const BrokenRun& error) {
    const auto failure = std::make_shared<Failure>(Failure{error});
    for (const int donor : work.donors) {
      if (donor >= 0) tape.places[donor].input->failure = failure;
    }
    throw;
  }
}

}  // namespace anygpu::lazy
