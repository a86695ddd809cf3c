#include "frontends/models/session/session.hpp"

#include <random>

#include "base/hash.hpp"
#include "ir/subgraph.hpp"

namespace anygpu::inference {
namespace {

/// With more, all are traced again. Their programs stay in the cache.
constexpr int64_t kMostStages = 4096;
constexpr size_t kMostInstances = 128;
/// In one run.
constexpr size_t kMostQuestions = 4096;

}  // namespace

/// Values are those of the whole trace.
struct Session::Stage {
  std::weak_ptr<CachedProgram> program;  ///< None if it gives nothing.
  std::vector<const Buffer*> weights;
  std::shared_ptr<PreparedWeights::Handle> prepared = std::make_shared<PreparedWeights::Handle>();
  Values takes;
  Values gives;
  Values wanted;  ///< The one that the host reads, or in the last stage the outputs.
  Value seed = -1;
  bool is_last = false;
  std::vector<std::string> faults;  ///< If there are any, the last that is wanted is the code.
  std::map<std::string, std::shared_ptr<Stage>> next;

  void make_last(const Trace& trace) {
    is_last = true;
    if (trace.fault) faults = trace.faults;
  }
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

std::pair<std::shared_ptr<Session::Stage>, Program> Session::cut_stage(const Trace& trace,
                                                                       const Held& held,
                                                                       const Values& wanted,
                                                                       const Values& live) {
  const Graph& graph = trace.graph;
  auto stage = std::make_shared<Stage>();
  stage->wanted = wanted;
  const auto is_held = [&](Value value) { return held.contains(value); };
  const Values needed = ancestors(graph, wanted, is_held);
  const auto is_needed = [&](Value value) { return std::ranges::binary_search(needed, value); };

  std::map<Value, const Buffer*> weights;
  for (const auto& [tensor, value] : trace.weights) {
    if (!is_needed(value) || is_held(value)) continue;
    if (!weights_.contains(tensor)) {
      const Weight stored = as_on_device(tensor);
      weights_[tensor] = device_.offloader().upload(stored->type, stored->bytes,
                                                    [&] { return movable_weights(); });
      if (tensor->type.bytes() >= Offloader::kSmallest) std::string().swap(tensor->bytes);
    }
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
  const Values parameters =
      concat(mapped(weights, [](const auto& entry) { return entry.first; }), stage->takes);
  Program program{.name = model_.name,
                  .graph = subgraph(graph, parameters, stage->gives),
                  .fixed = static_cast<int>(weights.size())};
  return {std::move(stage), std::move(program)};
}

std::shared_ptr<Session::Stage> Session::make_stage(const Trace& trace, const Held& held,
                                                    const Values& wanted, const Values& live) {
  auto [stage, program] = cut_stage(trace, held, wanted, live);
  const auto is_one_of_many = [&] {
    return device_.programs().has_many_forms(mix(family_, held.size()));
  };
  if (!stage->gives.empty())
    stage->program = running_ = device_.programs().get(program, is_one_of_many);
  return std::move(stage);
}

Values Session::write_model(Trace& trace, const std::vector<Type>& inputs) const {
  trace.contents = [this](const Weight& tensor) {
    const auto found = weights_.find(tensor);
    return found == weights_.end()
               ? *tensor
               : as_on_host(tensor->type, device_.download(found->second).bytes);
  };
  const Values parameters =
      mapped(inputs, [&](const Type& type) { return trace.graph.add_parameter(type); });
  Values wanted = values_of(model_.write(trace, exprs_of(trace.graph, parameters)));
  if (trace.fault) wanted.push_back(trace.fault->value());
  return wanted;
}

std::shared_ptr<Session::Stage> Session::symbolic_stage(const Held& inputs) {
  Form form;
  Ints kind;
  for (const auto& [number, input] : inputs) {
    form.numbers = concat(form.numbers, as_ints(input.type.shape));
    for (const int64_t size : input.type.shape) kind.push_back(std::min<int64_t>(size, 2));
    kind.push_back(-1);
  }
  form.roles.assign(form.numbers.size(), Role::Extent);
  const auto write = [&](std::span<const Size> sizes) {
    const Symbols* symbols = std::ranges::find_if_not(sizes, &Size::is_plain)->formula()->owner;
    const std::vector<Type> types = mapped(inputs, [&](const auto& entry) {
      const Type& type = entry.second.type;
      const auto own =
          std::exchange(sizes, sizes.subspan(type.shape.size())).first(type.shape.size());
      return Type{type.dtype, {own.begin(), own.end()}};
    });
    Trace trace;
    trace.ask = [](Value /*value*/, const Values& /*live*/) -> Tensor {
      fail(Fault::Unsupported, "a size depends on data");
    };
    auto [stage, program] = cut_stage(trace, inputs, write_model(trace, types), {});
    require(!stage->gives.empty(), "it computes nothing");
    stage->make_last(trace);
    symbolic_stages_[symbols] = std::move(stage);
    return std::move(program);
  };
  ShapeFamily& family = families_.try_emplace(kind, device_).first->second;
  std::optional<Instance> instance = family.find(form.numbers);
  if (!instance) instance = family.learn(form, write);
  if (!instance) return nullptr;
  auto stage = std::make_shared<Stage>(*symbolic_stages_.at(instance->symbolic->program.symbols));
  stage->program = running_ =
      instances_.emplace_back(std::make_shared<CachedProgram>(device_, *instance));
  if (instances_.size() > kMostInstances) instances_.pop_front();
  ++stages_;
  return stage;
}

bool Session::take_up(const std::shared_ptr<Stage>& stage) {
  running_ = stage ? stage->program.lock() : nullptr;
  return running_ || (stage && stage->gives.empty());
}

std::vector<Buffer*> Session::movable_weights() {
  std::vector<Buffer*> all;
  all.reserve(weights_.size());
  for (auto& [tensor, buffer] : weights_) all.push_back(&buffer);
  std::ranges::stable_sort(all, {},
                           [](const Buffer* buffer) { return buffer->type.bytes().hint(); });
  return all;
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
    return prepared_.get(*stage.prepared, preparation, stage.weights, program->is_dynamic());
  };
  program->count_use(runs_);
  const auto arguments = mapped(buffers, [](const Buffer* buffer) { return Argument{buffer}; });
  Outcome outcome;
  device_.offloader().with_room([&] { outcome = program->run(arguments, {}, prepared); },
                                [&] { return movable_weights(); });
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
  std::shared_ptr<Stage>* place =
      &first_stages_[mapped(inputs, [](const Buffer& input) { return input.type.shape; })];
  const auto advance = [&] {
    Stage& stage = **place;
    run_stage(stage, held);
    answers.push_back(device_.download(held.at(stage.wanted[0])));
    place = &stage.next[answers.back().bytes];
  };
  bool is_known = take_up(*place);
  for (; is_known && !(*place)->is_last; is_known = take_up(*place)) advance();

  if (!is_known && !asks_) {
    if (std::shared_ptr<Stage> stage = symbolic_stage(held)) {
      *place = std::move(stage);
      is_known = true;
    }
  }
  if (!is_known) {
    Trace trace;
    size_t asked = 0;
    trace.ask = [&](Value value, const Values& live) {
      require(asked < kMostQuestions, "more than {} shapes or conditions depend on data",
              kMostQuestions);
      asks_ = true;
      if (asked == answers.size()) {
        *place = make_stage(trace, held, {value}, live);
        advance();
      }
      return answers[asked++];
    };
    const Values wanted =
        write_model(trace, mapped(inputs, [](const Buffer& input) { return input.type; }));
    *place = make_stage(trace, held, wanted, {});
    (*place)->make_last(trace);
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
