#include "schedule/parameters.hpp"

namespace anygpu {
namespace {

/// On a GPU, vectors only widen loads; in a long body they just multiply the code.
constexpr int kMostVectorizedCost = 160;

bool all_accesses(const Body& body, const std::function<bool(const Step&)>& test) {
  return std::ranges::all_of(body.steps,
                             [&](const Step& step) { return !step.is_access() || test(step); });
}

Fetch choose_fetch(const Body& body, int side, int64_t side_size, int64_t k) {
  for (const int64_t lanes : {4, 2, 1}) {
    for (const bool along_k : {false, true}) {
      const int variable = along_k ? ProductWork::K : side;
      if (all_accesses(body, [&](const Step& load) {
            return is_contiguous(load, variable) &&
                   is_vectorizable(load, variable, along_k ? k : side_size, lanes);
          })) {
        return {along_k, lanes};
      }
    }
  }
  return {};
}

}  // namespace

int64_t choose_lanes(const std::vector<const Body*>& bodies, int variable, int64_t extent,
                     bool generic, const DeviceProfile& device) {
  if (!device.is_cpu && bodies.front()->cost() > kMostVectorizedCost) return 1;
  for (int64_t lanes = device.vector_width; lanes > 1; lanes = generic ? 1 : lanes / 2) {
    int balance = 0;
    for (const Body* body : bodies) {
      for (const Step& step : body->steps) {
        if (step.is_access()) balance += is_vectorizable(step, variable, extent, lanes) ? 1 : -2;
      }
    }
    if (extent % lanes == 0 && balance >= 0) return lanes;
  }
  return 1;
}

void choose_parameters(MapWork& work, bool generic, const DeviceProfile& device) {
  work.items = power_below(std::min<int64_t>(device.max_group_size, device.is_cpu ? 64 : 256));
  for (MapSection& section : work.sections) {
    const int64_t count = section.count.constant();
    // Too few elements to fill a GPU are better spread over items than over lanes.
    const bool is_few = count < device.compute_units * device.lanes_per_unit * device.vector_width;
    if (section.rounds == 1 && !(is_few && (generic || !device.is_cpu))) {
      section.lanes = choose_lanes({&section.body}, 0, count, generic, device);
    }
  }
}

void choose_parameters(ProductWork& work, const Tile& tile, const DeviceProfile& device) {
  work.tile = tile;
  work.row_fetch = choose_fetch(work.rows, ProductWork::M, work.m.constant(), work.k.constant());
  work.column_fetch =
      choose_fetch(work.columns, ProductWork::N, work.n.constant(), work.k.constant());
  work.finish_lanes = std::min(tile.item_columns, tile.depth > 0 ? 4 : device.vector_width);
}

}  // namespace anygpu
