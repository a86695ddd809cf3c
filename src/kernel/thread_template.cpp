#include "kernel/thread_template.hpp"

#include "base/error.hpp"
#include "kernel/numerics.hpp"
#include "kernel/thread_memory.hpp"
#include "schedule/describe.hpp"

namespace anygpu {
namespace {

using enum DType;
using Kind = ThreadStep::Kind;
/// For each of an item's threads, the condition under which it is at this step, if there is one.
using Mask = std::vector<std::optional<Reg>>;

constexpr int64_t kWarp = 32;
constexpr int64_t kMostThreadsPerItem = 32;

/// A block is `groups` groups of `items` items, each of which runs `copies` threads.
struct Dealing {
  int64_t groups = 1;
  int64_t copies = 1;
  int64_t items = 1;
  /// One CPU's driver takes a branch for all items alike if it lies between a barrier that is
  /// passed under a condition and the next. So barriers stand around all that decides on one. It
  /// also loses count in variables that it finds the same in all items, so none may look so.
  bool guards_against_driver = false;
};

class Threads {
 public:
  Threads(Builder& builder, ThreadMemory& memory, const ThreadCode& code, const UserKernel& kernel,
          Dealing dealing)
      : b_(builder), memory_(memory), code_(code), kernel_(kernel), dealing_(dealing) {}

  /// Returns the local memory that it took.
  int64_t emit() {
    item_ = b_.cast(Fn::Convert, b_.emit(b_.item_id(dealing_.items)), U32);
    const Reg group = b_.cast(Fn::Convert, b_.append({Code::GroupId}), U32);
    block_ = dealing_.groups == 1 ? group : with(Fn::Div, group, dealing_.groups);
    for (int64_t copy = 0; copy < dealing_.copies; ++copy) {
      const Reg part = dealing_.groups == 1 ? word(copy) : with(Fn::Rem, group, dealing_.groups);
      threads_.push_back(dealing_.groups + copy == 1
                             ? item_
                             : b_.apply(Fn::Add, {item_, with(Fn::Mul, part, dealing_.items)}));
      const bool is_full = (copy + 1) * dealing_.groups * dealing_.items <= product(kernel_.block);
      present_.push_back(
          is_full ? std::nullopt
                  : std::optional(with(Fn::Lt, threads_.back(), product(kernel_.block))));
    }
    if (!std::ranges::any_of(code_, &ThreadStep::waits)) {
      for (int64_t copy = 0; copy < dealing_.copies; ++copy)
        when(present_[copy], [&] { alone(0, std::ssize(code_), copy); });
      return 0;
    }
    zero_ = word(0);
    if (dealing_.guards_against_driver) {
      const Reg bound = with(Fn::Mul, b_.append({Code::One, {U32}}), dealing_.items);
      zero_ = b_.apply(Fn::Div, {item_, bound});
      for (auto& is_there : present_) is_there = both(b_, is_there, with(Fn::Eq, zero_, 0));
    }
    const int64_t words = prepare_exchanges();
    together(0, std::ssize(code_), present_);
    return 4 * words;
  }

 private:
  Reg word(int64_t number) { return b_.literal(Scalar::of_integer(U32, number)); }
  Reg with(Fn fn, Reg value, int64_t number) { return b_.apply(fn, {value, word(number)}); }
  Regs operands(int64_t at, int64_t copy) const { return pick(values_[copy], code_[at].operands); }
  void when(std::optional<Reg> condition, const std::function<void()>& body) {
    condition ? b_.when(*condition, body) : body();
  }
  void barrier() { b_.append({Code::Barrier, {}, {}, memory_.loads_written_tensor ? 2 : 0}); }
  void isolate() {
    if (dealing_.guards_against_driver) barrier();
  }
  Reg fetch(Reg index) { return b_.append({Code::Load, {U32}, {index}, exchange_}); }
  void put(Reg index, Reg value) { b_.append({Code::Store, {U32}, {index, value}, exchange_}); }

  bool has_subgroups() const {
    return b_.workarounds().subgroup_size >= kWarp && dealing_.items % kWarp == 0;
  }

  /// The exchange has two words for votes, then two for each lane. Using each pair in turn, one
  /// barrier is enough for an exchange.
  int64_t prepare_exchanges() {
    const bool has_warps = !has_subgroups() && std::ranges::any_of(code_, &ThreadStep::is_exchange);
    const bool votes = std::ranges::any_of(code_, [](const ThreadStep& step) {
      return step.opens_block() && step.waits && step.varies;
    });
    if (!has_warps && !votes) return 0;
    lanes_ = has_warps ? round_up(dealing_.copies * dealing_.items, kWarp) : 0;
    const int64_t words = 2 + 2 * lanes_;
    exchange_ = b_.local_array(U32, words);
    votes_ = b_.variable(zero_);
    half_ = b_.variable(zero_);
    const auto clear = [&](const Index& at) { put(b_.emit(at), word(0)); };
    b_.loop(b_.item_id(dealing_.items), words, dealing_.items, 0, clear);
    barrier();
    return words;
  }

  /// Whether any thread of the block is in the mask.
  Reg any(const Mask& mask) {
    const Reg round = with(Fn::Add, b_.read(votes_), 1);
    b_.assign(votes_, round);
    for (const auto& is_there : mask) when(is_there, [&] { put(with(Fn::And, round, 1), round); });
    barrier();
    return b_.apply(Fn::Eq, {fetch(with(Fn::And, round, 1)), round});
  }

  /// What a thread hands to its warp. In a ballot, that is its own bit.
  Reg offered(int64_t at, int64_t copy, const Mask& mask) {
    Reg value = operands(at, copy)[0];
    if (code_[at].kind == Kind::Ballot)
      value = b_.apply(Fn::ShiftLeft, {value, with(Fn::And, threads_[copy], kWarp - 1)});
    return mask[copy] ? b_.apply(Fn::Select, {mask[copy].value_or(0), value, word(0)}) : value;
  }

  Reg from_subgroup(int64_t at, int64_t copy, Reg value) {
    if (code_[at].kind == Kind::Shuffle)
      return b_.shuffle(
          value, with(Fn::And, b_.apply(Fn::Xor, {operands(at, copy)[1], item_}), kWarp - 1));
    for (int64_t distance = 1; distance < kWarp; distance *= 2)
      value = b_.apply(Fn::Or, {value, b_.shuffle(value, word(distance))});
    return value;
  }

  void exchange(int64_t at, const Mask& mask) {
    if (has_subgroups()) {
      for (int64_t copy = 0; copy < dealing_.copies; ++copy)
        values_[copy][at] = from_subgroup(at, copy, offered(at, copy, mask));
      return;
    }
    const bool shuffles = code_[at].kind == Kind::Shuffle;
    b_.assign(half_, b_.apply(Fn::Sub, {word(lanes_), b_.read(half_)}));
    const Reg first = with(Fn::Add, b_.read(half_), 2);
    for (int64_t copy = 0; copy < dealing_.copies; ++copy)
      put(b_.apply(Fn::Add, {first, threads_[copy]}), offered(at, copy, mask));
    barrier();
    for (int64_t copy = 0; copy < dealing_.copies; ++copy) {
      const Reg warp = b_.apply(Fn::Add, {first, with(Fn::And, threads_[copy], -kWarp)});
      const Reg lane = shuffles ? with(Fn::And, operands(at, copy)[1], kWarp - 1) : word(0);
      Reg result = fetch(b_.apply(Fn::Add, {warp, lane}));
      for (int64_t other = 1; !shuffles && other < kWarp; ++other)
        result = b_.apply(Fn::Or, {result, fetch(with(Fn::Add, warp, other))});
      values_[copy][at] = result;
    }
  }

  /// Narrows the mask to the threads in which the step's operand holds.
  Regs those(int64_t at, const Mask& mask) {
    return mapped(sequence(dealing_.copies),
                  [&](int64_t copy) { return both(b_, mask[copy], operands(at, copy)[0]); });
  }

  /// Steps for all of an item's threads, at a place that all items reach.
  void together(int64_t first, int64_t last, Mask mask, const Regs& running = {}) {
    for (int64_t at = first; at < last; at = code_[at].end + 1) {
      const ThreadStep& step = code_[at];
      if (step.kind == Kind::While && running.empty()) {
        isolate();
        b_.append({Code::While, {}, operands(at, 0)});
        isolate();
      } else if (step.kind == Kind::While) {
        const Regs staying = those(at, mask);
        for (size_t copy = 0; copy < running.size(); ++copy)
          b_.assign(running[copy], staying[copy]);
        mask.assign(staying.begin(), staying.end());
        b_.append({Code::While, {}, {any(mask)}});
        isolate();
      } else if (!step.waits) {
        for (int64_t copy = 0; copy < dealing_.copies; ++copy) {
          if (step.opens_block())
            when(mask[copy], [&] { alone(at, step.end + 1, copy); });
          else
            values_[copy][at] = value_of(at, copy, (step.varies ? mask : present_)[copy]);
        }
      } else if (arms_meet(at)) {
        arms_together(at, mask);
        at = step.end + 1;
      } else if (step.opens_block()) {
        block_together(at, mask);
        isolate();
      } else {
        step.is_exchange() ? exchange(at, mask) : barrier();
      }
    }
  }

  Ints barriers_in(int64_t block) const {
    Ints found;
    for (int64_t at = block; at < code_[block].end; ++at) {
      if (code_[at].kind == Kind::Barrier) found.push_back(at);
    }
    return found;
  }

  /// Whether some warps take an `if` and others its `else`, and both ways have barriers.
  bool arms_meet(int64_t at) const {
    const int64_t next = code_[at].end + 1;
    if (code_[at].kind != Kind::If || next == std::ssize(code_) || code_[next].kind != Kind::If)
      return false;
    const ThreadStep& opposite = code_[code_[next].operands[0]];
    return opposite.follows_thread && opposite.fn == Fn::Not &&
           opposite.operands == code_[at].operands && !barriers_in(at).empty() &&
           !barriers_in(next).empty();
  }

  /// The hardware counts the warps at a barrier, wherever in the source it stands. So the two
  /// arms go from one barrier to the next side by side.
  void arms_together(int64_t first, const Mask& mask) {
    const Ints arms{first, code_[first].end + 1};
    std::vector<Ints> stops;
    for (const int64_t arm : arms) {
      stops.push_back(concat(concat({arm}, barriers_in(arm)), {code_[arm].end}));
      for (int64_t at = arm + 1; at < code_[arm].end; ++at) {
        if (!barriers_in(at).empty() || stops.back().size() != stops[0].size())
          fail(Fault::Unsupported,
               "{} has threads that meet at __syncthreads in both arms of an `if`, which is "
               "supported only if each arm has as many, and none in a loop or a further `if`",
               kernel_.name);
      }
    }
    // The second arm may be the first to use a shared array that the other one names.
    for (int64_t at = first; at < arms[1]; ++at) {
      for (int64_t copy = 0; code_[at].kind == Kind::Shared && copy < dealing_.copies; ++copy)
        values_[copy][at] = value_of(at, copy, std::nullopt);
    }
    for (size_t part = 1; part < stops[0].size(); ++part) {
      if (part > 1) barrier();
      for (size_t i = 0; i < arms.size(); ++i) {
        const Regs inside = those(arms[i], mask);
        together(stops[i][part - 1] + 1, stops[i][part], {inside.begin(), inside.end()});
      }
    }
  }

  bool is_under_mask(int64_t at) const {
    return std::ranges::any_of(std::span(code_).first(at), [&](const ThreadStep& block) {
      return block.end > at && block.varies;
    });
  }

  void block_together(int64_t at, const Mask& mask) {
    const ThreadStep& step = code_[at];
    isolate();
    if (!step.varies) {
      // A loop that no thread comes to need not end.
      const bool may_be_empty = step.kind == Kind::Loop && is_under_mask(at);
      const auto run = [&] {
        if (may_be_empty) isolate();
        b_.append(step.kind == Kind::If ? Instruction{Code::If, {}, operands(at, 0), 1}
                                        : Instruction{Code::Loop, {}, {}, step.number});
        b_.block([&] {
          isolate();
          together(at + 1, step.end, mask);
          isolate();
        });
        if (may_be_empty) isolate();
      };
      if (may_be_empty) b_.append({Code::If, {}, {any(mask)}, 1});
      may_be_empty ? b_.block(run) : run();
    } else if (step.kind == Kind::If) {
      const Regs inside = those(at, mask);
      together(at + 1, step.end, {inside.begin(), inside.end()});
    } else {
      const Regs running = mapped(mask, [&](std::optional<Reg> is_there) {
        return b_.variable(is_there.value_or(b_.literal({Pred, 1})));
      });
      b_.append({Code::Loop});
      b_.block([&] {
        together(at + 1, step.end,
                 mapped(running, [&](Reg one) { return std::optional(b_.read(one)); }), running);
      });
    }
  }

  /// Steps of one thread that wait for no other, as they stand.
  void alone(int64_t first, int64_t last, int64_t copy) {
    for (int64_t at = first; at < last; at = code_[at].end + 1) {
      const ThreadStep& step = code_[at];
      if (step.kind == Kind::While) {
        b_.append({Code::While, {}, operands(at, copy)});
      } else if (step.opens_block()) {
        b_.append(
            {step.kind == Kind::If ? Code::If : Code::Loop, {}, operands(at, copy), step.number});
        b_.block([&] { alone(at + 1, step.end, copy); });
      } else {
        values_[copy][at] = value_of(at, copy, std::nullopt);
      }
    }
  }

  Reg value_of(int64_t at, int64_t copy, std::optional<Reg> condition) {
    const ThreadStep& step = code_[at];
    switch (step.kind) {
      case Kind::Literal: return b_.literal({step.dtype, static_cast<uint64_t>(step.number)});
      case Kind::Position: return position(step.number / 3, step.number % 3, copy);
      case Kind::Apply: return apply(step, operands(at, copy));
      default: break;
    }
    if (step.is_access()) return memory_.access(step, operands(at, copy), copy, condition);
    return memory_.address(at);
  }

  Reg position(int64_t which, int64_t axis, int64_t copy) {
    const bool is_in_block = which % 2 == 0;
    const Ints& sizes = is_in_block ? kernel_.block : kernel_.grid;
    const auto size = [&](int64_t dim) {
      return is_in_block || sizes[dim] == 1 ? word(sizes[dim]) : b_.argument(static_cast<int>(dim));
    };
    if (which >= 2) return size(axis);
    if (sizes[axis] == 1) return word(0);
    Reg rest = is_in_block ? threads_[copy] : block_;
    for (int64_t dim = 0; dim < axis; ++dim) rest = b_.apply(Fn::Div, {rest, size(dim)});
    return product(sublist(sizes, axis + 1)) == 1 ? rest : b_.apply(Fn::Rem, {rest, size(axis)});
  }

  Reg apply(const ThreadStep& step, Regs in) {
    const DType from = code_[step.operands.back()].dtype;
    if (step.is_index && is_signed(from) && bytes_of(from) >= 4 &&
        contains(std::array{Fn::Add, Fn::Sub, Fn::Mul}, step.fn))
      return without_overflow(b_, step.fn, in);
    // The driver's conversions of float16 take vectors.
    if (step.fn == Fn::Bitcast && !b_.workarounds().keeps_to_registers) {
      if (from == F16) return b_.lane(b_.float16_bits(b_.spread(in[0], 2)), 0);
      if (step.dtype == F16)
        return b_.lane(b_.append({Code::FromFloat16, {F32, 2}, {b_.spread(in[0], 2)}}), 0);
    }
    // A product and a sum are one operation, as they are for the compilers that such code knows.
    for (size_t side = 0; from == F32 && (step.fn == Fn::Add || step.fn == Fn::Sub) && side < 2;
         ++side) {
      const Instruction made = b_.instruction(in[side]);
      if (made.code != Code::Apply || made.fn != Fn::Mul) continue;
      in[side] = made.operands[0];
      if (step.fn == Fn::Sub) in[1] = b_.apply(Fn::Neg, {in[1]});
      return b_.multiply_add(in[side], made.operands[1], in[1 - side]);
    }
    return emit_function(b_, step.fn, from, step.dtype, in);
  }

  Builder& b_;
  ThreadMemory& memory_;
  const ThreadCode& code_;
  const UserKernel& kernel_;
  Dealing dealing_;
  std::vector<Regs> values_ = std::vector<Regs>(dealing_.copies, Regs(code_.size()));
  Regs threads_;  ///< The number in its block of each of the item's threads.
  Mask present_;  ///< Which of them the block has.
  Reg item_ = 0, zero_ = 0, block_ = 0, votes_ = 0, half_ = 0;
  int exchange_ = 0;
  int64_t lanes_ = 0;
};

}  // namespace

GeneratedKernel generate(const UserKernel& kernel, const std::vector<Type>& operands,
                         int64_t written, const DeviceProfile& device) {
  const ThreadCode code = read_thread_code(kernel, written);
  const int64_t threads = product(kernel.block);
  const int64_t parts = ceil_div(threads, device.max_group_size);
  const bool cooperates = std::ranges::any_of(
      code, [](const ThreadStep& step) { return step.waits || step.kind == Kind::Shared; });
  const Dealing dealing{cooperates ? 1 : parts, cooperates ? parts : 1, ceil_div(threads, parts),
                        device.is_cpu};
  if (dealing.copies > kMostThreadsPerItem)
    fail(Fault::Unsupported, "{} has blocks of {} threads, and {} runs at most {} together",
         kernel.name, threads, device.name, kMostThreadsPerItem * device.max_group_size);
  // The grid's sizes and the pointers' offsets are arguments, so one build serves them all.
  const Ints arguments = concat(kernel.grid, kernel.offsets);
  Kernel frame{.workarounds = workarounds_for(device)};
  for (const int64_t bits : arguments) frame.arguments.push_back({U32, bits});
  Builder builder(frame, {});
  ThreadMemory memory(builder, code, kernel, operands, written, dealing.copies, device);
  const int64_t local_bytes =
      memory.shared_bytes + Threads(builder, memory, code, kernel, dealing).emit();
  if (device.local_bytes > 0 && local_bytes > device.local_bytes)
    fail(Fault::Unsupported, "{} needs {} bytes of shared memory, and {} has {}", kernel.name,
         local_bytes, device.name, device.local_bytes);
  return {builder.take_code(),
          product(kernel.grid) * dealing.groups,
          memory.tensors,
          {arguments.begin(), arguments.end()}};
}

}  // namespace anygpu
