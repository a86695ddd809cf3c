#include "kernel/lines/lines.hpp"
#include "kernel/numerics.hpp"
#include "kernel/templates.hpp"

namespace anygpu {
namespace {

/// Each item gives its run of a row, and gets one vector in turn of those that the row's items
/// hold. Stores that fill only a part of a cache's sector take twice as long.
std::vector<Regs> dealt_in_turn(Builder& builder, const LineWork& work,
                                const std::vector<Regs>& run) {
  constexpr int64_t banks = 32;
  const auto padded = [](const Index& place) { return place + place / banks; };
  const int64_t sharing = work.items / work.lines;
  const Index item = builder.item_id(work.items);
  const Ints values = sequence(std::ssize(run[0]));
  const auto dtypes = mapped(run[0], [&](Reg reg) { return builder.type(reg).dtype; });
  const auto arrays = mapped(values, [&](int64_t i) {
    const int array = builder.local_array(memory_type(builder, dtypes[i]),
                                          padded(work.items * work.run).constant());
    for (int64_t at = 0; at < work.run; ++at)
      builder.store(array, padded(item * work.run + at), to_memory(builder, run[at][i], dtypes[i]));
    return array;
  });
  builder.barrier();
  return mapped(sequence(work.run), [&](int64_t at) {
    const Index place = item / sharing * sharing * work.run +
                        (at / work.lanes * sharing + item % sharing) * work.lanes + at % work.lanes;
    return mapped(values, [&](int64_t i) {
      return from_memory(builder, builder.load(arrays[i], padded(place), 1), dtypes[i]);
    });
  });
}

}  // namespace

/// In each trip, an item takes a run of its line and makes that run's own totals. It then learns
/// the total of all before, from the other items of the line and from the last trip.
void emit_lines(Builder& builder, const LineWork& work, const Scan& op) {
  const int64_t sharing = work.items / work.lines;
  const Index item = builder.item_id(work.items);
  const Neighbours neighbours{work.across ? item / work.lines : item % sharing, sharing,
                              work.across ? work.lines : 1};
  const Index length = builder.size(work.length);
  const GroupLine line(builder, work, work.across ? item % work.lines : item / sharing,
                       op.block > 0 ? ceil_div(length, op.block) : 1);
  const Combine combine = [&](const Regs& earlier, const Regs& later) {
    return emit_body(builder, work.combine, {.inputs = concat(earlier, later)});
  };
  const int64_t along = work.across ? 1 : work.lanes;
  const Regs identity = emit_body(builder, work.start, {});
  const Regs carried = mapped(identity, [&](Reg first) {
    return builder.variable(builder.spread(first, work.lanes / along));
  });

  const Index trips = ceil_div(op.block > 0 ? op.block : length, sharing * work.run);
  builder.loop(0, trips, 1, 1, [&](const Index& trip) {
    const Index first = line.block * op.block + trip * sharing * work.run;
    const Index own_run = neighbours.number * work.run;
    // What lies beyond the end spoils only totals that lie there too.
    const auto site = [&](const Index& offset, Regs inputs) {
      const Index position = first + offset + Builder::lane_index(along);
      Site found = line.at(position, std::move(inputs));
      found.guard.below(position, length);
      return found;
    };
    std::vector<Regs> totals;
    for (int64_t offset = 0; offset < work.run; offset += along) {
      const Regs vectors = emit_body(builder, work.element, site(own_run + offset, {}));
      for (int64_t lane = 0; lane < along; ++lane) {
        const Regs terms =
            mapped(vectors, [&](Reg all) { return along > 1 ? builder.lane(all, lane) : all; });
        totals.push_back(totals.empty() ? terms : combine(totals.back(), terms));
      }
    }
    const Totals others =
        totals_among(builder, work.items, neighbours, totals.back(), identity, combine);
    const Regs earlier = mapped(carried, [&](Reg variable) { return builder.read(variable); });
    const Regs before = sharing > 1 ? combine(earlier, others.before) : earlier;
    for (Regs& own : totals) own = combine(before, own);
    const bool is_dealt_anew = sharing > 1 && !work.across && work.run > along;
    if (is_dealt_anew) totals = dealt_in_turn(builder, work, totals);
    for (int64_t offset = 0; offset < work.run; offset += along) {
      const Regs vectors = mapped(sequence(std::ssize(before)), [&](int64_t i) {
        return builder.pack(mapped(sublist(totals, offset, offset + along),
                                   [&](const Regs& one) { return one[i]; }));
      });
      const Index place =
          is_dealt_anew ? neighbours.number * along + offset * sharing : own_run + offset;
      emit_body(builder, work.finish, site(place, vectors));
    }
    const Regs next = combine(earlier, others.all);
    for (size_t i = 0; i < next.size(); ++i) builder.assign(carried[i], next[i]);
  });
}

}  // namespace anygpu
