#include "frontends/models/onnx/scope.hpp"

#include "base/interrupt.hpp"
#include "frontends/models/onnx/float16.hpp"
#include "frontends/models/onnx/schema.hpp"
#include "frontends/models/onnx/validate.hpp"
#include "ir/form.hpp"
#include "ir/interpreter.hpp"
#include "ir/subgraph.hpp"
#include "ops/sizes.hpp"

namespace anygpu::onnx {
namespace {

// So many of the graph's nodes, or of a sequence's items, count as one more operation.
constexpr int64_t kNodesPerOperation = 8;
constexpr int64_t kItemsPerOperation = 1024;
/// Attention's scores may be larger than any memory, since they need not be stored.
constexpr int64_t kMostElements = int64_t{1} << 40;
/// Enough for arithmetic on shapes.
constexpr int64_t kLargestFolded = 64;
constexpr int kMostFoldedSteps = 512;
constexpr int64_t kLargestAsked = 4096;

/// With those of the function's call in the place of references.
Attributes resolved(const Operation& op, const Scope& scope) {
  Attributes all;
  for (const auto& [name, attribute] : op.attributes) {
    if (attribute.reference.empty()) {
      all[name] = attribute;
    } else if (scope.attributes != nullptr && scope.attributes->contains(attribute.reference)) {
      all[name] = scope.attributes->at(attribute.reference);
    }
  }
  return all;
}

/// Sizes are cut to what an int32 holds as they are read, so the largest stands for any more.
void check_size(const Operation& op, const Expr& x) {
  static const std::set<std::string> from_sizes{
      "ConstantOfShape", "Expand",        "OneHot", "Pad",
      "RandomNormal",    "RandomUniform", "Range",  "Tile"};
  const int64_t most = from_sizes.contains(op.type) ? INT32_MAX - 1 : kMostElements;
  require(x.elements() <= most, "its result is too large: it has more than {} elements", most);
  require(!contains(x.shape(), INT32_MAX), "a size is too large: it must be less than {}",
          INT32_MAX);
}

Data write(const Operation& op, Scope& scope) try {
  Call call{op, scope, resolved(op, scope),
            mapped(op.inputs, [&](const std::string& name) { return scope.find(name); })};
  const auto& functions = scope.import.file.functions;
  if (functions.contains(op.type))
    return scope.call(functions.at(op.type), call.inputs, call.attributes);
  check_signature(*op.schema, op, call.attributes);
  check_types(*op.schema, call.inputs, {});
  Data results =
      sublist(lower_keeping_float32(lowerings().at(op.type), call), 0, op.outputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (!call.wants(i)) results[i] = {};
    if (results[i].tensor) check_size(op, results[i].as_tensor());
  }
  check_types(*op.schema, call.inputs, results);
  return results;
} catch (const std::out_of_range&) {
  fail(Fault::InvalidInput,
       "its inputs or attributes do not have the ranks or lengths that it needs");
}

/// Such results are folded at once, which keeps arithmetic on shapes short.
bool may_be_sizes(const Expr& x) {
  return x.elements() == 1 ||
         (x.rank() <= 1 && x.elements().is_plain() && x.elements() <= kLargestFolded &&
          !is_float(x.dtype()) && !may_be_positions(x));
}

Expr shortened(const Scope& scope, const Expr& x) {
  if (x.graph().producer(x.value()).is<Splat, Constant>() || !may_be_sizes(x)) return x;
  if (const std::optional<Shape> sizes = elements_of(x))
    return tensor_of(x.graph(), *sizes, x.graph().type(x.value()));
  return scope.folded(x);
}

Data walk(Scope scope, const Body& body, const Data& arguments) {
  require(scope.depth <= kDeepestNesting, "functions and graphs are nested more than {} deep",
          kDeepestNesting);
  require(arguments.size() <= body.inputs.size(), "a graph takes {} inputs and gets {}",
          body.inputs.size(), arguments.size());
  scope.body = &body;
  for (size_t i = 0; i < body.inputs.size(); ++i) {
    if (i < arguments.size() || !body.initializers.contains(body.inputs[i]))
      scope.names[body.inputs[i]] = i < arguments.size() ? arguments[i] : Datum();
  }
  scope.import.count(1);
  for (const Operation& op : body.operations) {
    const auto nodes_before = std::ssize(scope.graph.nodes());
    scope.graph.origin = std::make_shared<std::string>(op.label());
    try {
      const Data results = write(op, scope);
      for (size_t i = 0; i < op.outputs.size(); ++i) {
        if (op.outputs[i].empty()) continue;
        if (i >= results.size()) fail(Fault::Unsupported, "it has no output number {}", i);
        Datum& result = scope.names[op.outputs[i]] = results[i];
        if (result.tensor) result.tensor = shortened(scope, *result.tensor);
        if (result.sequence) scope.import.count(std::ssize(*result.sequence) / kItemsPerOperation);
      }
      scope.import.count(1 + (std::ssize(scope.graph.nodes()) - nodes_before) / kNodesPerOperation);
    } catch (const Error& error) {
      rethrow_located(error, text("{} '{}'", op.type, op.label()));
    }
    ++scope.position;
  }
  return mapped(body.outputs, [&](const Port& output) { return scope.find(output.name); });
}

}  // namespace

bool may_be_positions(const Expr& x) {
  bool counts = false;
  int steps = 0;
  ancestors(x.graph(), {x.value()}, [&](Value value) {
    counts |= x.graph().producer(value).is<Iota>() && x.graph().elements(value) != 1;
    return counts || ++steps > kMostFoldedSteps;
  });
  return counts;
}

void Import::count(int64_t more) {
  operations += more;
  expect(0);
  stop_if_interrupted();
}

void Import::expect(double more) const {
  const int64_t most = most_operations(file);
  require(more <= static_cast<double>(most - operations),
          "it unrolls to more than {} operations, the limit for a file of {} nodes", most,
          file.operation_count);
}

const Expr& Datum::as_tensor() const {
  if (!tensor) fail(Fault::InvalidInput, "a tensor is missing");
  return *tensor;
}

const Exprs& Datum::as_sequence() const {
  if (!sequence) fail(Fault::InvalidInput, "a sequence is missing");
  return *sequence;
}

Datum Scope::find(const std::string& name) const {
  if (name.empty()) return {};
  if (names.contains(name)) return names.at(name);
  if (body != nullptr && body->initializers.contains(name))
    return weight(body->initializers.at(name));
  require(sees_caller, "'{}' is used before anything makes it", name);
  return caller->find(name);
}

Expr Scope::weight(const Weight& tensor) const {
  const bool is_whole = is_integer(tensor->type.dtype) && tensor->type.elements() <= kLargestFolded;
  return is_region() || is_whole ? Expr(graph, constant(graph, import.trace.contents(tensor)))
                                 : import.trace.weight(tensor);
}

Data Scope::enter(const Body& inner, const Data& arguments) {
  return walk({import, graph, fault, this, true, attributes, depth + 1}, inner, arguments);
}

Data Scope::call(const Body& function, const Data& arguments, const Attributes& given) {
  Attributes all = given;
  all.insert(function.defaults.begin(), function.defaults.end());
  return walk({import, graph, fault, this, false, &all, depth + 1}, function, arguments);
}

Expr Scope::folded(const Expr& x) const {
  const auto is_too_much = [&](Value value) {
    const Node& node = graph.producer(value);
    return !node.is<Splat, Constant, Iota, Elementwise, View, Reduce>() ||
           is_encoded(graph.dtype(value)) || !is_plain(graph.shape(value)) || !is_plain(node.op) ||
           graph.elements(value) > kLargestFolded;
  };
  if (graph.producer(x.value()).is<Splat, Constant>()) return x;
  bool is_constant = true;
  int steps = 0;
  ancestors(graph, {x.value()}, [&](Value value) {
    return !(is_constant = is_constant && !is_too_much(value) && ++steps < kMostFoldedSteps);
  });
  return is_constant ? x.with(constant(graph, interpret(subgraph(graph, {}, {x.value()}), {})[0]))
                     : x;
}

Tensor Scope::value_of(const Expr& x) const {
  require(x.elements() <= kLargestAsked, "{} is too large for a list of sizes",
          show(graph.type(x.value())));
  const Value value = folded(x).value();
  const Node& node = graph.producer(value);
  if (node.is<Splat, Constant>()) return interpret_node(node.op, {}, {graph.type(value)}, {})[0];
  if (is_region()) throw NeedsTheHost();
  Values live;
  for (const Scope* scope = this; scope != nullptr && scope->body != nullptr;
       scope = scope->caller) {
    for (const auto& [name, datum] : scope->names) {
      const auto use = scope->body->last_use.find(name);
      if (use == scope->body->last_use.end() || use->second < scope->position) continue;
      if (datum.tensor) live.push_back(datum.tensor->value());
      if (datum.unrounded) live.push_back(datum.unrounded->value());
      if (datum.sequence) live = concat(live, values_of(*datum.sequence));
    }
  }
  return import.trace.ask(value, live);
}

}  // namespace anygpu::onnx
