#include "schedule/describe.hpp"

#include "base/text.hpp"
#include "ir/contraction.hpp"
#include "schedule/attention_tiles.hpp"
#include "schedule/scatters.hpp"
#include "schedule/tracer.hpp"

namespace anygpu {
namespace {

using Kind = Step::Kind;

/// The coordinates of a tensor whose dimensions `inner` are counted by variable 1, and whose others
/// by `outer`.
Coordinates interleave(const Shape& shape, const Ints& inner, const Index& outer) {
  const Ints others = other_dims(std::ssize(shape), inner);
  const Axis counted{inner, pick(shape, inner)};
  return coordinates_along(
      sequence(std::ssize(shape)),
      {{{others, pick(shape, others)}, outer}, {counted, Index::axis(1, counted.size())}});
}

class Describer {
 public:
  Describer(const Graph& graph, const std::vector<bool>& stored) : graph_(graph), stored_(stored) {}

  /// Computes the followers from the leaders' results, and stores what others need.
  Body finish(const Group& group) const {
    Tracer tracer(graph_, stored_);
    const Index own = Index::axis(0, group.elements);
    const auto at = [&](Value value) { return unflatten(own, graph_.shape(value)); };
    std::map<Value, int> steps;
    int inputs = 0;
    for (const Node& node : pick(graph_.nodes(), group.leaders)) {
      for (const Value value : node.results)
        steps[value] = tracer.input(value, at(value), inputs++);
    }
    for (const Value value : group.followers) steps[value] = tracer.compute(value, at(value));
    for (const Value value : group.writes) {
      tracer.body.add({.kind = Kind::Store,
                       .dtype = graph_.dtype(value),
                       .number = value,
                       .index = own,
                       .operands = {steps.at(value)}});
    }
    return std::move(tracer.body);
  }

  Body finish_at(const Group& group, const Index& position) const {
    Body body = finish(group);
    body.transform([&](const Index& index) { return index.substitute(0, position); });
    return body;
  }

  ReduceWork reduction(const Group& group) const {
    const std::vector<Node> nodes = pick(graph_.nodes(), group.leaders);
    const Ints& dims = std::get<Reduce>(nodes[0].op).dims;
    const Shape shape = graph_.shape(nodes[0].operands[0]);
    const Coordinates at = interleave(shape, dims, Index::axis(0, group.elements));
    Tracer start(graph_, stored_);
    Tracer element(graph_, stored_);
    Tracer combine(graph_, stored_);
    int total = 0;
    for (const Node& node : nodes) total += static_cast<int>(node.results.size());
    for (const Node& node : nodes) {
      std::vector<int> running;
      std::vector<int> terms;
      for (size_t i = 0; i < node.results.size(); ++i) {
        const int number = static_cast<int>(start.body.results.size());
        running.push_back(combine.input(graph_.dtype(node.results[i]), number));
        terms.push_back(combine.input(graph_.dtype(node.results[i]), total + number));
        start.body.results.push_back(start.read(node.operands[node.results.size() + i], {}));
        element.body.results.push_back(element.read(node.operands[i], at));
      }
      const std::vector<int> next = combine.call(node.regions[0], concat(running, terms));
      combine.body.results = concat(combine.body.results, next);
    }
    return {.start = std::move(start.body),
            .element = std::move(element.body),
            .combine = std::move(combine.body),
            .finish = finish(group),
            .result_shape = graph_.shape(nodes[0].results[0]),
            .term_shape = pick(shape, dims),
            .results = group.elements,
            .terms = product(pick(shape, dims)),
            .is_ordered = std::get<Reduce>(nodes[0].op).ordered};
  }

  LineWork lines(const Group& group) const {
    const Node& node = graph_.nodes()[group.leaders[0]];
    const Shape shape = graph_.shape(node.results[0]);
    const Values others = sublist(node.operands, node.results.size());
    LineWork work{
        .op = DigitOrder{},
        .element = reading(sublist(node.operands, 0, node.results.size()), axes_of(shape)),
        .finish = finish_at(group, flatten(axes_of(shape), shape)),
        .outer = shape[0],
        .length = shape[1],
        .inner = shape[2]};
    if (!others.empty()) work.start = reading(others, axes_of(graph_.shape(others[0])));
    if (const auto* op = node.as<Fourier>()) work.op = *op;
    if (const auto* op = node.as<Scan>()) {
      work.op = *op;
      Tracer combine(graph_, stored_);
      int count = 0;
      const auto inputs = mapped(concat(others, others),
                                 [&](Value v) { return combine.input(graph_.dtype(v), count++); });
      const std::vector<int> next = combine.call(node.regions[0], inputs);
      work.combine = {std::move(combine.body.steps), next};
    }
    return work;
  }

  ProductWork contraction(const Group& group) const {
    const Node& node = graph_.nodes()[group.leaders[0]];
    const MatrixForm form = matrix_form(graph_, std::get<Contraction>(node.op), node.operands);
    const std::vector<std::pair<Axis, Index>> axes{
        {form.b, Index::axis(ProductWork::B, form.b.size())},
        {form.m, Index::axis(ProductWork::M, form.m.size())},
        {form.n, Index::axis(ProductWork::N, form.n.size())},
        {form.k, Index::axis(ProductWork::K, form.k.size())}};
    const auto operand = [&](Value value, const Ints& labels) {
      return reading({value}, coordinates_along(labels, axes));
    };
    const Index position =
        flatten(coordinates_along(form.result_labels, axes), graph_.shape(node.results[0]));
    ProductWork work{.rows = operand(form.rows, form.row_labels),
                     .columns = operand(form.columns, form.column_labels),
                     .finish = finish_at(group, position),
                     .b = form.b.size(),
                     .m = form.m.size(),
                     .n = form.n.size(),
                     .k = form.k.size(),
                     .k_loops = is_plain(form.k.shape) ? as_ints(form.k.shape) : Ints()};
    if (!form.counted.always()) {
      const Ints labels = concat(form.result_labels, form.k.labels);
      const Guard guard = guard_at(form.counted, labels, coordinates_along(labels, axes));
      work.counted = {{{.kind = Kind::Test, .dtype = DType::Pred, .guard = guard}}, {0}};
    }
    work.operands = size_of(graph_, form).operands;
    return work;
  }

  TransformWork transform(const Group& group) const {
    const Node& node = graph_.nodes()[group.leaders[0]];
    const auto& op = std::get<Transform>(node.op);
    const Shape shape = graph_.shape(node.operands[0]);
    const Size tiles = product(sublist(shape, 2));
    Tracer element(graph_, stored_);
    element.body.results = {
        element.read(node.operands[0], interleave(shape, {0, 1}, Index::axis(0, tiles)))};
    const Coordinates at = interleave(op.outcome(shape), {0, 1}, Index::axis(0, tiles));
    const Index position =
        flatten(op.placement.coordinates, graph_.shape(node.results[0])).substitute(at);
    TransformWork work{std::move(element.body), finish_at(group, position),
                       op.placement.guard.substitute(at), op.matrix, tiles};
    if (node.operands.size() > 1) {
      const Shape terms = sublist(graph_.shape(node.operands[1]), shape.size());
      work.terms = {terms.begin(), terms.end()};
      work.factors = reading(sublist(node.operands, 1),
                             concat(at, {Index::axis(2, terms[0]), Index::axis(3, terms[1])}));
    }
    return work;
  }

  AttentionWork attention(const Group& group) const {
    using enum ProductWork::Variable;
    const Node& node = graph_.nodes()[group.leaders[0]];
    AttentionWork work{std::get<FlashAttention>(node.op)};
    const auto in = work.op.parts(node.operands);
    const AttentionSize size = size_of_attention(graph_, node);
    const Shape rows = graph_.shape(in.rows[0]);
    const Size columns = graph_.shape(in.columns[0])[1];
    const auto along = [&](Value value, const Ints& variables) {
      return mapped(sequence(std::ssize(variables)), [&](int64_t dim) {
        return Index::axis(static_cast<int>(variables[dim]), graph_.shape(value)[dim]);
      });
    };
    const auto read = [&](Value v, const Ints& axes) { return reading({v}, along(v, axes)); };
    for (size_t i = 0; i < in.rows.size(); ++i) {
      work.products.push_back({read(in.rows[i], {B, M, K}),
                               read(in.columns[i], {B, N, K}),
                               {},
                               rows[0],
                               rows[1],
                               columns,
                               size.depths[i]});
    }
    for (size_t i = 0; i < in.vectors.size(); ++i) {
      work.sums.push_back({{},
                           read(in.vectors[i], {B, K, N}),
                           storing(group, {node.results[i]}),
                           rows[0],
                           rows[1],
                           size.widths[i],
                           columns});
    }
    work.span = reading({in.first, in.end}, along(in.first, {B, M}));
    work.statistics = storing(group, sublist(node.results, in.vectors.size()));
    Tracer weigh(graph_, stored_);
    const auto products = mapped(sequence(work.op.products), [&](int64_t number) {
      return weigh.input(DType::F32, static_cast<int>(number));
    });
    const auto given =
        mapped(in.given, [&](Value v) { return weigh.read(v, axes_of(graph_.shape(v))); });
    const std::vector<int> weights = weigh.call(node.regions[0], concat(products, given));
    work.weigh = {std::move(weigh.body.steps), weights};
    for (ProductWork& one : work.products) one.operands = size.operands;
    for (ProductWork& one : work.sums) one.operands = size.operands;
    return work;
  }

  RowWork rows(const Bundle& bundle) const {
    RowWork work{.rows = bundle.rows};
    for (const Group& group : bundle.groups) {
      if (group.leaders.empty()) {
        work.stages.emplace_back(MapSection{finish(group), group.elements});
      } else {
        work.stages.emplace_back(reduction(group));
      }
    }
    work.length = std::get<ReduceWork>(work.stages[0]).terms;
    return work;
  }

  MapWork maps(const Bundle& bundle, const DeviceProfile& device) const {
    MapWork work;
    auto section = bundle.sections.begin();
    for (const Group& group : bundle.groups) {
      MapSection map =
          group.leaders.empty()
              ? MapSection{finish(group), group.elements}
              : describe_scatter(graph_, stored_, graph_.nodes()[group.leaders[0]], device);
      if (const int64_t number = *section++; number < std::ssize(work.sections)) {
        work.sections[number].body.append(map.body);
      } else {
        work.sections.push_back(std::move(map));
      }
    }
    return work;
  }

 private:
  Body reading(const Values& values, const Coordinates& at) const {
    Tracer tracer(graph_, stored_);
    tracer.body.results = mapped(values, [&](Value value) { return tracer.read(value, at); });
    return std::move(tracer.body);
  }

  /// Stores each input in its value, if others need that. The variables are its dimensions.
  Body storing(const Group& group, const Values& values) const {
    Body body;
    for (const Value value : filtered(values, [&](Value v) { return contains(group.writes, v); })) {
      const Shape shape = graph_.shape(value);
      const int input = body.add({Kind::Input, DType::F32, position_of(values, value)});
      body.add({.kind = Kind::Store,
                .number = value,
                .index = flatten(axes_of(shape), shape),
                .operands = {input}});
    }
    return body;
  }

  const Graph& graph_;
  const std::vector<bool>& stored_;
};

/// "contract_add_max": the template, then the first few things it does.
std::string name_after_ops(std::string kernel_name, const std::vector<Body*>& bodies) {
  std::vector<std::string_view> names;
  for (const Body* body : bodies) {
    for (const Step& step : body->steps) {
      if (step.kind == Kind::Apply && names.size() < 4) add_once(names, name(step.fn));
    }
  }
  for (const std::string_view part : names) kernel_name += text("_{}", part);
  return kernel_name;
}

/// Whether an index, and each part of it, stays within half the range of 32 bits. The other half
/// is for tiles that hang over an edge.
bool is_narrow(const Index& index) {
  const auto fits = [](Size size) { return size.hint() < kNarrowLimit && size < kNarrowLimit; };
  const Range range = index.range();
  return fits(range.high) && fits(-range.low) &&
         std::ranges::all_of(index.terms(), [&](const Term& term) {
           return fits(term.atom->range.high) && is_narrow(term.atom->left);
         });
}

bool needs_wide_indices(const Kernel& kernel) {
  const auto* reduction = std::get_if<ReduceWork>(&kernel.work);
  const auto* product = std::get_if<ProductWork>(&kernel.work);
  const auto* map = std::get_if<MapWork>(&kernel.work);
  // Updates that are broadcast may be far more than the elements of any tensor.
  const auto is_long = [](const MapSection& one) {
    return !is_narrow(one.count) || !is_narrow(one.rounds);
  };
  if ((map != nullptr && std::ranges::any_of(map->sections, is_long)) ||
      (reduction != nullptr && !is_narrow(reduction->terms)) ||
      (product != nullptr && !is_narrow(product->k)))
    return true;
  return std::ranges::any_of(kernel.bodies(), [](const Body* body) {
    return std::ranges::any_of(body->steps, [](const Step& step) {
      return !std::ranges::all_of(step.guard.bounds(), [](const Index& bound) {
        return is_narrow(bound);
      }) || !(step.is_number() || is_narrow(step.index));
    });
  });
}

}  // namespace

Workarounds workarounds_for(const DeviceProfile& device) {
  const bool converts_halves = device.avoids(kHalfConversions);
  return {.keeps_to_registers = device.rounds_halves_badly || converts_halves,
          .converts_halves = converts_halves,
          .corrects_quotients = !device.divides_exactly,
          .emulates_float64 = !device.has_float64,
          .subgroup_size = device.subgroup_size};
}

Kernel describe_kernel(const Graph& graph, const std::vector<bool>& stored, const Bundle& bundle,
                       const DeviceProfile& device) {
  const Describer describer(graph, stored);
  const Group& first = bundle.groups.front();
  const Node& node = first.leaders.empty() ? graph.producer(first.followers.front())
                                           : graph.nodes()[first.leaders.front()];
  Kernel kernel{.name = std::string(name(node.op)), .origin = node.origin};
  if (bundle.rows != 0) {
    kernel.work = describer.rows(bundle);
    kernel.name = "rows";
  } else if (node.is<Reduce>()) {
    kernel.work = describer.reduction(first);
  } else if (node.is_along_lines()) {
    kernel.work = describer.lines(first);
  } else if (node.is<Transform>()) {
    kernel.work = describer.transform(first);
  } else if (node.is<FlashAttention>()) {
    kernel.work = describer.attention(first);
    kernel.flops = size_of_attention(graph, node).flops();
  } else if (node.is<Contraction>()) {
    const ProductWork& work = kernel.work.emplace<ProductWork>(describer.contraction(first));
    kernel.flops = 2 * static_cast<double>(first.elements.hint()) *
                   static_cast<double>(work.k.constant().hint());
  } else {
    kernel.work = describer.maps(bundle, device);
    if (!node.is<Scatter>()) kernel.name = "map";
  }
  complete(kernel, device);
  return kernel;
}

void complete(Kernel& kernel, const DeviceProfile& device) {
  kernel.name = name_after_ops(kernel.name, kernel.bodies());
  kernel.wide_indices = needs_wide_indices(kernel);
  kernel.workarounds = workarounds_for(device);
}

}  // namespace anygpu
