#include "kernel/emit_body.hpp"
#include "kernel/numerics.hpp"
#include "kernel/scaled_terms.hpp"
#include "kernel/templates.hpp"
#include "schedule/reduction_layout.hpp"

namespace anygpu {
namespace {

/// An item keeps running values for a block of results and takes its share of their terms. The
/// items that share a result then meet pairwise, always in the same order. Pooling
/// and depthwise convolution are the case of one item a result, with the window written out.
class ReduceTemplate {
 public:
  ReduceTemplate(Builder& builder, const ReduceWork& work)
      : b_(builder), work_(work), layout_(work.layout) {}

  void emit(const std::optional<Index>& given_group) {
    const int64_t block_size = product(layout_.block);
    const int64_t result_lanes = layout_.along_rows ? 1 : layout_.lanes;
    const Index vectors = b_.size(work_.results) / (block_size * result_lanes);
    const Index group =
        given_group ? *given_group : b_.group_id(ceil_div(vectors, layout_.result_items));
    item_ = b_.item_id(layout_.result_items * layout_.term_items);
    term_item_ = layout_.along_rows ? item_ % layout_.term_items : item_ / layout_.result_items;
    const Index vector =
        group * layout_.result_items +
        (layout_.along_rows ? item_ / layout_.term_items : item_ % layout_.result_items);
    Guard exists = Guard().below(vector, vectors);
    const Index block =
        b_.narrow(vector, vectors) * result_lanes + Builder::lane_index(result_lanes);

    if (layout_.run > 1 && layout_.term_items > 1)
      element_ = with_local_tables(b_, element_, item_, layout_.result_items * layout_.term_items);
    const Regs start = emit_body(b_, work_.start, {});
    for (int64_t offset = 0; offset < block_size; ++offset) {
      positions_.push_back(position_in_block(work_, block, offset));
      running_.push_back(
          mapped(start, [&](Reg first) { return b_.variable(b_.spread(first, layout_.lanes)); }));
    }
    b_.when(exists, [&] { take_terms(); });
    if (layout_.along_rows && layout_.lanes > 1) fold_lanes();
    if (layout_.term_items > 1) fold_items();
    b_.when(exists.below(term_item_, 1), [&] {
      for (int64_t offset = 0; offset < block_size; ++offset) {
        emit_body(b_, work_.finish, {{positions_[offset]}, result_lanes, {}, values(offset)});
      }
    });
  }

 private:
  Regs values(size_t offset) {
    return mapped(running_[offset], [&](Reg variable) { return b_.read(variable); });
  }

  Regs combine(const Regs& running, const Regs& terms) {
    return emit_body(b_, work_.combine, {.inputs = concat(running, terms)});
  }

  void accumulate(size_t offset, const Regs& terms) {
    const Regs next = mapped(combine(values(offset), terms), [&](Reg sum) { return fused(sum); });
    for (size_t i = 0; i < next.size(); ++i) b_.assign(running_[offset][i], next[i]);
  }

  /// Whether the running value with that number is a sum of its terms, and of nothing else.
  bool is_sum(size_t number) const {
    const std::vector<Step>& steps = work_.combine.steps;
    const Step& last = steps[work_.combine.results[number]];
    const auto is_input = [&](size_t operand, size_t input) {
      const Step& step = steps[last.operands[operand]];
      return step.kind == Step::Kind::Input && std::cmp_equal(step.number, input);
    };
    return last.kind == Step::Kind::Apply && last.fn == Fn::Add && is_input(0, number) &&
           is_input(1, work_.combine.results.size() + number);
  }

  void accumulate_run(size_t offset, const std::vector<Regs>& run) {
    const Ints numbers = sequence(std::ssize(running_[offset]));
    const Step* load = run.size() > 1 ? widest_load(element_) : nullptr;
    if (load != nullptr && is_integer(load->dtype) &&
        std::ranges::all_of(numbers, [&](int64_t i) { return is_sum(i); })) {
      const auto totals = mapped(numbers, [&](int64_t i) {
        return add_scaled_terms(b_, mapped(run, [&](const Regs& terms) { return terms[i]; }),
                                b_.read(running_[offset][i]));
      });
      if (!contains(totals, std::nullopt)) {
        for (const int64_t i : numbers) b_.assign(running_[offset][i], totals[i].value_or(-1));
        return;
      }
    }
    for (const Regs& terms : run) accumulate(offset, terms);
  }

  /// running + a * b as one instruction.
  Reg fused(Reg sum) {
    const auto is = [&](Reg reg, Fn fn) {
      const Instruction& made = b_.instruction(reg);
      return made.code == Code::Apply && made.fn == fn && is_float(made.type.dtype);
    };
    if (!is(sum, Fn::Add) || !is(b_.instruction(sum).operands[1], Fn::Mul)) return sum;
    const Regs parts = b_.instruction(sum).operands;
    const Regs factors = b_.instruction(parts[1]).operands;
    return b_.multiply_add(factors[0], factors[1], parts[0]);
  }

  void take_terms() {
    const int64_t term_lanes = layout_.along_rows ? layout_.lanes : 1;
    const int64_t run = layout_.run;
    const auto take = [&](const Index& step) {
      for (size_t offset = 0; offset < positions_.size(); ++offset) {
        accumulate_run(offset, mapped(sequence(run), [&](int64_t next) {
                         const Index term =
                             (step * run + next) * term_lanes + Builder::lane_index(term_lanes);
                         return emit_body(b_, element_,
                                          {.axes = {positions_[offset], term},
                                           .lanes = layout_.lanes,
                                           .is_in_run = run > 1});
                       }));
      }
    };
    if (!layout_.loops.empty()) {
      b_.nest(layout_.loops, layout_.unrolled, take);
      return;
    }
    // Unrolled, several loads are on their way at once.
    const bool is_short = work_.element.cost() * std::ssize(positions_) * run <= 32;
    const int64_t unroll = is_short ? 4 : 1;
    b_.loop(term_item_, b_.size(work_.terms) / (term_lanes * run), layout_.term_items, unroll,
            take);
  }

  void fold_lanes() {
    const Regs vectors = values(0);
    auto lanes = mapped(sequence(layout_.lanes), [&](int64_t lane) {
      return mapped(vectors, [&](Reg vector) { return b_.lane(vector, lane); });
    });
    for (int64_t half = layout_.lanes / 2; half > 0; half /= 2) {
      for (int64_t i = 0; i < half; ++i) lanes[i] = combine(lanes[i], lanes[i + half]);
    }
    running_[0] = mapped(lanes[0], [&](Reg value) { return b_.variable(value); });
  }

  /// Items of one subgroup shuffle their values. Others go through local memory first.
  void fold_items() {
    const int64_t stride = layout_.along_rows ? 1 : layout_.result_items;
    const int64_t subgroup = b_.workarounds().subgroup_size;
    const bool can_shuffle =
        layout_.result_items * layout_.term_items % subgroup == 0 && subgroup % stride == 0 &&
        std::ranges::all_of(running_[0],
                            [&](Reg reg) { return bytes_of(b_.type(reg).dtype) == 4; });
    const int64_t near = can_shuffle ? std::min(subgroup / stride, layout_.term_items) : 1;
    if (near < layout_.term_items) fold_in_local_memory(stride, near);
    for (int64_t half = near / 2; half > 0; half /= 2) {
      const Reg distance = b_.literal(Scalar::of_integer(DType::U32, half * stride));
      for (size_t offset = 0; offset < running_.size(); ++offset)
        accumulate(offset,
                   mapped(values(offset), [&](Reg own) { return b_.shuffle(own, distance); }));
    }
  }

  /// Until the values are with the first `left` items of each result.
  void fold_in_local_memory(int64_t stride, int64_t left) {
    const int64_t items = layout_.result_items * layout_.term_items;
    const int64_t lanes = b_.type(running_[0][0]).lanes;
    const std::vector<DType> dtypes =
        mapped(running_[0], [&](Reg reg) { return b_.type(reg).dtype; });
    const auto arrays = mapped(dtypes, [&](DType dtype) {
      return b_.local_array(memory_type(b_, dtype), std::ssize(running_) * items * lanes);
    });
    const auto address = [&](size_t offset, const Index& item) {
      return (item + static_cast<int64_t>(offset) * items) * lanes;
    };
    const auto publish = [&](size_t offset) {
      const Regs mine = values(offset);
      for (size_t i = 0; i < mine.size(); ++i) {
        b_.store(arrays[i], address(offset, item_), to_memory(b_, mine[i], dtypes[i]));
      }
    };
    for (size_t offset = 0; offset < running_.size(); ++offset) publish(offset);
    for (int64_t half = layout_.term_items / 2; half >= left; half /= 2) {
      b_.barrier();
      const Index partner = item_ + half * stride;
      b_.when(Guard().below(term_item_, half), [&] {
        for (size_t offset = 0; offset < running_.size(); ++offset) {
          accumulate(offset, mapped(sequence(std::ssize(arrays)), [&](int64_t i) {
                       const Reg theirs = b_.load(arrays[i], address(offset, partner), lanes);
                       return from_memory(b_, theirs, dtypes[i]);
                     }));
          if (half > left) publish(offset);
        }
      });
    }
  }

  Builder& b_;
  const ReduceWork& work_;
  const ReductionLayout& layout_;
  Body element_ = work_.element;
  Index item_;
  Index term_item_;
  Coordinates positions_;      ///< Of each result in the block.
  std::vector<Regs> running_;  ///< The variables of each.
};

}  // namespace

void emit_kernel(Builder& builder, const ReduceWork& work) {
  ReduceTemplate(builder, work).emit(std::nullopt);
}

void emit_reduction(Builder& builder, const ReduceWork& work, const Index& group) {
  ReduceTemplate(builder, work).emit(group);
}

}  // namespace anygpu
