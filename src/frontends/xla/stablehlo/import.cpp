#include "frontends/xla/stablehlo/import.hpp"

#include <map>
#include <set>
#include <unordered_map>

#include "base/error.hpp"
#include "frontends/xla/stablehlo/translate.hpp"
#include "ops/build.hpp"

namespace anygpu::stablehlo {
namespace {

/// The graph being written, and what the file's values are in it.
struct Frame {
  Graph& graph;
  std::string origin;  ///< Of the call that led here.
  int depth = 0;
  std::unordered_map<ValueId, Value> values;

  Value operator[](ValueId id) const {
    const auto found = values.find(id);
    if (found == values.end())
      fail(Fault::Unsupported, "this region cannot use tensors from outside");
    return found->second;
  }
  Values operator[](const std::vector<ValueId>& ids) const {
    return mapped(ids, [&](ValueId id) { return (*this)[id]; });
  }
};

/// The values that the regions take from the frame around them.
void find_captures(const std::vector<Region>& regions, const Frame& outer,
                   std::set<ValueId>& captures) {
  for (const Region& region : regions) {
    for (const Operation& op : region.operations) {
      for (const ValueId id : op.operands) {
        if (outer.values.contains(id)) captures.insert(id);
      }
      find_captures(op.regions, outer, captures);
    }
  }
}

class Importer {
 public:
  explicit Importer(std::string_view bytecode) : module_(read_bytecode(bytecode)) {
    for (const Operation& op : entry(module_.root.regions, 0).operations) {
      if (op.plain_name() == "func")
        functions_[attribute_named(attributes_of(module_, op), "sym_name").string()] = &op;
    }
  }

  Program import_main() {
    Program program{module_name()};
    const Operation& main = function("main");
    const Region& body = entry(main.regions, 0);
    const Values parameters = mapped(
        types(body.arguments), [&](const Type& type) { return program.graph.add_parameter(type); });
    program.graph.results = walk(body, {program.graph}, parameters);
    program.aliases = Aliases(program.graph.results.size(), -1);
    const std::vector<Attribute> arg_attrs =
        attribute_named(attributes_of(module_, main), "arg_attrs").array();
    for (int i = 0; i < std::min(std::ssize(arg_attrs), std::ssize(parameters)); ++i) {
      if (const auto result = arg_attrs[i].find("tf.aliasing_output")) {
        entry(program.aliases, result->integer());
        program.aliases[result->integer()] = i;
      }
    }
    return program;
  }

 private:
  std::string module_name() const {
    Cursor in(module_.root.properties);
    const auto [name, is_present] = in.at_end() ? Cursor::Flagged{0, false} : in.flagged();
    return std::string(is_present ? Attribute(module_, name).string() : "program");
  }

  const Operation& function(std::string_view name) const {
    const auto found = functions_.find(name);
    require(found != functions_.end(), "the program has no function '{}'", name);
    return *found->second;
  }

  std::vector<Type> types(const std::vector<ValueId>& ids) const {
    return mapped(ids, [&](ValueId id) { return decode_type(module_, module_.value_types[id]); });
  }

  Values walk(const Region& region, Frame frame, const Values& arguments) {
    require(frame.depth <= kDeepestNesting, "calls and regions are nested more than {} deep",
            kDeepestNesting);
    if (arguments.size() != region.arguments.size()) malformed("a region gets the wrong arguments");
    for (size_t i = 0; i < arguments.size(); ++i) frame.values[region.arguments[i]] = arguments[i];
    for (const Operation& op : region.operations) {
      if (op.plain_name() == "return") return frame[op.operands];
      require(++operations_ <= kMostOperations, "the program has more than {} operations",
              kMostOperations);
      const std::string own = Attribute(module_, op.location).location_name();
      const bool is_relative = !frame.origin.empty() && !own.starts_with(frame.origin);
      const std::string origin = is_relative ? text("{}/{}", frame.origin, own) : own;
      try {
        const Values results = import_operation(op, frame, origin);
        if (results.size() != op.results.size()) malformed("an operation has the wrong results");
        for (size_t i = 0; i < results.size(); ++i) frame.values[op.results[i]] = results[i];
      } catch (const Error& error) {
        rethrow_located(error, text("stablehlo.{} from '{}'", op.plain_name(), origin));
      }
    }
    malformed("a region does not return");
  }

  Values import_operation(const Operation& op, const Frame& frame, const std::string& origin) {
    Call call{frame.graph, op.plain_name(), frame[op.operands]};
    // On one device, sharding says nothing.
    if (call.name == "sharding_constraint" || call.name == "unrealized_conversion_cast")
      return call.operands;
    if (call.name == "manual_computation")
      return walk(entry(op.regions, 0), {frame.graph, origin, frame.depth + 1}, call.operands);
    if (op.dialect != "vhlo")
      fail(Fault::Unsupported, "the dialect '{}' is not supported", op.dialect);
    call.results = types(op.results);
    call.attributes = attributes_of(module_, op);
    frame.graph.origin = std::make_shared<std::string>(origin);
    Values results = import_call(op, frame, call);
    require(frame.graph.types(results) == call.results,
            "its result types do not follow from its operands");
    return results;
  }

  Values import_call(const Operation& op, const Frame& frame, Call& call) {
    const auto inlined = [&](std::string_view attribute) {
      const Operation& target = function(call.attribute(attribute).string());
      return walk(entry(target.regions, 0), {frame.graph, *frame.graph.origin, frame.depth + 1},
                  call.operands);
    };
    if (call.name == "call") return inlined("callee");
    if (call.name == "composite") {
      call.name = call.attribute("name").string();
      if (auto made = translate_numerics(call, call.name)) return *made;
      const std::optional<Value> known =
          call.name.starts_with("chlo.") ? translate_elementwise(call) : std::nullopt;
      return known ? Values{*known} : inlined("decomposition");
    }
    if (call.name == "while") return import_loop(op, frame, call);
    if (call.name == "case" || call.name == "if") return import_branch(op, frame, call);
    call.regions = mapped(
        op.regions, [&](const Region& region) { return import_region(region, op, frame, {}); });
    const std::optional<Values> results = translate(call);
    if (!results) fail(Fault::Unsupported, "this operation is not supported yet");
    return *results;
  }

  /// What the operation's regions take from outside, but for splats, which they can make again.
  static std::vector<ValueId> captured_tensors(const Operation& op, const Frame& outer) {
    std::set<ValueId> captures;
    find_captures(op.regions, outer, captures);
    return filtered(std::vector(captures.begin(), captures.end()),
                    [&](ValueId id) { return !outer.graph.splat_value(outer[id]); });
  }

  /// The region as a graph of its own, with the captures as further parameters.
  Graph import_region(const Region& region, const Operation& op, const Frame& outer,
                      const std::vector<ValueId>& captures) {
    Graph graph;
    Frame frame{graph, outer.origin, outer.depth + 1};
    const Values arguments = mapped(types(region.arguments),
                                    [&](const Type& type) { return graph.add_parameter(type); });
    for (const ValueId id : captures)
      frame.values[id] = graph.add_parameter(outer.graph.type(outer[id]));
    std::set<ValueId> used;
    find_captures(op.regions, outer, used);
    for (const ValueId id : used) {
      if (const auto scalar = outer.graph.splat_value(outer[id])) {
        frame.values[id] = splat(graph, *scalar, outer.graph.shape(outer[id]));
      }
    }
    graph.results = walk(region, std::move(frame), arguments);
    return graph;
  }

  Values import_loop(const Operation& op, const Frame& frame, const Call& call) {
    const std::vector<ValueId> captures = captured_tensors(op, frame);
    Graph condition = import_region(entry(op.regions, 0), op, frame, captures);
    Graph body = import_region(entry(op.regions, 1), op, frame, captures);
    body.results = concat(body.results, sublist(body.parameters(), call.operands.size()));
    const Values state = concat(call.operands, frame[captures]);
    const Values results = frame.graph.add(Loop{}, state, frame.graph.types(state),
                                           {std::move(condition), std::move(body)});
    return sublist(results, 0, call.operands.size());
  }

  Values import_branch(const Operation& op, const Frame& frame, const Call& call) {
    Graph& graph = frame.graph;
    const std::vector<ValueId> captures = captured_tensors(op, frame);
    Value selector = call.operand(0);
    if (call.name == "if") selector = convert(graph, apply(graph, Fn::Not, {selector}), DType::S32);
    std::vector<Graph> regions = mapped(op.regions, [&](const Region& region) {
      return import_region(region, op, frame, captures);
    });
    // A node has at least one result, even if it runs for its effects alone.
    for (Graph& region : regions) {
      if (call.results.empty()) region.results = {splat(region, {DType::Pred}, {0})};
    }
    const std::vector<Type> types = entry(regions, 0).types(regions[0].results);
    return sublist(
        graph.add(Branch{}, concat({selector}, frame[captures]), types, std::move(regions)), 0,
        call.results.size());
  }

  Module module_;
  std::map<std::string_view, const Operation*> functions_;
  int64_t operations_ = 0;
};

}  // namespace

Program import_program(std::string_view bytecode) { return Importer(bytecode).import_main(); }

}  // namespace anygpu::stablehlo
