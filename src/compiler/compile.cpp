#include "compiler/compile.hpp"

#include "base/error.hpp"
#include "base/interrupt.hpp"
#include "base/log.hpp"
#include "compiler/planner.hpp"
#include "ir/printer.hpp"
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

}  // namespace

Plan compile(const Program& program, const DeviceProfile& device, const CompileOptions& options) {
  const TileChooser choose = options.choose_tile
                                 ? options.choose_tile
                                 : [&](const ProductSize& size, Splitting splitting) {
                                     return choose_tile(size, splitting, device);
                                   };
  const auto shows = [&](const char* topic) { return !options.is_quiet && debugging(topic); };
  Graph graph;
  const auto take = [&] { return std::exchange(graph, {}); };
  const auto after = [&](std::string_view stage, Graph next) {
    stop_if_interrupted();
    graph = std::move(next);
    if (shows("graph")) say(text("{} after {}:\n{}", program.name, stage, show(graph)));
  };
  after("import", erase_encodings(program.graph));
  if (!options.is_lean) after("flatten_branches", flatten_branches(take(), device));
  after("simplify", simplify(take(), options.fold_constants));
  after("widen_scatters", widen_scatters(take()));
  after("analyze_loops", analyze_loops(take()));
  if (!options.is_lean) after("hoist_products", hoist_products(take(), device));
  if (options.attention && !options.is_one_of_many) {
    after("fuse_attention",
          fuse_attention(take(), device,
                         options.is_lean ? Fusing::ToSaveMemory : *options.attention));
  }
  after("block_attention", block_attention(take(), device, options.is_lean));
  after("move_channels_last", move_channels_last(take()));
  after("factor_sums", factor_sums(take()));
  if (options.allow_winograd && !options.is_lean && !options.is_one_of_many)
    after("use_winograd", use_winograd(take(), device));
  after("lower_convolutions", simplify(lower_convolutions(take(), device), false));
  after("lower_contractions", simplify(lower_contractions(take(), device), false));
  Graph preparation;
  if (program.fixed > 0 && !options.is_lean)
    after("hoist_fixed_work", hoist_fixed_work(graph, program.fixed, preparation));
  if (options.products != nullptr) *options.products = isolate_products(graph);
  const TileChooser unsplit = [&](const ProductSize& size, Splitting /*splitting*/) {
    return TileChoice{choose(size, Splitting::Done).tile, size.k};
  };
  after("split_sums", split_sums(take(), device, options.is_lean ? unsplit : choose));

  Plan plan =
      make_plan(graph, usable_aliases(program), program.scalars, device,
                {options.is_one_of_many ? Specialization::Never : options.specialization, choose},
                std::min(options.arena_limit, device.max_allocation_bytes));
  plan.preparation = std::move(preparation);
  if (shows("kernels")) say(text("kernels of {}:\n{}", program.name, program_text(plan.kernels)));
  if (shows("plan")) say(text("plan of {}:\n{}", program.name, show(plan)));
  return plan;
}

}  // namespace anygpu
