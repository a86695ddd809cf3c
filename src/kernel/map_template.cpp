#include "kernel/emit_body.hpp"
#include "kernel/templates.hpp"

namespace anygpu {
namespace {

/// How a section's vectors are dealt out to groups and items.
class Dealing {
 public:
  Dealing(const Builder& builder, const MapSection& section, int64_t items)
      : vectors_(builder.size(section.count) / (section.lanes * (section.twins > 0 ? 2 : 1))),
        items_(items),
        width_(builder.size(section.row_length) / section.lanes),
        across_(std::min(items, 32 / section.lanes)) {}

  Index groups() const {
    if (width_ == 0) return ceil_div(vectors_, items_);
    return ceil_div(rows(), items_ / across_) * ceil_div(width_, across_);
  }

  /// Adds to the guard that the item has a vector.
  Index vector(const Index& group, const Index& item, Guard& guard) const {
    if (width_ == 0) {
      guard.below(group * items_ + item, vectors_);
      return group * items_ + item;
    }
    // A group takes a square, in which neighbouring items read along one side and write along the
    // other, so that both use whole lines of the cache.
    const int64_t down = items_ / across_;
    const int64_t run = std::min<int64_t>(down, 8);
    const Index squares = ceil_div(width_, across_);
    const Index row = group / squares * down + item / (run * across_) * run + item % run;
    const Index column = group % squares * across_ + item / run % across_;
    guard.below(row, rows()).below(column, width_);
    return row * width_ + column;
  }

  const Index& vectors() const { return vectors_; }

 private:
  Index rows() const { return vectors_ / width_; }

  Index vectors_;
  int64_t items_;
  Index width_;
  int64_t across_;
};

/// A scatter's rounds are cut into turns, of which this is one.
void emit_vector(Builder& builder, const MapSection& section, const Index& vector,
                 const Index& turn, int64_t turns) {
  const Index position = vector * section.lanes + Builder::lane_index(section.lanes);
  if (const int64_t run = section.twins; run > 0) {
    const int64_t vectors = run / section.lanes;
    const Index first = vector / vectors * (2 * run) + vector % vectors * section.lanes +
                        Builder::lane_index(section.lanes);
    for (const Index& at : {first, first + run})
      emit_body(builder, section.body,
                {.axes = {at, 0}, .lanes = section.lanes, .is_in_run = true});
    return;
  }
  const Index rounds = builder.size(section.rounds);
  const Index length = ceil_div(rounds, turns);
  builder.loop(0, length, 1, 0, [&](const Index& step) {
    const Index round = turn * length + step;
    const auto emit = [&](const Index& at) {
      emit_body(builder, section.body, {{position, at}, section.lanes});
    };
    if (turns == 1) {
      emit(round);
    } else {
      builder.when(Guard().below(round, rounds), [&] { emit(builder.narrow(round, rounds)); });
    }
  });
}

}  // namespace

/// An item takes one vector of positions. Each section has a run of groups to itself.
void emit_kernel(Builder& builder, const MapWork& work) {
  Index groups;
  for (const MapSection& section : work.sections)
    groups = groups + Dealing(builder, section, work.items).groups();
  const Index number = builder.group_id(groups * work.turns);
  const Index group = work.turns == 1 ? number : number % groups;
  const Index turn = work.turns == 1 ? 0 : number / groups;
  const Index item = builder.item_id(work.items);

  Index first_group;
  for (const MapSection& section : work.sections) {
    const Dealing dealing(builder, section, work.items);
    const auto emit_group = [&](const Index& own, Guard is_mine) {
      const Index vector = dealing.vector(own, item, is_mine);
      builder.when(is_mine, [&] {
        emit_vector(builder, section, builder.narrow(vector, dealing.vectors()), turn, work.turns);
      });
    };
    const Index own = group - first_group;
    if (first_group.is_constant()) {
      emit_group(own, Guard().non_negative(own));
    } else {
      // Its range is too wide to be divided, until it is known to lie in the section.
      builder.when(Guard().non_negative(own).below(own, dealing.groups()),
                   [&] { emit_group(builder.narrow(own, dealing.groups()), {}); });
    }
    first_group = first_group + dealing.groups();
  }
}

}  // namespace anygpu
