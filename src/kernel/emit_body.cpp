#include "kernel/emit_body.hpp"

#include "kernel/numerics.hpp"

namespace anygpu {
namespace {

using Kind = Step::Kind;

/// Tensors start at multiples of this, and their memory ends at one.
constexpr int64_t kWindowBytes = 16;

class BodyEmitter {
 public:
  BodyEmitter(Builder& builder, const Site& site) : b_(builder), site_(site) {}

  Regs run(const Body& body) {
    for (const Step& step : body.steps)
      regs_.push_back(emit(step, step.operands.empty() ? step : body.steps[step.operands.back()]));
    return pick(regs_, body.results);
  }

  /// A truth value for the guard, which is in the builder's variables.
  Reg test(const Guard& guard) {
    const auto scalar = [&](const Guard& bounds) {
      return b_.emit(bounds).value_or(b_.literal({DType::Pred, 1}));
    };
    if (const auto common = same_in_all_lanes(guard)) return scalar(*common);
    return by_lane([&](int64_t lane) { return scalar(in_lane(guard, lane)); });
  }

 private:
  Reg emit(const Step& step, const Step& last_operand) {
    const Regs operands = pick(regs_, step.operands);
    switch (step.kind) {
      case Kind::Literal: return b_.literal(step.literal);
      case Kind::Argument: return b_.argument(step.number);
      case Kind::Input: return site_.inputs.at(step.number);
      case Kind::Test: return test(place(step.guard));
      case Kind::Apply: return emit_function(b_, step.fn, last_operand.dtype, step.dtype, operands);
      case Kind::Position: return position(place(step.index), step.dtype);
      case Kind::LocalLoad:
      case Kind::Load: return from_memory(b_, load(step), step.dtype);
      case Kind::LocalStore:
      case Kind::Store: store(step, to_memory(b_, operands[0], step.dtype)); break;
      case Kind::Bind: bound_[step.number] = b_.as_index(operands[0], step.range); break;
    }
    return -1;
  }

  /// From the body's variables to the builder's.
  Index place(const Index& index) const {
    return index.substitute([&](const Atom& variable) {
      if (variable.variable >= kFirstArgument) return b_.argument_index(variable);
      if (variable.variable >= kFirstDynamic) return bound_.at(variable.variable);
      if (variable.variable == LoopWork::kGroup) return b_.frame.group;
      if (variable.variable == LoopWork::kTrip) return b_.frame.trip;
      return site_.axes.at(variable.variable);
    });
  }
  Guard place(const Guard& guard) const {
    return guard.transform([&](const Index& bound) { return place(bound); });
  }

  /// Whether it uses an index that was loaded as a vector.
  bool is_gathered(const Index& index) const {
    return std::ranges::any_of(bound_, [&](const auto& entry) {
      if (entry.second.is_constant()) return false;
      const Reg reg = entry.second.terms().front().atom->variable;
      return b_.type(reg).lanes > 1 && index.mentions(reg);
    });
  }

  std::optional<int64_t> lane_stride(const Index& index) const {
    return is_gathered(index) ? std::nullopt : index.stride(Builder::kLane);
  }

  std::optional<Guard> same_in_all_lanes(const Guard& guard) const {
    Guard common;
    for (Index bound : guard.bounds()) {
      if (lane_stride(bound) != 0) bound = bound / site_.lanes;
      if (lane_stride(bound) != 0) return std::nullopt;
      common.non_negative(bound);
    }
    return common;
  }

  Index in_lane(const Index& index, int64_t lane) const {
    return index.substitute([&](const Atom& variable) -> Index {
      if (variable.variable == Builder::kLane) return lane;
      return Index::variable(b_.lane(variable.variable, lane), variable.range);
    });
  }
  Guard in_lane(const Guard& guard, int64_t lane) const {
    return guard.transform([&](const Index& bound) { return in_lane(bound, lane); });
  }

  Reg by_lane(const std::function<Reg(int64_t)>& scalar) {
    return b_.pack(mapped(sequence(site_.lanes), scalar));
  }

  Reg position(const Index& index, DType dtype) {
    const auto scalar = [&](const Index& at) { return b_.cast(Fn::Convert, b_.emit(at), dtype); };
    if (lane_stride(index) == 0) return scalar(index);
    return by_lane([&](int64_t lane) { return scalar(in_lane(index, lane)); });
  }

  int memory_of(const Step& step) {
    return step.is_local() ? b_.frame.arrays.at(step.number)
                           : b_.tensor(step.number, memory_type(b_, step.dtype));
  }

  /// Picks the elements from one aligned load, in a run or where lanes share a few bytes.
  std::optional<Reg> from_window(int memory, DType dtype, const Index& address,
                                 const Guard& guard) {
    if (is_gathered(address) || guard.never() || !b_.is_read_only(memory)) return std::nullopt;
    const std::optional<int64_t> stride = lane_stride(address);
    const Index base = in_lane(address, 0) - in_lane(address, 0).constant();
    const int64_t width = std::gcd(base.divisor(), kWindowBytes / bytes_of(dtype));
    // A vector of bytes that is not aligned would be loaded byte by byte.
    const bool is_astride = stride == 1 && bytes_of(dtype) == 1 && width < site_.lanes;
    const bool shares_bytes = stride != 0 && stride != 1 && is_integer(dtype);
    if (width == 1 || (!site_.is_in_run && !is_astride && !shares_bytes)) return std::nullopt;
    Ints offsets;
    for (int64_t lane = 0; lane < site_.lanes; ++lane) {
      const Index offset = in_lane(address, lane) - base;
      if (!offset.is_constant() || !offset.is_plain()) return std::nullopt;
      offsets.push_back(offset.constant());
    }
    const auto start = [&](int64_t offset) { return floor_div(offset, width) * width; };
    const auto is_in_first = [&](int64_t offset) { return start(offset) == start(offsets[0]); };
    if (!is_astride && !std::ranges::all_of(offsets, is_in_first)) return std::nullopt;
    return by_lane([&](int64_t lane) {
      const int64_t first = start(offsets[lane]);
      return element_of(b_.load(memory, base + first, width, guard), offsets[lane] - first);
    });
  }

  /// Narrow integers are cut from whole words, since compilers load their vectors in pieces.
  Reg element_of(Reg window, int64_t number) {
    const RegType type = b_.type(window);
    const int64_t bytes = bytes_of(type.dtype);
    if (bytes >= 4) return b_.lane(window, number);
    const DType word = integer_type(std::min<int64_t>(bytes * type.lanes, 4), false);
    const int64_t per_word = bytes_of(word) / bytes;
    const Reg held = b_.cast(
        Fn::Convert, b_.lane(b_.cast(Fn::Bitcast, window, word), number / per_word), DType::U32);
    const Reg shifted =
        b_.apply(Fn::ShiftRight,
                 {held, b_.literal(Scalar::of_integer(DType::U32, number % per_word * 8 * bytes))});
    return b_.cast(Fn::Bitcast, b_.cast(Fn::Convert, shifted, integer_type(bytes, false)),
                   type.dtype);
  }

  Reg load(const Step& step) {
    const int memory = memory_of(step);
    const Index address = place(step.index);
    const Guard guard = place(step.guard).also(site_.guard);
    if (const auto common = same_in_all_lanes(guard)) {
      if (const auto picked =
              step.is_local() ? std::nullopt : from_window(memory, step.dtype, address, *common))
        return *picked;
      if (lane_stride(address) == 0) return b_.load(memory, address, 1, *common);
      if (lane_stride(address) == 1)
        return b_.load(memory, in_lane(address, 0), site_.lanes, *common);
    }
    return by_lane([&](int64_t lane) {
      return b_.load(memory, in_lane(address, lane), 1, in_lane(guard, lane));
    });
  }

  void store(const Step& step, Reg value) {
    const int memory = memory_of(step);
    const Index address = place(step.index);
    const Guard guard = place(step.guard).also(site_.guard);
    if (step.is_atomic) {
      for (int64_t lane = 0; lane < site_.lanes; ++lane) {
        b_.when(in_lane(guard, lane), [&] {
          const Regs operands{b_.emit(in_lane(address, lane)), b_.lane(value, lane)};
          b_.append({Code::Atomic, {step.dtype}, operands, memory, step.fn});
        });
      }
      return;
    }
    if (const auto common = same_in_all_lanes(guard); common && lane_stride(address) == 1) {
      b_.store(memory, in_lane(address, 0), b_.spread(value, site_.lanes), *common);
      return;
    }
    for (int64_t lane = 0; lane < site_.lanes; ++lane) {
      b_.store(memory, in_lane(address, lane), b_.lane(value, lane), in_lane(guard, lane));
    }
  }

  Builder& b_;
  const Site& site_;
  Regs regs_;
  std::map<int, Index> bound_;
};

}  // namespace

Regs emit_body(Builder& builder, const Body& body, const Site& site) {
  return BodyEmitter(builder, site).run(body);
}

Body with_local_tables(Builder& builder, Body body, const Index& item, int64_t items) {
  constexpr int64_t longest = 16;
  std::map<int, int> arrays;
  for (Step& step : body.steps) {
    const std::vector<Term>& terms = step.index.terms();
    const bool looks_up = step.kind == Kind::Load && step.dtype == DType::F32 &&
                          terms.size() == 1 && terms[0].atom->kind == Atom::Kind::Variable &&
                          terms[0].atom->variable >= kFirstDynamic && step.guard.always();
    if (!looks_up || step.index.range() != Range{0, longest - 1} || items < longest) continue;
    const auto [entry, is_new] = arrays.emplace(step.number, builder.frame.arrays.size());
    if (is_new) {
      const int array = builder.frame.arrays.emplace_back(builder.local_array(step.dtype, longest));
      const Guard is_mine = Guard().below(item, longest);
      builder.store(array, item,
                    builder.load(builder.tensor(step.number, step.dtype), item, 1, is_mine),
                    is_mine);
    }
    step.kind = Kind::LocalLoad;
    step.number = entry->second;
  }
  if (!arrays.empty()) builder.barrier();
  return body;
}

Reg emit_within(Builder& builder, const Site& site, Reg value, double otherwise) {
  const Reg holds = BodyEmitter(builder, site).test(site.guard);
  return builder.spread(
      builder.apply(Fn::Select, {holds, value, builder.literal_like(value, otherwise)}),
      site.lanes);
}

Reg emit_body_or_zero(Builder& builder, const Body& body, const Site& site) {
  const Reg value = emit_body(builder, body, site).front();
  return body.steps[body.results.front()].kind == Kind::Load ? builder.spread(value, site.lanes)
                                                             : emit_within(builder, site, value, 0);
}

}  // namespace anygpu
