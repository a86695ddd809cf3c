#include "codegen/emit_body.hpp"
#include "codegen/templates.hpp"

namespace anygpu {

/// An item takes one vector of positions. Each section has a run of groups to itself.
void emit_kernel(Builder& builder, const MapWork& work) {
  const auto vectors_of = [&](const MapSection& one) {
    return builder.size(one.count) / one.lanes;
  };
  Index groups;
  for (const MapSection& one : work.sections)
    groups = groups + ceil_div(vectors_of(one), work.items);
  const Index group = builder.group_id(groups);
  const Index item = builder.item_id(work.items);

  Index first_group;
  for (const MapSection& section : work.sections) {
    const Index vectors = vectors_of(section);
    const Index vector = (group - first_group) * work.items + item;
    builder.when(Guard().non_negative(group - first_group).below(vector, vectors), [&] {
      const Index position =
          builder.narrow(vector, vectors) * section.lanes + Builder::lane_index(section.lanes);
      builder.loop(0, builder.size(section.rounds), 1, 0, [&](const Index& round) {
        emit_body(builder, section.body, {{position, round}, section.lanes});
      });
    });
    first_group = first_group + ceil_div(vectors, work.items);
  }
}

}  // namespace anygpu
