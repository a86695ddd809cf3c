#include "kernel/emit_body.hpp"
#include "kernel/templates.hpp"

namespace anygpu {
namespace {

void emit_stage(Builder& builder, const RowWork& /*work*/, const ReduceWork& stage) {
  emit_kernel(builder, stage);
}

void emit_stage(Builder& builder, const RowWork& work, const MapSection& stage) {
  const Index rows = builder.size(work.rows);
  const Index group = builder.group_id(ceil_div(rows, work.rows_per_group));
  const Index item = builder.item_id(work.rows_per_group * work.items_per_row);
  const Index row = group * work.rows_per_group + item / work.items_per_row;
  const Index vectors = stage.count == work.rows ? 1 : builder.size(work.length) / stage.lanes;
  builder.when(Guard().below(row, rows), [&] {
    const Index first = builder.narrow(row, rows) * vectors;
    builder.loop(
        item % work.items_per_row, vectors, work.items_per_row, 4, [&](const Index& vector) {
          const Index position = (first + vector) * stage.lanes + Builder::lane_index(stage.lanes);
          emit_body(builder, stage.body, {{position}, stage.lanes});
        });
  });
}

}  // namespace

/// A group takes its rows through all stages, so each row comes from memory once and then from the
/// cache. Stages hand their results on through memory, behind a barrier.
void emit_kernel(Builder& builder, const RowWork& work) {
  for (const auto& stage : work.stages) {
    if (&stage != &work.stages.front() && work.items_per_row > 1)
      builder.barrier(Builder::Fence::Global);
    std::visit([&](const auto& kind) { emit_stage(builder, work, kind); }, stage);
  }
}

}  // namespace anygpu
