#include "schedule/reduction_layout.hpp"

#include <set>

#include "schedule/duration.hpp"
#include "schedule/parameters.hpp"

namespace anygpu {
namespace {

/// Up to this many terms are written out, as in a pooling window or a depthwise filter.
constexpr int64_t kMostUnrolled = 36;
/// A run's code takes long to build, which only large reductions earn back.
constexpr int64_t kLeastTermsInRuns = 256;
constexpr int64_t kLeastPointsInRuns = int64_t{1} << 16;
constexpr int64_t kMostCostOfRun = 8192;
constexpr int64_t kItemsWithRuns = 128;
/// Of the results that an item keeps through a long sum, in the block of a filter's gradient.
constexpr int64_t kLargestBlock = 9;

/// Items enough to hide the latency of memory.
int64_t items_to_fill(const DeviceProfile& device) {
  return device.is_cpu ? 2 * device.compute_units
                       : 8 * device.compute_units * device.lanes_per_unit;
}

int64_t group_limit(const DeviceProfile& device) {
  return power_below(std::min<int64_t>(device.max_group_size, 256));
}

bool can_share_results(const Reduce& op, const DeviceProfile& device) {
  return !op.ordered && !device.is_cpu && device.local_bytes > 0;
}

/// The loads that an item makes for each of its results, if it computes a block of them.
double loads_per_result(const ReduceWork& work, int64_t unrolled_terms) {
  const int64_t size = product(work.layout.block);
  const Index block = Index::axis(0, work.results.constant() / size);
  const Index outer = Index::axis(1, work.terms.constant() / unrolled_terms) * unrolled_terms;
  std::set<std::pair<int, Index>> loads;
  for (int64_t offset = 0; offset < size; ++offset) {
    const Index position = position_in_block(work, block, offset);
    for (const Step& step : work.element.steps) {
      // What is the same for all terms of a long sum is loaded once anyway.
      const bool is_rare = work.terms.constant().hint() > kMostUnrolled && !step.index.mentions(1);
      if (step.kind != Step::Kind::Load || is_rare) continue;
      const Index address = step.index.substitute(0, position);
      for (int64_t term = 0; term < unrolled_terms; ++term) {
        loads.emplace(step.number, address.substitute(1, outer + term));
      }
    }
  }
  return static_cast<double>(loads.size()) / static_cast<double>(size);
}

/// Blocks the dimensions of the results along which most loads are shared, if any are.
Ints choose_block(ReduceWork work, const ReductionLayout& layout, int64_t unrolled_terms,
                  int64_t most) {
  if (most < 2) return {};
  const size_t rank = work.result_shape.size();
  const size_t free_dims = layout.along_rows || rank == 0 ? rank : rank - 1;
  Ints best(rank, 1);
  for (Ints before; best != before;) {
    work.layout.block = before = best;
    double least = 0.85 * loads_per_result(work, unrolled_terms);
    for (size_t dim = free_dims; dim-- > 0;) {
      int64_t size = before[dim] > 1 ? 1 : most / product(before);
      while (size > 1 && !surely_divides(size, work.result_shape[dim])) --size;
      if (size <= 1) continue;
      work.layout.block = before;
      work.layout.block[dim] = size;
      if (const double loads = loads_per_result(work, unrolled_terms); loads < least) {
        least = loads;
        best = work.layout.block;
      }
    }
  }
  return product(best) > 1 ? best : Ints();
}

/// How many terms fill a wide load, where long rows have under 32 bits for each, as the weights of
/// a product with one vector do. Else 1.
int64_t choose_run(const ReduceWork& work, const DeviceProfile& device) {
  const Size terms = work.terms.constant();
  const int64_t points = work.results.constant().hint() * terms.hint();
  const Step* load = widest_load(work.element);
  if (load == nullptr || load->index.is_constant() || !terms.is_plain() ||
      !is_plain(work.result_shape) || terms < kLeastTermsInRuns || points < kLeastPointsInRuns ||
      emulated_cost(work.element, device) > 0 || (device.is_cpu && !is_integer(load->dtype)))
    return 1;
  const int64_t bits = (load->index.range().high.hint() + 1) * bits_of(load->dtype) / points;
  if (bits > 16 || std::abs(stride_along(*load, 1)) > 1) return 1;
  // Numbers that are looked up take more registers.
  const bool looks_up = std::ranges::count(work.element.steps, Step::Kind::Bind, &Step::kind) > 0;
  const int64_t most = std::min({looks_up ? 16 : int64_t{32}, kMostCostOfRun / work.element.cost(),
                                 160 / std::max<int64_t>(bits, 1)});
  const int64_t run = std::gcd(terms.hint(), power_below(most));
  return run >= 8 ? run : 1;
}

void nest_loops(ReductionLayout& layout, const Ints& term_shape) {
  layout.loops = filtered(term_shape, [](int64_t size) { return size > 1; });
  int64_t written = 1;
  for (size_t loop = layout.loops.size(); loop-- > 0; ++layout.unrolled) {
    written *= layout.loops[loop];
    if (written > kMostUnrolled) break;
  }
}

}  // namespace

int64_t state_bytes(const ReduceWork& work) {
  int64_t bytes = 0;
  for (const int result : work.start.results) {
    bytes += std::max<int64_t>(bytes_of(work.start.steps[result].dtype), 4);
  }
  return bytes;
}

bool reduces_rows(const Shape& shape, const Ints& dims) {
  for (size_t dim = shape.size(); dim-- > 0;) {
    if (shape[dim] != 1) return contains(dims, static_cast<int64_t>(dim));
  }
  return false;
}

bool outlasts_launch(const Type& type, const DeviceProfile& device) {
  return !device.is_cpu && static_cast<double>(4 * type.bytes().hint()) >
                               device.seconds_per_launch * device.bytes_per_second;
}

int64_t reduction_part_length(const Shape& shape, const Reduce& op, bool shares_loads,
                              const DeviceProfile& device) {
  const int64_t terms = product(pick(shape, op.dims)).hint();
  const int64_t results = product(shape).hint() / terms;
  if (op.ordered) return terms;
  const bool rows = reduces_rows(shape, op.dims);
  const int64_t lanes = rows ? 1 : std::min(results, device.vector_width);
  const int64_t vectors =
      ceil_div(results, shares_loads && !rows && !device.is_cpu ? lanes * kLargestBlock : lanes);
  // How many items can share a result without a second kernel, and how long a sum is worth one.
  int64_t sharing = 1;
  if (can_share_results(op, device)) sharing = group_limit(device) / (rows ? 1 : 8);
  const int64_t worth_splitting = device.is_cpu ? 2048 : 64 * sharing;
  if (terms < worth_splitting) return terms;
  int64_t parts =
      std::min(items_to_fill(device) / (vectors * sharing), 8 * terms / worth_splitting);
  parts = std::min<int64_t>(parts, 512);
  // One item's running sum also loses accuracy as it grows.
  parts = std::max(parts, terms / (1024 * sharing));
  if (parts < 2) return terms;
  // Parts of equal length need no bounds check.
  const int64_t step = rows ? device.vector_width : 1;
  for (int64_t count = parts; 2 * count > parts; --count) {
    if (terms % (count * step) == 0 && count > 1) return terms / count;
  }
  return round_up(ceil_div(terms, parts), step);
}

ReductionLayout choose_layout(const ReduceWork& work, const Shape& shape, const Reduce& op,
                              bool generic, const DeviceProfile& device) {
  const int64_t results = work.results.constant().hint();
  const int64_t terms = work.terms.constant().hint();
  const int64_t limit = group_limit(device);
  ReductionLayout layout;
  layout.along_rows = reduces_rows(shape, op.dims) && !op.ordered && terms > 8;
  layout.lanes = layout.along_rows
                     ? choose_lanes({&work.element}, 1, work.terms.constant(), generic, device)
                     : choose_lanes({&work.element, &work.finish}, 0, work.results.constant(),
                                    generic, device);
  // Short sums too few to fill a GPU are better spread over items than over lanes.
  const bool is_few = results < device.compute_units * device.lanes_per_unit * device.vector_width;
  if (is_few && !device.is_cpu && !layout.along_rows && terms <= kMostUnrolled) layout.lanes = 1;
  if (layout.along_rows && !generic) layout.run = choose_run(work, device);
  if (layout.run > 1) {
    layout.lanes = 1;
    // A compiler that has no registers for a product's longer loops has none for more terms here.
    const int64_t most_terms = 16 * std::min<int64_t>(device.unrolled_terms, 8);
    const int64_t shared = is_integer(widest_load(work.element)->dtype) ? 4 : 2;
    const int64_t most = std::min({shared, most_terms / layout.run,
                                   kMostCostOfRun / (layout.run * work.element.cost()),
                                   256 * results / items_to_fill(device)});
    layout.block = choose_block(work, layout, layout.run, most);
  }
  const bool may_block = !generic && !layout.along_rows && is_plain(work.result_shape) &&
                         !work.result_shape.empty() && work.result_shape.back() % layout.lanes == 0;
  const int64_t result_lanes = layout.along_rows ? 1 : layout.lanes;
  const bool is_shared = can_share_results(op, device) && terms > kMostUnrolled &&
                         results / result_lanes < items_to_fill(device);
  if (may_block && is_shared) {
    // As long as the items that may share each block still keep the device busy.
    const int64_t sharing = std::min(limit / 8, terms / 4);
    const int64_t most =
        std::min(kLargestBlock * 16 / std::max<int64_t>(state_bytes(work) * layout.lanes, 16),
                 4 * sharing * results / result_lanes / items_to_fill(device));
    layout.block = choose_block(work, layout, 1, most);
  }
  const int64_t vectors = results / result_lanes / product(layout.block);
  const int64_t steps = layout.along_rows ? terms / (layout.lanes * layout.run) : terms;

  if (can_share_results(op, device)) {
    // Neighbouring items should read at least 128 bytes in a row.
    const int64_t wanted = std::min(items_to_fill(device) / vectors, steps / 4);
    const int64_t side_by_side =
        std::min(power_above(vectors), std::max<int64_t>(32 / layout.lanes, 1));
    if (layout.run > 1) {
      // A run has loads enough on their way. Short loops then leave more items to hide the waits.
      layout.term_items = std::min({power_below(steps), limit, kItemsWithRuns});
    } else if (layout.along_rows) {
      layout.term_items =
          std::min(power_below(std::max(wanted, std::min<int64_t>(steps, 32))), limit);
    } else if (terms > (is_few && op.dims.size() == 1 ? 8 : kMostUnrolled)) {
      layout.term_items = power_below(std::min(wanted, limit / side_by_side));
    }
    if (generic && layout.term_items > 1) {
      layout.term_items =
          layout.along_rows ? std::min<int64_t>(limit, 64) : power_below(limit / 16);
    }
  }
  const int64_t items = layout.run > 1 ? std::min(limit, kItemsWithRuns) : limit;
  layout.result_items = device.is_cpu ? 1 : items / layout.term_items;
  if (!generic) {
    // Smaller groups, until there is one for each compute unit.
    while (layout.result_items * layout.term_items > 64 && layout.result_items > 8 &&
           vectors < layout.result_items * device.compute_units) {
      layout.result_items /= 2;
    }
    layout.result_items = std::min(layout.result_items, power_above(vectors));
  }
  const int64_t item_bytes = state_bytes(work) * result_lanes * product(layout.block);
  const auto local_bytes = [&] {
    return layout.term_items > 1 ? layout.result_items * layout.term_items * item_bytes : 0;
  };
  while (local_bytes() > device.local_bytes) layout.term_items /= 2;
  if (generic || layout.along_rows || layout.term_items > 1) return layout;

  if (is_plain(work.term_shape)) nest_loops(layout, as_ints(work.term_shape));
  if (may_block && layout.block.empty()) {
    const int64_t most = std::min({int64_t{4}, 64 / item_bytes * (device.is_cpu ? 4 : 1),
                                   4 * vectors / items_to_fill(device)});
    const Ints written = sublist(layout.loops, layout.loops.size() - layout.unrolled);
    layout.block = choose_block(work, layout, product(written), most);
  }
  return layout;
}

Index position_in_block(const ReduceWork& work, const Index& block, int64_t offset) {
  const Shape sizes = as_shape(work.layout.block);
  if (sizes.empty()) return block;
  Shape grid = work.result_shape;
  for (size_t dim = 0; dim < grid.size(); ++dim) grid[dim] /= sizes[dim];
  Coordinates at = unflatten(block, grid);
  const Coordinates inside = unflatten(offset, sizes);
  for (size_t dim = 0; dim < grid.size(); ++dim) at[dim] = at[dim] * sizes[dim] + inside[dim];
  return flatten(at, work.result_shape);
}

}  // namespace anygpu
