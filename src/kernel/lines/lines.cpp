#include "kernel/lines/lines.hpp"

#include "kernel/numerics.hpp"
#include "kernel/templates.hpp"

namespace anygpu {

GroupLine::GroupLine(Builder& builder, const LineWork& work, const Index& number,
                     const Index& blocks)
    : lanes(work.lanes) {
  const int64_t width = work.across ? work.lanes : 1;
  const Index vectors = builder.size(work.inner) / width;
  const Index count = builder.size(work.outer) * blocks * vectors;
  const Index wanted = builder.group_id(ceil_div(count, work.lines)) * work.lines + number;
  exists.below(wanted, count);
  const Index line = builder.narrow(wanted, count);
  outer = line / vectors / blocks;
  block = line / vectors % blocks;
  inner = line % vectors * width + Builder::lane_index(width);
}

Site GroupLine::at(const Index& position, Regs inputs) const {
  return {{outer, position, inner}, lanes, exists, std::move(inputs)};
}

Totals totals_among(Builder& builder, int64_t items, const Neighbours& neighbours, Regs own,
                    const Regs& identity, const Combine& combine) {
  const Index& number = neighbours.number;
  const int64_t count = neighbours.count;
  if (count == 1) return {identity, own};
  const Ints values = sequence(std::ssize(own));
  const auto dtypes = mapped(own, [&](Reg reg) { return builder.type(reg).dtype; });
  const auto arrays = mapped(dtypes, [&](DType dtype) {
    return builder.local_array(memory_type(builder, dtype), 3 * items);
  });
  Index place;
  const auto publish = [&](int64_t third) {
    place = builder.item_id(items) + third * items;
    for (const int64_t i : values)
      builder.store(arrays[i], place, to_memory(builder, own[i], dtypes[i]));
    builder.barrier();
  };
  const auto published = [&](const Index& ahead, const Guard& guard) {
    return mapped(values, [&](int64_t i) {
      return from_memory(
          builder, builder.load(arrays[i], place + ahead * neighbours.stride, 1, guard), dtypes[i]);
    });
  };
  const auto chosen = [&](const Guard& guard, const Regs& yes, const Regs& no) {
    const Reg holds = builder.emit(guard).value_or(-1);
    return mapped(values,
                  [&](int64_t i) { return builder.apply(Fn::Select, {holds, yes[i], no[i]}); });
  };

  // Each round makes an item's total reach four times as far back. No third of the arrays is
  // written again before a barrier has followed its last read.
  for (int64_t reach = 1, round = 0; reach < count; reach *= 4, ++round) {
    publish(round % 2);
    for (int64_t back = reach; back < std::min(4 * reach, count); back += reach) {
      const Guard is_there = Guard().non_negative(number - back);
      own = chosen(is_there, combine(published(-back, is_there), own), own);
    }
  }
  publish(2);
  const Guard is_later = Guard().non_negative(number - 1);
  return {chosen(is_later, published(-1, is_later), identity), published(count - 1 - number, {})};
}

void emit_kernel(Builder& builder, const LineWork& work) {
  std::visit([&](const auto& op) { emit_lines(builder, work, op); }, work.op);
}

}  // namespace anygpu
