#include "compiler/compile.hpp"

#include "base/error.hpp"
#include "base/interrupt.hpp"
#include "base/log.hpp"
#include "compiler/budget.hpp"
#include "compiler/chunks.hpp"
#include "compiler/planner.hpp"
#include "compiler/share_pointers.hpp"
#include "ir/printer.hpp"
#include "ir/symbols.hpp"
#include "passes/passes.hpp"

namespace anygpu {
namespace {

/// A result can take over a parameter's buffer only if it has that type, and only one can.
Aliases usable_aliases(const Program& program) {
  const Graph& graph = program.graph;
  Aliases aliases(graph.results.size(), -1);
  for (size_t i = 0; i < program.aliases.size(); ++i) {
    const int parameter = program.aliases[i];
    if (parameter < 0 || contains(aliases, parameter)) continue;
    if (graph.bytes(graph.parameters().at(parameter)) == graph.bytes(graph.results.at(i))) {
      aliases[i] = parameter;
    }
  }
  return aliases;
}

/// Takes a graph from pass to pass, and shows it on the way if ANYGPU_DEBUG asks for that.
struct Pipeline {
  const Program& program;
  Graph graph = program.graph;

  template <class Pass, class... Settings>
  void run(std::string_view name, Pass pass, Settings&&... settings) {
    graph = pass(std::move(graph), std::forward<Settings>(settings)...);
    stop_if_interrupted();
    if (!program.is_quiet && debugging("graph"))
      say(text("{} after {}:\n{}", program.name, name, show(graph)));
  }
};

size_t count_nodes(const Graph& graph) {
  size_t count = graph.nodes().size();
  for (const Node& node : graph.nodes()) {
    for (const Graph& region : node.regions) count += count_nodes(region);
  }
  return count;
}

/// The stages from the primitives that have templates to the plan.
Plan plan_lowered(Pipeline passes, const Aliases& aliases, int scalars, const DeviceProfile& device,
                  const Strategy& strategy, Slicing slicing) {
  const TileChooser tiles = [&](const ProductSize& size, Splitting splitting) {
    return strategy.tile_for(size, splitting, device);
  };
  const bool is_symbolic = passes.program.symbols != nullptr;
  slicing = {std::min(slicing.largest, device.max_allocation_bytes),
             std::min(slicing.piece, device.max_allocation_bytes / 8)};
  const size_t unsliced = count_nodes(passes.graph);
  if (!is_symbolic) passes.run("slice_tensors", slice_tensors, device, slicing, aliases);
  // Pieces save memory only in the right order, which is not looked for without a budget.
  const bool needs_order = strategy.budget == 0 && count_nodes(passes.graph) != unsliced;
  auto products = isolate_products(is_symbolic ? Graph() : passes.graph);
  passes.run("order_reductions", order_reductions, device);
  passes.run("split_sums", split_sums, device, tiles);
  passes.run("read_results", read_results);

  Plan plan = fuse_into_launches(
      passes.graph, aliases, scalars, device,
      {strategy.specialization, tiles, needs_order ? device.memory_bytes / 2 : strategy.budget});
  plan.products = std::move(products);
  if (is_symbolic) return plan;
  place_temporaries(plan, std::min(strategy.arena_limit, device.max_allocation_bytes));
  share_pointers(plan);
  return plan;
}

void bind_launches(Commands& commands, const Binding& binding) {
  for (Command& command : commands) {
    if (auto* launch = std::get_if<Launch>(&command.action)) {
      launch->groups = binding(launch->groups);
      launch->scalars = binding(std::move(launch->scalars));
      const Cost cost = launch->cost;
      const int64_t points = binding(cost.points);
      const double growth = static_cast<double>(points) /
                            static_cast<double>(std::max<int64_t>(cost.points.hint(), 1));
      launch->cost = {cost.flops * growth, binding(cost.bytes), cost.seconds * growth, points};
    } else if (auto* loop = std::get_if<Repeat>(&command.action)) {
      if (loop->trips) loop->trips = binding(*loop->trips);
      bind_launches(loop->condition, binding);
      bind_launches(loop->body, binding);
    } else if (auto* choice = std::get_if<Choose>(&command.action)) {
      for (Commands& branch : choice->branches) bind_launches(branch, binding);
    }
  }
}

}  // namespace

Plan compile(const Program& program, const DeviceProfile& device, const Strategy& strategy) {
  const bool has_room = strategy.favour == Favour::Speed;
  Graph preparation;

  Pipeline passes{program};
  passes.run("import", erase_encodings);
  if (has_room) passes.run("flatten_branches", flatten_branches, device);
  passes.run("simplify", simplify, strategy.fold_constants);
  passes.run("select_unpacked_slices", select_unpacked_slices);
  passes.run("widen_scatters", widen_scatters);
  passes.run("sort_scatters", sort_scatters, device);
  passes.run("analyze_loops", analyze_loops);
  passes.run("unroll_layers", unroll_layers, device);
  if (has_room) passes.run("hoist_products", hoist_products, device);
  if (has_room) passes.run("batch_trips", batch_trips, device);
  passes.run("fuse_attention", fuse_attention, device, strategy.attention);
  passes.run("block_attention", block_attention, device, strategy.favour);
  passes.run("move_channels_last", move_channels_last);
  passes.run("factor_sums", factor_sums);
  if (strategy.allow_winograd) passes.run("use_winograd", use_winograd, device);
  passes.run("lower_convolutions", lower_convolutions, device);
  passes.run("simplify", simplify, false);
  passes.run("tile_integer_products", tile_integer_products, device);
  passes.run("lower_contractions", lower_contractions, device);
  passes.run("simplify", simplify, false);
  Aliases aliases = usable_aliases(program);
  passes.run("split_into_chunks", split_into_chunks, aliases, device);
  // Further chunks stand where the numbers from the host and the prepared weights would.
  const bool has_chunks = passes.graph.parameters().size() > program.graph.parameters().size();
  if (has_room && program.fixed > 0 && !has_chunks)
    passes.run("hoist_fixed_work", hoist_fixed_work, program.fixed, preparation);

  const int scalars = has_chunks ? 0 : program.scalars;
  const std::optional<Slicing> slicing = program.symbols == nullptr && strategy.budget == 0
                                             ? slicing_to_try(passes.graph)
                                             : std::nullopt;
  std::optional<Plan> sliced;
  if (slicing) sliced = plan_lowered(passes, aliases, scalars, device, strategy, *slicing);
  Plan plan = plan_lowered(std::move(passes), aliases, scalars, device, strategy, strategy.slicing);
  if (sliced && saves_for_nothing(*sliced, plan, device)) plan = std::move(*sliced);
  if (!preparation.results.empty()) plan.preparation = std::make_shared<Graph>(preparation);
  return plan;
}

Plan bound(Plan plan, const Binding& binding, const DeviceProfile& device) {
  for (Slot& slot : plan.slots) slot.type.shape = binding(std::move(slot.type.shape));
  bind_launches(plan.commands, binding);
  place_temporaries(plan, std::min(Strategy().arena_limit, device.max_allocation_bytes));
  return plan;
}

}  // namespace anygpu
