#include "frontends/models/session/prepared_weights.hpp"

#include "ir/subgraph.hpp"

namespace anygpu::inference {
namespace {

constexpr int64_t kMostIdleRuns = 16;

/// The parameters behind the results, and their weights. The others may have symbolic sizes, in a
/// plan that also serves another model of this form.
std::pair<Values, std::vector<const Buffer*>> sources_of(
    const Graph& graph, const Values& results, const std::vector<const Buffer*>& weights) {
  const Values read = filtered(ancestors(graph, results, [](Value /*value*/) { return false; }),
                               [&](Value value) { return graph.producer(value).is<Parameter>(); });
  return {read, mapped(read, [&](Value value) {
            return weights[graph.producer(value).as<Parameter>()->number];
          })};
}

}  // namespace

std::shared_ptr<PreparedWeights::Entry> PreparedWeights::entry_for(
    const Graph& graph, Value result, const std::vector<const Buffer*>& weights) {
  const auto [read, sources] = sources_of(graph, {result}, weights);
  std::weak_ptr<Entry>& known =
      entries_[{digest(Program{"", subgraph(graph, read, {result})}), sources}];
  std::shared_ptr<Entry> entry = known.lock();
  if (!entry) known = entry = std::make_shared<Entry>();
  return entry;
}

std::vector<Argument> PreparedWeights::get(Handle& handle,
                                           const std::shared_ptr<const Graph>& preparation,
                                           const std::vector<const Buffer*>& weights,
                                           bool is_dynamic) {
  if (handle.preparation != preparation) {
    // A plan loses its preparation when memory is short.
    if (!preparation) {
      for (const auto& entry : handle.entries) entry->buffer = {};
    }
    handle = {preparation, mapped(preparation ? preparation->results : Values(), [&](Value result) {
                return entry_for(*preparation, result, weights);
              })};
  }
  const Ints missing = filtered(sequence(std::ssize(handle.entries)),
                                [&](int64_t i) { return !handle.entries[i]->buffer.memory; });
  if (!missing.empty()) {
    const Values results = pick(preparation->results, missing);
    const auto [read, sources] = sources_of(*preparation, results, weights);
    const Program program{text("the weights of {}", name_), subgraph(*preparation, read, results)};
    Outcome outcome =
        device_.programs()
            .get(program, [&] { return is_dynamic; })
            ->run(mapped(sources, [](const Buffer* buffer) { return Argument{buffer}; }));
    for (size_t i = 0; i < missing.size(); ++i)
      computed_.emplace_back(handle.entries[missing[i]])->buffer = std::move(outcome.results[i]);
  }
  return mapped(handle.entries, [&](const std::shared_ptr<Entry>& entry) {
    entry->last_run = run_;
    return Argument{&entry->buffer};
  });
}

void PreparedWeights::start_run() {
  ++run_;
  std::erase_if(computed_, [&](const std::shared_ptr<Entry>& entry) {
    if (run_ - entry->last_run > kMostIdleRuns) entry->buffer = {};
    return !entry->buffer.memory;
  });
  erase_expired(entries_, next_cleanup_);
}

}  // namespace anygpu::inference
