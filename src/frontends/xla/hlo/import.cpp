#include "frontends/xla/hlo/import.hpp"

#include <unordered_map>
#include "base/error.hpp"
#include "frontends/xla/hlo/dynamic.hpp"
#include "frontends/xla/hlo/fields.hpp"
#include "frontends/xla/hlo/shapes.hpp"
#include "frontends/xla/hlo/translate.hpp"
#include "ops/build.hpp"
#include "ops/layers.hpp"
#include "ops/random_bits.hpp"
#include "passes/rewrite.hpp"

namespace anygpu::hlo {
namespace {

using stablehlo::entry;

constexpr std::string_view kCheck = "anygpu.check";
constexpr std::string_view kUpdate = "anygpu.update";
constexpr int64_t kLeastUpdatedInPlace = int64_t{16} << 10;

bool is_check(const Message& op) {
  const std::string target = op.string(Instruction::kCustomCallTarget);
  return target == kCheck || target == "anygpu.passed";
}

bool is_rng(std::string_view opcode) {
  return opcode == "rng" || opcode == "rng-get-and-update-state";
}

struct Item {
  Value value;
  Sizes sizes;
};
/// A tensor, or the tensors of a tuple.
using Items = std::vector<Item>;

Items items_of(const Values& values) {
  return mapped(values, [](Value value) { return Item{value}; });
}

Values static_values(const Items& items) {
  return mapped(items, [](const Item& item) {
    if (!item.sizes.empty())
      fail(Fault::Unsupported,
           "a tensor whose size depends on data cannot enter or leave a loop or a branch");
    return item.value;
  });
}

std::vector<Type> types_of(const Message& op) { return leaves_of(op.message(Instruction::kShape)); }

/// The graph being written. `hidden` goes through loops and branches as their last tensors. It
/// starts with a key (u64) that changes with each draw, and ends with whether all checks so far
/// have passed. A module has only those that it needs.
struct Frame {
  Graph& graph;
  Values& hidden;
  int depth = 0;
};

class Importer {
 public:
  explicit Importer(std::string_view bytes) : module_(bytes) {
    for (const Message& one : module_.messages(ModuleProto::kComputations)) {
      Computation& computation = computations_[one.integer_or_zero(ComputationProto::kId)] = {
          one.messages(ComputationProto::kInstructions),
          one.integer_or_zero(ComputationProto::kRootId)};
      for (const Message& op : computation.instructions) {
        draws_ |= is_rng(op.string(Instruction::kOpcode));
        checks_ |= is_check(op);
      }
    }
  }

  Module import_entry() {
    Module module{{module_.string(ModuleProto::kName)}};
    Graph& graph = module.program.graph;
    entry_graph_ = &graph;
    const Computation& main =
        computation(module_.integer_or_zero(ModuleProto::kEntryComputationId));
    const std::vector<Items> arguments = parameters(main, graph);
    require(graph.parameters().size() == arguments.size(), "its parameters cannot be tuples");
    Values hidden = draws_ ? Values{graph.add_parameter({DType::U64, {}})} : Values{};
    module.program.scalars = static_cast<int>(hidden.size());
    if (checks_) hidden.push_back(splat(graph, Scalar::of_integer(DType::Pred, 1), {}));
    const Items results = walk(main, {graph, hidden}, arguments);
    graph.results = mapped(results, [](const Item& item) { return item.value; });
    for (size_t i = 0; i < results.size(); ++i) {
      for (const auto& [dim, size] : results[i].sizes) {
        module.padded.push_back({i, dim});
        graph.results.push_back(size);
      }
    }
    module.has_checks = checks_;
    if (checks_) graph.results.push_back(hidden.back());
    module.program.aliases = Aliases(graph.results.size(), -1);
    // Cutting the padding may fail, and the arguments would be gone by then.
    if (module.padded.empty()) update_in_place(module.program, results.size());
    const Message aliases = module_.message(ModuleProto::kInputOutputAlias);
    for (const Message& alias : aliases.messages(InputOutputAlias::kEntries)) {
      const int64_t result = alias.integer_or_zero(AliasEntry::kOutputShapeIndex);
      const int64_t parameter = alias.integer_or_zero(AliasEntry::kParameterNumber);
      require(result >= 0 && result < std::ssize(results) && parameter >= 0 &&
                  parameter < std::ssize(arguments),
              "an alias names nothing");
      // After a failed check the arguments are needed again.
      if (!checks_) module.program.aliases[result] = static_cast<int>(parameter);
    }
    return module;
  }

 private:
  /// With checks, each such variable is a choice between its new and its old value. All that reads
  /// the new value reads that choice, so that only one of them is stored.
  void update_in_place(Program& program, size_t results) const {
    Graph& graph = program.graph;
    Aliases aliases = program.aliases;
    std::map<Value, Value> choices;
    for (const auto [before, after] : updates_) {
      const Node node = graph.producer(after);
      const auto* parameter = graph.producer(before).as<Parameter>();
      size_t end = results;
      while (end > 0 && graph.results[end - 1] != after) --end;
      if (parameter == nullptr || end == 0 || aliases[end - 1] >= 0 || node.is<Parameter>() ||
          graph.type(before) != graph.type(after) || graph.bytes(after) < kLeastUpdatedInPlace)
        continue;
      // A scatter or a loop would change a copy, since the old value is kept.
      if (checks_ && !node.is<Elementwise>()) continue;
      aliases[end - 1] = parameter->number;
      if (!checks_) continue;
      const Expr next(graph, graph.add(node.op, node.operands, graph.type(after)));
      choices[after] = where(next.with(graph.results.back()), next, next.with(before)).value();
    }
    if (!choices.empty()) {
      // A check may read a new value, and nothing is updated in place then.
      std::optional<Graph> choosing = replace_values(graph, choices);
      if (!choosing) return;
      graph = std::move(*choosing);
    }
    program.aliases = std::move(aliases);
  }

  struct Computation {
    std::vector<Message> instructions;
    int64_t root = 0;
  };

  const Computation& computation(int64_t id) const {
    require(computations_.contains(id), "there is no computation {}", id);
    return computations_.at(id);
  }

  static std::vector<Items> parameters(const Computation& computation, Graph& graph) {
    std::map<int64_t, std::vector<Type>> types;
    for (const Message& op : computation.instructions) {
      if (op.string(Instruction::kOpcode) == "parameter")
        types[op.integer_or_zero(Instruction::kParameterNumber)] = types_of(op);
    }
    return mapped(types, [&](const auto& one) {
      return items_of(
          mapped(one.second, [&](const Type& type) { return graph.add_parameter(type); }));
    });
  }

  Items walk(const Computation& computation, const Frame& frame,
             const std::vector<Items>& arguments) {
    require(frame.depth <= kDeepestNesting, "computations are nested more than {} deep",
            kDeepestNesting);
    // Newer versions have the computation in the high half of an id, but not of an operand's.
    std::unordered_map<uint32_t, std::pair<const Message*, Items>> made;
    const auto find = [&](int64_t id) -> const auto& {
      require(made.contains(static_cast<uint32_t>(id)), "there is no instruction {}", id);
      return made.at(static_cast<uint32_t>(id));
    };
    for (const Message& op : computation.instructions) {
      require(++operations_ <= kMostOperations, "the program has more than {} operations",
              kMostOperations);
      const std::string opcode = op.string(Instruction::kOpcode);
      const Origin origin = frame.graph.origin = std::make_shared<std::string>(
          op.message(Instruction::kMetadata).string(OpMetadata::kOpName));
      try {
        const std::vector<Type> types = types_of(op);
        const Ints operands = op.integers(Instruction::kOperandIds);
        Items results;
        if (opcode == "parameter") {
          results = entry(arguments, op.integer_or_zero(Instruction::kParameterNumber));
        } else if (opcode == "get-tuple-element") {
          const auto& [source, items] = find(entry(operands, 0));
          const size_t first = leaves_before(source->message(Instruction::kShape),
                                             {op.integer_or_zero(Instruction::kTupleIndex)});
          results = sublist(items, first, first + types.size());
        } else {
          results = import_instruction(
              op, opcode, frame, mapped(operands, [&](int64_t id) { return find(id).second; }),
              types);
        }
        require(mapped(results, [&](const Item& item) { return frame.graph.type(item.value); }) ==
                    types,
                "its result types do not follow from its operands");
        const int64_t id = op.integer_or_zero(Instruction::kId);
        made[static_cast<uint32_t>(id)] = {&op, std::move(results)};
      } catch (const Error& error) {
        rethrow_located(error, text("{} from '{}'", opcode, *origin));
      } catch (const std::out_of_range&) {
        throw LocatedError(
            Fault::InvalidInput,
            text("{} from '{}' names a dimension that there is not", opcode, *origin));
      }
    }
    return find(computation.root).second;
  }

  enum class Hidden : uint8_t { None, In, InAndOut };

  Graph import_region(int64_t id, const Frame& outer, Hidden passing) {
    Graph graph;
    const std::vector<Items> arguments = parameters(computation(id), graph);
    Values hidden = mapped(passing == Hidden::None ? Values() : outer.hidden, [&](Value value) {
      return graph.add_parameter(outer.graph.type(value));
    });
    graph.results =
        static_values(walk(computation(id), {graph, hidden, outer.depth + 1}, arguments));
    if (passing == Hidden::InAndOut) graph.results = concat(graph.results, hidden);
    return graph;
  }

  static Items without_hidden(const Frame& frame, const Values& results) {
    const size_t count = results.size() - frame.hidden.size();
    frame.hidden = sublist(results, count);
    return items_of(sublist(results, 0, count));
  }

  Items import_loop(const Ints& called, const Frame& frame, const Items& start) {
    const Values state = concat(static_values(start), frame.hidden);
    std::vector<Graph> regions{import_region(entry(called, 1), frame, Hidden::In),
                               import_region(entry(called, 0), frame, Hidden::InAndOut)};
    const Items end = without_hidden(
        frame, frame.graph.add(Loop{}, state, frame.graph.types(state), std::move(regions)));
    // A check that fails in the condition ends the loop, and is recorded here.
    if (checks_)
      walk(computation(entry(called, 1)), {frame.graph, frame.hidden, frame.depth + 1}, {end});
    return end;
  }

  /// Each of XLA's branches has an operand of its own, and each of ours takes them all.
  Items import_branch(const Ints& called, const Frame& frame, const std::vector<Items>& operands) {
    Graph& graph = frame.graph;
    Value selector = entry(entry(operands, 0), 0).value;
    if (graph.dtype(selector) == DType::Pred)
      selector = convert(graph, apply(graph, Fn::Not, {selector}), DType::S32);
    require(!called.empty() && called.size() + 1 == operands.size(),
            "it needs an operand for each branch");
    std::vector<Graph> regions(called.size());
    for (size_t i = 0; i < called.size(); ++i) {
      Graph& region = regions[i];
      const auto own = [&](const Values& values) {
        return mapped(values, [&](Value value) { return region.add_parameter(graph.type(value)); });
      };
      const auto arguments = mapped(sublist(operands, 1), [&](const Items& items) {
        return items_of(own(static_values(items)));
      });
      Values hidden = own(frame.hidden);
      region.results = static_values(
          walk(computation(called[i]), {region, hidden, frame.depth + 1}, {arguments[i]}));
      region.results = concat(region.results, hidden);
    }
    if (regions[0].results.empty()) return {};
    Values given{selector};
    for (const Items& items : sublist(operands, 1)) given = concat(given, static_values(items));
    const std::vector<Type> types = regions[0].types(regions[0].results);
    return without_hidden(
        frame, graph.add(Branch{}, concat(given, frame.hidden), types, std::move(regions)));
  }

  /// The operands are the distribution's two parameters.
  static Value import_rng(const Message& op, const Frame& frame, const Values& operands,
                          const Type& type) {
    require(!frame.hidden.empty(), "numbers cannot be drawn here");
    const Expr key(frame.graph, frame.hidden[0]);
    frame.hidden[0] = (key + 1).value();
    const Exprs words = threefry_words(key, key.filled(0), type.shape);
    const Expr bits = words[0].to(DType::U64) << 32 | words[1].to(DType::U64);
    if (operands.empty()) return bits.to(type.dtype).value();
    const Expr a = key.with(entry(operands, 0)).to(computed_as(type.dtype));
    const Expr b = key.with(entry(operands, 1)).to(a.dtype());
    constexpr int64_t normal = 2;
    if (op.integer(Instruction::kDistribution) == normal)
      return (a + b * standard_normal(words, a.dtype())).to(type.dtype).value();
    if (!is_float(type.dtype))
      return (a + (bits % (b.to(DType::U64) - a.to(DType::U64))).to(a.dtype()))
          .to(type.dtype)
          .value();
    const Expr drawn = (a + unit_interval(words, type.dtype) * (b - a)).to(type.dtype);
    return where(drawn.to(a.dtype()) < b, drawn, a.to(type.dtype)).value();
  }

  static Item import_check(const Message& op, const Frame& frame, const Values& operands) {
    require(!frame.hidden.empty(), "nothing can be checked here");
    const Expr holds(frame.graph, entry(operands, 0));
    require(holds.dtype() == DType::Pred && holds.rank() == 0, "a check needs one truth value");
    const Value both = (holds.with(frame.hidden.back()) & holds).value();
    if (op.string(Instruction::kCustomCallTarget) == kCheck) frame.hidden.back() = both;
    return {both};
  }

  static Item import_dimension_size(const Message& op, Graph& graph, const Items& operands) {
    const int64_t dim = entry(op.integers(Instruction::kDimensions), 0);
    Item item = entry(operands, 0);
    const Scalar bound = Scalar::of_integer(DType::S32, entry(graph.shape(item.value), dim));
    if (operands.size() == 1)
      return {item.sizes.contains(dim) ? item.sizes[dim] : splat(graph, bound, {})};
    require(graph.type(operands[1].value) == Type{DType::S32, {}}, "a size must be an s32");
    item.sizes[dim] = operands[1].value;
    if (graph.splat_value(operands[1].value) == bound) item.sizes.erase(dim);
    return item;
  }

  Items import_instruction(const Message& op, const std::string& opcode, const Frame& frame,
                           const std::vector<Items>& operands, const std::vector<Type>& types) {
    Graph& graph = frame.graph;
    const Ints called = op.integers(Instruction::kCalledComputationIds);
    Items flat;
    for (const Items& items : operands) flat.insert(flat.end(), items.begin(), items.end());
    if (opcode == "tuple" || opcode == "copy") return flat;
    if (opcode == "add-dependency") return entry(operands, 0);
    if (opcode == "call")
      return walk(computation(entry(called, 0)), {graph, frame.hidden, frame.depth + 1}, operands);
    if (opcode == "while") return import_loop(called, frame, flat);
    if (opcode == "conditional") return import_branch(called, frame, operands);
    if (opcode == "get-dimension-size" || opcode == "set-dimension-size")
      return {import_dimension_size(op, graph, flat)};
    if (is_rng(opcode)) return {{import_rng(op, frame, static_values(flat), entry(types, 0))}};
    if (is_check(op)) return {import_check(op, frame, static_values(flat))};
    if (op.string(Instruction::kCustomCallTarget) == kUpdate) {
      if (&graph == entry_graph_) updates_.emplace_back(entry(flat, 0).value, entry(flat, 1).value);
      return {{splat(graph, Scalar::of_integer(DType::Pred, 1), {})}};
    }
    if (opcode == "constant") {
      return items_of(
          mapped(literals_of(op.message(Instruction::kLiteral)),
                 [&](const stablehlo::Literal& literal) { return constant(graph, literal.data); }));
    }
    stablehlo::Call call{graph, opcode, mapped(flat, [](const Item& item) { return item.value; }),
                         types};
    if (opcode == "dynamic-reshape") {
      // The true sizes follow from the operand's.
      call.name = "reshape";
      call.operands = {call.operand(0)};
      flat.resize(1);
    }
    const bool is_padded =
        std::ranges::any_of(flat, [](const Item& item) { return !item.sizes.empty(); });
    const Sizes sizes =
        is_padded ? propagate_dynamic_sizes(
                        op, call, mapped(flat, [](const Item& item) { return item.sizes; }))
                  : Sizes();
    call.regions =
        mapped(called, [&](int64_t id) { return import_region(id, frame, Hidden::None); });
    const Values results = translate(op, call);
    require(sizes.empty() || std::ranges::all_of(results,
                                                 [&](Value value) {
                                                   return sizes.begin()->first >= 0 &&
                                                          sizes.rbegin()->first <
                                                              graph.type(value).rank();
                                                 }),
            "a size belongs to no dimension");
    return mapped(results, [&](Value value) { return Item{value, sizes}; });
  }

  Message module_;
  std::map<int64_t, Computation> computations_;
  bool draws_ = false;
  bool checks_ = false;
  int64_t operations_ = 0;
  const Graph* entry_graph_ = nullptr;
  std::vector<std::pair<Value, Value>> updates_;  ///< Each variable's first and last value.
};

}  // namespace

Module import_module(std::string_view bytes) { return Importer(bytes).import_entry(); }

}  // namespace anygpu::hlo
