#include "kernel/emit_body.hpp"
#include "kernel/numerics.hpp"
#include "kernel/templates.hpp"

namespace anygpu {
namespace {

void emit_stage(Builder& builder, int64_t items, const MapSection& map) {
  const int64_t unroll = items > 1 && map.body.cost() <= 64 ? 4 : 1;
  builder.loop(builder.item_id(items), map.count, items, unroll, [&](const Index& position) {
    builder.loop(0, map.rounds, 1, 0,
                 [&](const Index& round) { emit_body(builder, map.body, {{position, round}}); });
  });
}

/// Where items share a result there is one turn, so that their room in local memory is used once.
void emit_stage(Builder& builder, int64_t /*items*/, const ReduceWork& work) {
  builder.loop(0, ceil_div(work.results, work.layout.result_items), 1, 1,
               [&](const Index& turn) { emit_reduction(builder, work, turn); });
}

}  // namespace

/// A group loads its part of the state, takes it through all trips, and stores it.
void emit_kernel(Builder& builder, const LoopWork& work) {
  const auto barrier = [&] {
    if (work.items > 1) builder.barrier();
  };
  Builder::Frame& frame = builder.frame;
  frame.group = builder.group_id(builder.size(work.groups));
  frame.arrays = mapped(work.arrays, [&](const LoopWork::Array& array) {
    // Local memory cannot be declared as float16.
    const DType held = memory_type(builder, array.dtype);
    return builder.local_array(held == DType::F16 ? DType::F32 : held, array.elements);
  });
  const Index trips = Index::variable(builder.argument(0), {0, LoopWork::kMostTrips});

  for (const MapSection& map : work.before) emit_stage(builder, work.items, map);
  barrier();
  builder.loop(0, trips, 1, 1, [&](const Index& trip) {
    frame.trip = trip;
    // Even between stages that need none: without it, one driver drops a stage's stores.
    for (const Stage& stage : work.stages) {
      std::visit([&](const auto& kind) { emit_stage(builder, work.items, kind); }, stage);
      barrier();
    }
  });
  frame.trip = trips;
  for (const MapSection& map : work.after) emit_stage(builder, work.items, map);
}

}  // namespace anygpu
