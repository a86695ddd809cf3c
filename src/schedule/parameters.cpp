#include "schedule/parameters.hpp"

#include "base/error.hpp"
#include "schedule/attention_tiles.hpp"
#include "schedule/duration.hpp"
#include "schedule/reduction_layout.hpp"

namespace anygpu {
namespace {

/// On a GPU, vectors only widen loads; in a long body they just multiply the code.
constexpr int kMostVectorizedCost = 160;
/// A shorter map would not win back the build of another kernel.
constexpr int64_t kFewestWithTail = int64_t{1} << 20;

bool all_accesses(const Body& body, const std::function<bool(const Step&)>& test) {
  return std::ranges::all_of(body.steps,
                             [&](const Step& step) { return !step.is_access() || test(step); });
}

Fetch choose_fetch(const Body& body, int side, Size side_size, Size k, int64_t terms_per_word) {
  for (const int64_t lanes : {4, 2, 1}) {
    for (const bool along_k : {false, true}) {
      const int variable = along_k ? ProductWork::K : side;
      const int64_t terms = along_k && lanes > 1 ? lanes * terms_per_word : lanes;
      if (all_accesses(body, [&](const Step& load) {
            return is_contiguous(load, variable) &&
                   is_vectorizable(load, variable, along_k ? k : side_size, terms);
          })) {
        return {along_k, lanes};
      }
    }
  }
  // Of packed weights, only the largest tensor counts.
  const Step* packed = widest_load(body);
  if (packed == nullptr || !is_integer(packed->dtype)) return {};
  const bool along_k = std::abs(stride_along(*packed, ProductWork::K) - 0.5) <
                       std::abs(stride_along(*packed, side) - 0.5);
  return {along_k, surely_divides(4 * terms_per_word, along_k ? k : side_size) ? 4 : 1};
}

bool is_widened_load(const Body& body) {
  return body.steps.size() == 2 && body.steps[0].kind == Step::Kind::Load &&
         is_half(body.steps[0].dtype) && body.steps[1].fn == Fn::Convert;
}

/// Where a word holds two terms, an operand that is one load is read as the bits that are staged.
/// A kernel accesses a tensor as one type, so no other body may read it as float16.
void read_as_bits(const std::vector<Body*>& operands, std::vector<const Body*> others) {
  for (const Body* body : operands) {
    if (!is_widened_load(*body)) others.push_back(body);
  }
  Values as_numbers;
  for (const Body* body : others) {
    for (const Step& step : body->steps) {
      if (step.is_access() && step.dtype == DType::F16) as_numbers.push_back(step.number);
    }
  }
  for (Body* body : operands) {
    if (!is_widened_load(*body) || contains(as_numbers, body->steps[0].number)) continue;
    *body = {{body->steps[0]}, {0}};
    body->steps[0].dtype = DType::U16;
  }
}

void take_tile(ProductWork& work, const Tile& tile, const DeviceProfile& device) {
  work.tile = tile;
  work.matrix_unit = device.matrix_unit.value_or(0);
  work.is_pipelined = is_pipelined(tile, device);
  work.unrolled_terms = std::min(tile.depth, device.unrolled_terms);
  work.hides_trips = device.unrolls_everything && work.unrolled_terms < tile.depth;
  work.row_fetch = choose_fetch(work.rows, ProductWork::M, work.m.constant(), work.k.constant(),
                                tile.terms_per_word());
  work.column_fetch = choose_fetch(work.columns, ProductWork::N, work.n.constant(),
                                   work.k.constant(), tile.terms_per_word());
  ensure(tile.terms_per_word() == 1 || work.operands != Operands::Float32,
         "only narrow terms share a word");
  work.finish_lanes = tile.depth > 0 ? std::gcd(tile.item_columns, 4)
                                     : std::min(tile.item_columns, device.vector_width);
}

/// How far apart the positions are that read neighbouring elements, if the body transposes; else 0.
Size transposed_row_length(const Body& body, Size count) {
  for (const Step& step : body.steps) {
    if (step.kind != Step::Kind::Load || is_contiguous(step, 0) || !step.index.mentions(0))
      continue;
    for (const Term& term : step.index.terms()) {
      // The term that steps through memory is position / length, or a remainder of that.
      const Atom* atom = term.atom.get();
      if (atom->kind == Atom::Kind::Remainder && atom->left.terms().size() == 1)
        atom = atom->left.terms()[0].atom.get();
      const bool is_row = atom->kind == Atom::Kind::Quotient && atom->left == Index::axis(0, count);
      const Size length = atom->right.constant();
      const bool jumps = step.index.range().high.hint() >= count.hint() / 2;
      if (term.factor == 1 && is_row && jumps && length.hint() >= 16 &&
          surely_divides(length, count))
        return length;
    }
  }
  return 0;
}

/// Eight such elements share a word of codes, and fill one wide store.
bool unpacks_to_halves(const Body& body, Size count) {
  const Step* load = widest_load(body);
  return load != nullptr && is_integer(load->dtype) && body.cost() <= kMostVectorizedCost / 2 &&
         surely_divides(8, count) &&
         (load->index.range().high.hint() + 1) * bytes_of(load->dtype) <= count.hint() &&
         std::abs(stride_along(*load, 0)) <= 1 && all_accesses(body, [&](const Step& step) {
           return step.kind == Step::Kind::Load ||
                  (is_half(step.dtype) && is_vectorizable(step, 0, count, 8));
         });
}

/// Formats such as GGUF's have one run of weights in the low bits of some bytes, and the next run
/// in their high bits. Returns the length of such a run, or 0.
int64_t length_of_twins(const Body& body, Size count) {
  const Step& codes = *widest_load(body);
  for (int64_t run = 16; run <= 128 && surely_divides(2 * run, count); run *= 2) {
    const Index first = Index::axis(0, count / (2 * run)) * (2 * run) + Index::axis(2, run);
    const auto addresses_at = [&](const Index& position) {
      Coordinates found;
      for (const Step& step : body.steps) {
        if (step.kind != Step::Kind::Load || step.number != codes.number) continue;
        const auto moved = [&](const Index& index) { return index.substitute(0, position); };
        if (!step.guard.transform(moved).never() && moved(step.index).mentions(2))
          found.push_back(moved(step.index));
      }
      return found;
    };
    const Coordinates low = addresses_at(first);
    if (low.size() == 1 && low == addresses_at(first + run) && low[0].stride(2) == 1) return run;
  }
  return 0;
}

/// Neighbouring items should store neighbouring bytes with each instruction, since a store that
/// fills only a part of a cache's sector is slow.
int64_t lanes_for_stores(const Body& body, Size count, int64_t lanes) {
  for (const Step& step : body.steps) {
    if (step.kind != Step::Kind::Store) continue;
    if (!is_vectorizable(step, 0, count, lanes)) return 1;
    if (bytes_of(step.dtype) == 8) lanes = std::min<int64_t>(lanes, 2);
  }
  return lanes;
}

/// Too few elements to fill a GPU are better spread over items than over lanes.
bool are_few(Size count, const DeviceProfile& device) {
  return count.hint() < device.compute_units * device.lanes_per_unit * device.vector_width;
}

/// A long map whose count is odd would have no vectors. Its last elements get a section of their
/// own, if all its accesses then are vectors.
void cut_off_tails(std::vector<MapSection>& sections, const DeviceProfile& device) {
  for (size_t i = sections.size(); i-- > 0;) {
    const Size count = sections[i].count.constant();
    if (sections[i].rounds != 1 || !count.is_plain() || count % device.vector_width == 0 ||
        count < kFewestWithTail || are_few(count, device))
      continue;
    const auto part = [&](Size first, Size length) {
      MapSection made{sections[i].body, length};
      made.body.transform(
          [&](const Index& index) { return index.substitute(0, Index::axis(0, length) + first); });
      return made;
    };
    const Size most = count - count % device.vector_width;
    const MapSection front = part(0, most);
    if (choose_lanes({&front.body}, 0, most, true, device) == 1 ||
        !all_accesses(front.body, [&](const Step& step) {
          return is_vectorizable(step, 0, most, device.vector_width);
        }))
      continue;
    sections.push_back(part(most, count - most));
    sections[i] = front;
  }
}

int64_t map_items(const DeviceProfile& device) {
  return power_below(std::min<int64_t>(device.max_group_size, device.is_cpu ? 64 : 256));
}

}  // namespace

int64_t choose_lanes(const std::vector<const Body*>& bodies, int variable, Size extent,
                     bool generic, const DeviceProfile& device) {
  if (!device.is_cpu && bodies.front()->cost() > kMostVectorizedCost) return 1;
  if (std::ranges::any_of(bodies,
                          [&](const Body* body) { return emulated_cost(*body, device) > 0; }))
    return 1;
  for (int64_t lanes = device.vector_width; lanes > 1; lanes = generic ? 1 : lanes / 2) {
    int balance = 0;
    for (const Body* body : bodies) {
      for (const Step& step : body->steps) {
        if (step.is_access()) balance += is_vectorizable(step, variable, extent, lanes) ? 1 : -2;
      }
    }
    if (surely_divides(lanes, extent) && balance >= 0) return lanes;
  }
  return 1;
}

void choose_parameters(MapWork& work, bool generic, const DeviceProfile& device) {
  work.items = map_items(device);
  cut_off_tails(work.sections, device);
  for (MapSection& section : work.sections) {
    const Size count = section.count.constant();
    const bool is_few = are_few(count, device);
    // A scatter's few items are spread over the compute units, each of which has its own path to
    // memory.
    if (is_few && section.rounds != 1 && work.sections.size() == 1 && !device.is_cpu)
      work.items = std::min(work.items, power_above(device.wavefront));
    const bool stays_scalar = is_few && (generic || !device.is_cpu);
    if (section.rounds == 1 && !stays_scalar) {
      section.lanes = choose_lanes({&section.body}, 0, count, generic, device);
      if (!device.is_cpu) section.lanes = lanes_for_stores(section.body, count, section.lanes);
      if (!generic && !device.is_cpu && unpacks_to_halves(section.body, count)) {
        section.lanes = 8;
        section.twins = length_of_twins(section.body, count);
        continue;
      }
      section.row_length = generic ? Size(0) : transposed_row_length(section.body, count);
      if (section.row_length != 0) section.lanes = std::gcd(section.row_length.divisor(), 4);
    }
  }
}

void choose_parameters(RowWork& work, const DeviceProfile& device) {
  const Size length = work.length.constant();
  const auto lanes_for = [&](const Body& body, int variable, Size extent) {
    return std::gcd(choose_lanes({&body}, variable, extent, false, device), length.divisor());
  };
  if (!device.is_cpu) {
    // An item takes about four vectors of a row. A stage's items meet in local memory.
    int64_t bytes = 0;
    for (const auto& stage : work.stages) {
      if (const auto* reduction = std::get_if<ReduceWork>(&stage)) bytes += state_bytes(*reduction);
    }
    const int64_t most = std::min(map_items(device), power_below(device.local_bytes / bytes));
    // If the rows are too few to fill the device, it takes less, since each turn waits for memory.
    const int64_t spare =
        device.compute_units * device.lanes_per_unit / work.rows.constant().hint();
    const int64_t wanted =
        std::max(length.hint() / 16,
                 std::min(spare, std::max<int64_t>(length.hint() / 4, length.is_plain() ? 1 : 64)));
    work.items_per_row = std::min(most, power_above(wanted));
    work.rows_per_group = std::max<int64_t>(std::min<int64_t>(most, 64) / work.items_per_row, 1);
  }
  for (auto& stage : work.stages) {
    if (auto* map = std::get_if<MapSection>(&stage)) {
      map->lanes = map->count == work.rows ? 1 : lanes_for(map->body, 0, map->count.constant());
    } else {
      auto& reduction = std::get<ReduceWork>(stage);
      reduction.layout = {lanes_for(reduction.element, 1, length), true, work.rows_per_group,
                          work.items_per_row};
    }
  }
}

void choose_parameters(TransformWork& work, const DeviceProfile& device) {
  // A tile fills a GPU item's registers as it is.
  work.lanes =
      device.is_cpu ? choose_lanes({&work.finish}, 0, work.tiles.constant(), false, device) : 1;
  work.items = device.is_cpu ? 1 : std::min<int64_t>(map_items(device), 128);
}

void choose_parameters(ProductWork& work, const Tile& tile, const DeviceProfile& device) {
  take_tile(work, tile, device);
  if (tile.terms_per_word() == 2) read_as_bits({&work.rows, &work.columns}, {&work.finish});
  if (tile.inner != Inner::Dots) return;
  for (Body* body : {&work.rows, &work.columns}) {
    const Step& last = body->steps[body->results[0]];
    if (last.kind == Step::Kind::Apply && last.fn == Fn::Convert &&
        body->steps[last.operands[0]].dtype == DType::S8)
      body->results = {last.operands[0]};
  }
}

void choose_parameters(AttentionWork& work, const DeviceProfile& device) {
  const AttentionSize size = size_of_attention(work);
  const std::optional<Tile> tile = attention_tile(size, device);
  if (!tile) fail(Fault::Unsupported, "{} has no room for {}", device.name, kFusedAttention);
  std::vector<Body*> operands;
  for (ProductWork& one : work.products) {
    take_tile(one, *tile, device);
    operands.insert(operands.end(), {&one.rows, &one.columns});
  }
  for (ProductWork& one : work.sums) {
    take_tile(one, tile_of_sums(*tile, one.n.constant()), device);
    operands.push_back(&one.columns);
  }
  if (tile->terms_per_word() == 2) read_as_bits(operands, {&work.weigh});
  // With many groups the last ones hardly count, and those of a batch should share the cache.
  work.goes_by_rows =
      size.batch * ceil_div(size.rows, FlashAttention::kBlock) <= 16 * device.compute_units;
}

}  // namespace anygpu
