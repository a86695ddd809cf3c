#include "frontends/models/session/session.hpp"

#include <random>

#include "base/hash.hpp"
#include "ir/subgraph.hpp"

namespace anygpu::inference {
namespace {

/// With more, all are traced again. Their programs stay in the cache.
constexpr int64_t kMostStages = 4096;
/// In one run.
constexpr size_t kMostQuestions = 4096;

}  // namespace

/// Values are those of the whole trace.
struct Session::Stage {
  std::weak_ptr<CachedProgram> program;  ///< None if it gives nothing.
  std::vector<const Buffer*> weights;
  PreparedWeights::Handle prepared;
  Values takes;
  Values gives;
  Values wanted;  ///< The one that the host reads, or in the last stage the outputs.
  Value seed = -1;
  bool is_last = false;
  std::vector<std::string> faults;  ///< If there are any, the last that is wanted is the code.
  std::map<std::string, std::unique_ptr<Stage>> next;
};

Session::Session(Device& device, Model model)
    : device_(device),
      model_(std::move(model)),
      prepared_(device, model_.name),
      seed_(std::random_device()()) {}

Session::~Session() = default;

void Session::check(const std::vector<Buffer>& inputs) const {
  require(inputs.size() == model_.inputs.size(), "the model takes {} inputs, not {}",
          model_.inputs.size(), inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = model_.inputs[i];
    const Type& type = inputs[i].type;
    require(inputs[i].device == &device_, "an input lies on another device than the model");
    const auto fits = [](const Dimension& dim, int64_t size) {
      return dim.size < 0 || dim.size == size;
    };
    require(type.dtype == port.dtype &&
                (!port.dims || std::ranges::equal(*port.dims, type.shape, fits)),
            "the input '{}' must be {}, not {}", port.name, show(port), show(type));
  }
}

std::unique_ptr<Session::Stage> Session::make_stage(const Trace& trace, const Held& held,
                                                    const Values& wanted, const Values& live) {
  const Graph& graph = trace.graph;
  auto stage = std::make_unique<Stage>();
  stage->wanted = wanted;
  const auto is_held = [&](Value value) { return held.contains(value); };
  const Values needed = ancestors(graph, wanted, is_held);
  const auto is_needed = [&](Value value) { return std::ranges::binary_search(needed, value); };

  std::map<Value, const Buffer*> weights;
  for (const auto& [tensor, value] : trace.weights) {
    if (!is_needed(value) || is_held(value)) continue;
    if (!weights_.contains(tensor)) weights_[tensor] = device_.upload(tensor->type, tensor->bytes);
    weights[value] = &weights_[tensor];
  }
  stage->weights = mapped(weights, [](const auto& entry) { return entry.second; });
  stage->takes = filtered(
      needed, [&](Value value) { return is_held(value) || value == trace.seed_parameter; });
  if (contains(stage->takes, trace.seed_parameter)) stage->seed = trace.seed_parameter;

  // What is computed on the way and not kept is computed again where a later stage needs it.
  const auto is_worth_keeping = [&](Value value) {
    return is_needed(value) && !graph.producer(value).is<Parameter, Splat, Constant, Iota>();
  };
  for (const Value value : concat(wanted, filtered(live, is_worth_keeping))) {
    if (!is_held(value)) add_once(stage->gives, value);
  }
  ++stages_;
  if (stage->gives.empty()) return stage;

  const Values parameters =
      concat(mapped(weights, [](const auto& entry) { return entry.first; }), stage->takes);
  stage->program = running_ = device_.programs().get(
      {.name = model_.name,
       .graph = subgraph(graph, parameters, stage->gives),
       .fixed = static_cast<int>(weights.size())},
      [&] { return device_.programs().has_many_forms(mix(family_, held.size())); });
  return stage;
}

bool Session::take_up(const std::unique_ptr<Stage>& stage) {
  running_ = stage ? stage->program.lock() : nullptr;
  return running_ || (stage && stage->gives.empty());
}

void Session::run_stage(Stage& stage, Held& held) {
  const std::shared_ptr<CachedProgram> program = std::move(running_);
  if (stage.gives.empty()) return;
  if (stage.seed >= 0 && !held.contains(stage.seed)) {
    held[stage.seed] =
        device_.upload({DType::U64, {}}, std::bit_cast<std::array<char, 8>>(++seed_));
  }
  const auto buffers =
      concat(stage.weights,
             mapped(stage.takes, [&](Value value) { return &std::as_const(held).at(value); }));
  const Preparer prepared = [&](const std::shared_ptr<const Graph>& preparation) {
    return prepared_.get(stage.prepared, preparation, stage.weights, program->is_dynamic());
  };
  program->count_use(runs_);
  Outcome outcome = program->run(
      mapped(buffers, [](const Buffer* buffer) { return Argument{buffer}; }), {}, prepared);
  for (size_t i = 0; i < stage.gives.size(); ++i)
    held[stage.gives[i]] = std::move(outcome.results[i]);
}

std::vector<Buffer> Session::run(const std::vector<Buffer>& inputs) {
  check(inputs);
  const std::scoped_lock lock(mutex_);
  if (stages_ > kMostStages) {
    first_stages_.clear();
    stages_ = 0;
  }
  ++runs_;
  prepared_.start_run();
  Held held;
  for (int i = 0; i < std::ssize(inputs); ++i) held[i] = inputs[i];
  std::vector<Tensor> answers;
  std::unique_ptr<Stage>* place =
      &first_stages_[mapped(inputs, [](const Buffer& input) { return input.type.shape; })];
  const auto advance = [&] {
    Stage& stage = **place;
    run_stage(stage, held);
    answers.push_back(device_.download(held.at(stage.wanted[0])));
    place = &stage.next[answers.back().bytes];
  };
  bool is_known = take_up(*place);
  for (; is_known && !(*place)->is_last; is_known = take_up(*place)) advance();

  if (!is_known) {
    Trace trace;
    size_t asked = 0;
    trace.ask = [&](Value value, const Values& live) {
      require(asked < kMostQuestions, "more than {} shapes or conditions depend on data",
              kMostQuestions);
      if (asked == answers.size()) {
        *place = make_stage(trace, held, {value}, live);
        advance();
      }
      return answers[asked++];
    };
    const Values parameters =
        mapped(inputs, [&](const Buffer& input) { return trace.graph.add_parameter(input.type); });
    Values wanted = values_of(model_.write(trace, exprs_of(trace.graph, parameters)));
    if (trace.fault) wanted.push_back(trace.fault->value());
    *place = make_stage(trace, held, wanted, {});
    (*place)->is_last = true;
    if (trace.fault) (*place)->faults = trace.faults;
  }

  Stage& last = **place;
  run_stage(last, held);
  if (!last.faults.empty()) {
    const int64_t code = device_.download(held.at(last.wanted.back())).at(0).integer();
    if (code != 0) fail(Fault::InvalidInput, "{}", last.faults.at(code - 1));
  }
  return mapped(sublist(last.wanted, 0, model_.outputs.size()),
                [&](Value value) { return held.at(value); });
}

}  // namespace anygpu::inference
