#include "schedule/loops/trip.hpp"

#include "ops/control.hpp"
#include "ops/indexing.hpp"
#include "schedule/bundles.hpp"
#include "schedule/describe.hpp"
#include "schedule/duration.hpp"

namespace anygpu {
namespace {

using Kind = Step::Kind;

/// Keep the kernel quick to build.
constexpr size_t kMostNodes = 600;
constexpr size_t kMostStages = 32;

/// An element of the stack must tell its place in the slice, so that one item makes all its writes.
bool is_stack(const Graph& body, size_t number) {
  const Value stack = body.parameters()[number];
  const Value next = body.results[number];
  const Node& node = body.producer(next);
  const auto* op = node.as<Scatter>();
  return op != nullptr && node.operands[0] == stack && count_uses(body, stack) == 1 &&
         count_uses(body, next) == 1 &&
         same_structure(node.regions[0], overwriting_region(body.dtype(stack))) &&
         std::ranges::all_of(axes_of(body.shape(node.operands[1])), [&](const Index& axis) {
           return axis.is_constant() || contains(op->map.coordinates, axis);
         });
}

ReduceWork as_reduction(ProductWork product) {
  const Shape shape{product.b.constant(), product.m.constant(), product.n.constant()};
  const Size terms = product.k.constant();
  const Coordinates at =
      concat(unflatten(Index::axis(0, anygpu::product(shape)), shape), {Index::axis(1, terms)});
  for (Body* body : {&product.rows, &product.columns, &product.finish}) {
    body->transform([&](const Index& index) {
      return index.substitute([&](const Atom& atom) {
        return atom.variable < kFirstDynamic ? at[atom.variable]
                                             : Index::variable(atom.variable, atom.range);
      });
    });
  }
  Body element = product.rows;
  const std::vector factors{element.results[0],
                            static_cast<int>(element.steps.size()) + product.columns.results[0]};
  element.append(product.columns);
  element.results = {element.add({.kind = Kind::Apply, .fn = Fn::Mul, .operands = factors})};
  const Step add{.kind = Kind::Apply, .fn = Fn::Add, .operands = {0, 1}};
  return {.start = {{{.literal = {DType::F32, 0}}}, {0}},
          .element = std::move(element),
          .combine = {{{Kind::Input, DType::F32, 0}, {Kind::Input, DType::F32, 1}, add}, {2}},
          .finish = std::move(product.finish),
          .results = anygpu::product(shape),
          .terms = terms};
}

Stage as_stage(const Kernel& kernel) {
  if (const auto* maps = std::get_if<MapWork>(&kernel.work)) return maps->sections[0];
  if (const auto* product = std::get_if<ProductWork>(&kernel.work)) return as_reduction(*product);
  return std::get<ReduceWork>(kernel.work);
}

MapSection copying(const Graph& body, Value from, Value to) {
  const Index own = Index::axis(0, body.elements(from));
  const Step store{Kind::Store, body.dtype(to), to, own, {}, Fn::Add, {0}};
  return {{{{Kind::Load, body.dtype(from), from, own}, store}}, body.elements(from)};
}

/// The body, in which each state's next value is made for it alone and the counter stands still.
Graph with_own_results(Graph body, const std::vector<Role>& roles) {
  for (size_t i = 0; i < roles.size(); ++i) {
    if (roles[i] == Role::Counter) body.results[i] = body.parameters()[i];
    const Value next = body.results[i];
    if (roles[i] == Role::State &&
        (body.producer(next).is<Parameter>() || std::ranges::count(body.results, next) > 1))
      body.results[i] = body.add(Materialize{}, {next}, body.type(next));
  }
  return body;
}

bool can_overwrite(const std::vector<Group>& groups, Value state, Value next) {
  const auto maker =
      std::ranges::find_if(groups, [&](const Group& one) { return contains(one.writes, next); });
  return !contains(maker->scattered_reads, state) &&
         std::none_of(maker + 1, groups.end(),
                      [&](const Group& later) { return contains(later.reads, state); });
}

}  // namespace

std::optional<std::vector<Role>> roles_in(const Graph& graph, const Node& loop) {
  const Graph& body = loop.regions[1];
  const auto fits = [&](const Node& node) {
    if (const auto* op = node.as<Scatter>()) return !op->is_atomic;
    const auto* product = node.as<Contraction>();
    return is_pointwise(node) || node.is<Parameter, Reduce>() ||
           (product != nullptr && product->counted.always());
  };
  if (body.nodes().size() > kMostNodes || !std::ranges::all_of(body.nodes(), fits))
    return std::nullopt;
  const Ints all = sequence(std::ssize(loop.operands));
  std::vector<Role> roles = mapped(all, [&](int64_t i) {
    if (body.results[i] == body.parameters()[i]) return Role::Invariant;
    if (is_counter(graph, loop.operands[i], body, i)) return Role::Counter;
    return is_stack(body, i) ? Role::Stack : Role::State;
  });
  const Size trips = std::get<Loop>(loop.op).trips.value_or(0);
  for (const int64_t counter :
       filtered(all, [&](int64_t i) { return roles[i] == Role::Counter; })) {
    for (const int64_t i : all) {
      if (roles[i] == Role::Stack && fills_by_rows(body, i, body.parameters()[counter], trips))
        roles[i] = Role::FilledStack;
    }
  }
  return roles;
}

std::optional<TracedTrip> trace_trip(const Node& loop, const std::vector<Role>& roles,
                                     const DeviceProfile& device,
                                     const DeviceProfile& for_storing) {
  TracedTrip trip{with_own_results(loop.regions[1], roles), roles};
  const Graph& body = trip.body;
  Aliases aliases;
  for (const Role role : roles)
    aliases.push_back(role == Role::State ? static_cast<int>(aliases.size()) : -1);
  const std::vector<bool> stored = choose_stored(body, for_storing);
  const std::vector<Group> all = form_groups(body, stored, aliases, for_storing);
  const std::vector<Group> groups =
      filtered(all, [](const Group& one) { return !one.writes.empty(); });
  if (groups.size() > kMostStages) return std::nullopt;
  trip.seconds_as_launches =
      device.seconds_per_launch *
      static_cast<double>(bundle(body, stored, all, device, Bundling::Any).size());
  for (size_t i = 0; i < roles.size(); ++i) {
    trip.is_in_place.push_back(roles[i] == Role::State &&
                               can_overwrite(groups, body.parameters()[i], body.results[i]));
  }

  DeviceProfile with_one_owner = device;
  with_one_owner.is_cpu = true;
  for (const Group& group : groups) {
    const Node* leader = group.leaders.empty() ? nullptr : &body.nodes()[group.leaders[0]];
    const Kernel kernel = describe_kernel(body, stored, {{group}}, with_one_owner);
    trip.seconds_as_launches += cautious_seconds(kernel, device) / 2;
    if (leader != nullptr && leader->is<Scatter>()) {
      const size_t number = position_of(body.results, leader->results[0]);
      const bool is_there = number < roles.size() &&
                            leader->operands[0] == body.parameters()[number] &&
                            (roles[number] != Role::State || trip.is_in_place[number]);
      if (!is_there)
        trip.stages.emplace_back(copying(body, leader->operands[0], leader->results[0]));
    }
    trip.stages.push_back(as_stage(kernel));
  }
  return trip;
}

Index& positions_of(Stage& stage) {
  auto* map = std::get_if<MapSection>(&stage);
  return map != nullptr ? map->count : std::get<ReduceWork>(stage).results;
}

}  // namespace anygpu
