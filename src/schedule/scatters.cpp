#include "schedule/scatters.hpp"

#include "ir/contraction.hpp"
#include "schedule/tracer.hpp"

namespace anygpu {
namespace {

using Kind = Step::Kind;

constexpr int64_t kLargestBatch = 8;
constexpr int64_t kMostCostOfBatch = 800;

/// An update of a batch, and the element that it goes to.
struct Update {
  Step access;
  int value = 0;
  int element = 0;
};

/// A round loads the elements of a whole batch, so that it waits for memory once. An update whose
/// element an earlier one has changed takes that one's result instead.
void combine_in_turn(Tracer& tracer, const Graph& region, std::vector<Update>& updates,
                     DType address) {
  Body& body = tracer.body;
  for (Update& update : updates) update.element = body.add(update.access);
  std::vector<int> places;
  for (Update& update : updates) {
    if (updates.size() > 1) {
      const int goes =
          body.add({.kind = Kind::Test, .dtype = DType::Pred, .guard = update.access.guard});
      places.push_back(tracer.apply(
          Fn::Select, address,
          {goes, tracer.position(update.access.index, address), tracer.position(-1, address)}));
    }
    for (size_t i = 0; i + 1 < places.size(); ++i) {
      const int meets = tracer.apply(Fn::Eq, DType::Pred, {places[i], places.back()});
      update.element =
          tracer.apply(Fn::Select, update.access.dtype, {meets, updates[i].value, update.element});
    }
    update.value = tracer.call(region, {update.element, update.value})[0];
  }
}

MapSection in_batches(const Graph& graph, const std::vector<bool>& stored, const Node& node,
                      int64_t batch) {
  const auto& op = std::get<Scatter>(node.op);
  const Value target = node.results[0];
  const Shape shape = graph.shape(node.operands[1]);
  const Ints others = other_dims(std::ssize(shape), op.serial_dims);
  const Axis serial{op.serial_dims, pick(shape, op.serial_dims)};
  const Axis apart{others, pick(shape, others)};
  const Size rounds = ceil_div(serial.size(), batch);

  Tracer tracer(graph, stored);
  std::vector<Update> updates;
  for (int64_t i = 0; i < batch; ++i) {
    const Index number = Index::axis(1, rounds) * batch + i;
    const Guard exists = batch == 1 ? Guard() : Guard().below(number, serial.size());
    const Coordinates at = coordinates_along(
        sequence(std::ssize(shape)), {{apart, Index::axis(0, apart.size())}, {serial, number}});
    IndexMap map = tracer.follow(node, op.map, at, exists);
    updates.push_back({{Kind::Load, graph.dtype(target), target,
                        flatten(map.coordinates, graph.shape(target)), map.guard.also(exists)},
                       tracer.read(node.operands[1], at, exists)});
  }
  if (op.is_atomic) {
    updates[0].access.is_atomic = true;
    updates[0].access.fn = only_applies(node.regions[0], Fn::Max) ? Fn::Max : Fn::Add;
  } else if (node.regions[0].results[0] != node.regions[0].parameters()[1]) {
    const bool is_narrow = batch == 1 || graph.elements(target) < kNarrowLimit;
    combine_in_turn(tracer, node.regions[0], updates, is_narrow ? DType::S32 : DType::S64);
  }
  for (Update& update : updates) {
    update.access.kind = Kind::Store;
    update.access.operands = {update.value};
    tracer.body.add(update.access);
  }
  return {std::move(tracer.body), apart.size(), rounds};
}

}  // namespace

MapSection describe_scatter(const Graph& graph, const std::vector<bool>& stored, const Node& node,
                            const DeviceProfile& device) {
  MapSection single = in_batches(graph, stored, node, 1);
  const int64_t batch = std::min({kLargestBatch, single.rounds.constant().hint(),
                                  power_below(kMostCostOfBatch / single.body.cost())});
  return device.is_cpu || batch <= 1 ? std::move(single) : in_batches(graph, stored, node, batch);
}

}  // namespace anygpu
