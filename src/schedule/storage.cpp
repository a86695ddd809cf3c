#include "schedule/storage.hpp"

#include <unordered_set>

#include "base/hash.hpp"
#include "ir/contraction.hpp"
#include "ops/movement.hpp"
#include "schedule/unpacking.hpp"

namespace anygpu {
namespace {

/// Keeps kernels small enough for the driver's compiler, and recursion shallow.
constexpr int kMostCopiedCost = 32;
constexpr size_t kMostCopiedInputs = 5;
constexpr int kDeepestChain = 400;
/// Statistics and the like are smaller, and ride along with the kernels that make them.
constexpr double kFewestLaunchBound = 4096;
constexpr double kSmallestPickedMatrix = 4096;

/// One way in which a kernel asks for a value.
struct Use {
  uint64_t path = 0;  ///< The kernel and the views on the way: equal paths ask for equal elements.
  double evaluations = 0;
  bool in_product = false;  ///< A contraction reads each element many times.
};

double real(Size count) { return static_cast<double>(count.hint()); }

class StorageChooser {
 public:
  StorageChooser(const Graph& graph, const DeviceProfile& device, const FusedOperands& fused)
      : graph_(graph), device_(device), fused_(fused) {}

  std::vector<bool> choose() {
    for (const Value result : graph_.results) stored_[result] = true;
    for (size_t number = graph_.nodes().size(); number-- > 0;) spread_uses(number);
    for (const Node& node : graph_.nodes()) {
      for (const Value value : node.results) decide(node, value);
    }
    return std::move(stored_);
  }

 private:
  /// Costs nothing to repeat, and may stand for far more elements than memory holds.
  bool is_free(const Node& node) const {
    if (is_widening(graph_, node)) return true;
    const auto* op = node.as<View>();
    if (op == nullptr) return node.is<Splat, Iota>();
    const Node& fill = graph_.producer(node.operands[1]);
    return std::all_of(node.operands.begin() + 2, node.operands.end(),
                       [&](Value index) { return picks_matrices(index); }) &&
           (fill.is<Splat>() || (fill.is<View>() && graph_.elements(fill.operands[0]) == 1));
  }

  /// Whether a dynamic index is a short list that is spread over whole matrices, as one that gives
  /// each block of rows an expert's weights is.
  bool picks_matrices(Value index) const {
    const Node& node = graph_.producer(index);
    const Shape& shape = graph_.shape(index);
    if (!node.is<View>() || node.operands.size() > 2 || shape.size() < 3) return false;
    const double picks = real(graph_.elements(node.operands[0]));
    return picks > 1 && picks == real(shape[0]) &&
           real(graph_.elements(index)) >= kSmallestPickedMatrix * picks;
  }

  bool moves(const Node& node) const { return node.is<View>() && !is_reshape(graph_, node); }

  void add_use(Value value, const Use& use) {
    if (graph_.producer(value).is<Splat, Parameter>()) return;
    std::vector<Use>& uses = uses_[value];
    if (std::ranges::none_of(uses, [&](const Use& other) { return other.path == use.path; })) {
      uses.push_back(use);
    }
  }

  /// From the results backwards. A value with several uses passes as a kernel of its own for now.
  void spread_uses(size_t number) {
    const Node& node = graph_.nodes()[number];
    if (!is_pointwise(node) || node.is<Materialize>()) {
      for (const Value result : node.results) stored_[result] = true;
      // A transform's direct sum is so rare that nothing is stored for its sake.
      for (size_t i = 0; i < (node.is<Transform>() ? 1 : node.operands.size()); ++i) {
        const Value operand = node.operands[i];
        if (takes_whole(node, i, fused_)) stored_[operand] = true;
        const bool in_product = node.is<Contraction, FlashAttention>();
        add_use(operand,
                {mix(number, in_product ? i : 0), real(graph_.elements(operand)), in_product});
      }
      return;
    }
    const Value value = node.results[0];
    const double elements = real(graph_.elements(value));
    std::vector<Use> uses = uses_[value];
    if (!is_free(node) && !unpacks_[value]) {
      if (std::ranges::any_of(uses, &Use::in_product)) stored_[value] = true;
      // Padding may ask for a few more elements than there are.
      is_shared_[value] = uses.size() != 1 || uses[0].evaluations > 1.25 * elements;
    }
    if (stored_[value] || is_shared_[value]) uses = {{mix(number, 0), elements}};
    const bool is_moved = moves(node);
    for (size_t i = 0; i < node.operands.size(); ++i) {
      for (Use use : uses) {
        if (is_moved && i == 0) use.path = mix(use.path, number);
        add_use(node.operands[i], use);
      }
    }
  }

  /// From the parameters forwards, so that what a value reads is settled.
  void decide(const Node& node, Value value) {
    const size_t most_inputs = device_.max_kernel_buffers() / 2;
    gather_inputs(node, value);
    // Storing the operand that reads most brings a kernel back under the limits.
    while (inputs_[value].size() > most_inputs || depth_[value] > kDeepestChain) {
      if (!store_largest_operand(node)) break;
      gather_inputs(node, value);
    }
    if (!stored_[value] && is_shared_[value]) stored_[value] = !is_cheaper_to_repeat(value);
  }

  void gather_inputs(const Node& node, Value value) {
    inputs_[value].clear();
    depth_[value] = 0;
    if (node.is_control() && !fused_.contains(&node)) return;
    for (const Value operand : node.operands) {
      if (graph_.splat_value(operand)) continue;
      for (const Value input : stored_[operand] ? Values{operand} : inputs_[operand]) {
        add_once(inputs_[value], input);
      }
      depth_[value] = std::max(depth_[value], stored_[operand] ? 1 : depth_[operand] + 1);
    }
  }

  bool store_largest_operand(const Node& node) {
    const Values fused =
        filtered(node.operands, [&](Value v) { return !stored_[v] && !graph_.splat_value(v); });
    if (fused.empty()) return false;
    Value largest = std::ranges::max(fused, {}, [&](Value v) {
      return depth_[v] >= kDeepestChain ? SIZE_MAX : inputs_[v].size();
    });
    stored_[largest] = true;
    return true;
  }

  /// A value counts once for each path of views to it, since each asks for another element.
  int cost_of(Value value, uint64_t path, std::unordered_set<uint64_t>& seen) const {
    const Node& node = graph_.producer(value);
    const auto* op = node.as<Elementwise>();
    int total = op != nullptr ? cost(op->fn) : 0;
    if (node.is<View>() && !is_free(node)) total += 4;
    for (size_t i = 0; i < node.operands.size() && total <= 8 * kMostCopiedCost; ++i) {
      const Value operand = node.operands[i];
      const uint64_t way = i == 0 && moves(node) ? mix(path, value) : path;
      if (!stored_[operand] && seen.insert(mix(way, operand)).second)
        total += cost_of(operand, way, seen);
    }
    return total;
  }

  /// Whether a launch takes far longer than the value's work, as in a trip of a recurrent layer.
  bool is_launch_bound(Value value) const {
    const double elements = real(graph_.elements(value));
    const bool is_spread = std::ranges::any_of(
        uses_[value], [&](const Use& use) { return use.evaluations > 4 * elements; });
    return !is_spread && elements >= kFewestLaunchBound &&
           16 * elements < device_.seconds_per_launch * device_.bytes_per_second;
  }

  bool is_cheaper_to_repeat(Value value) const {
    std::unordered_set<uint64_t> seen;
    const int cost = cost_of(value, 0, seen);
    const Values& inputs = inputs_[value];
    const size_t slack = is_launch_bound(value) ? 3 : 1;
    if (std::cmp_greater(cost, slack * kMostCopiedCost) ||
        inputs.size() > slack * kMostCopiedInputs)
      return false;
    const auto traffic = [&](Value tensor, double evaluations) {
      return std::min(real(graph_.elements(tensor)), evaluations) *
             real(bytes_of(graph_.dtype(tensor))) / device_.bytes_per_second;
    };
    const auto compute = [&](double evaluations) {
      double seconds = evaluations * cost / device_.operations_per_second();
      for (const Value input : inputs) seconds += traffic(input, evaluations);
      return seconds;
    };
    const double elements = real(graph_.elements(value));
    // The kernel that writes an input of the same size can compute this value on its way out.
    const auto host = std::ranges::find_if(inputs, [&](Value input) {
      return graph_.elements(input) == graph_.elements(value) &&
             !graph_.producer(input).is<Parameter, Constant, Scatter>() &&
             !graph_.producer(input).is_control();
    });
    double storing = compute(elements) + traffic(value, elements);
    storing += host == inputs.end() ? device_.seconds_per_launch : -traffic(*host, elements);
    double repeating = 0;
    for (const Use& use : uses_[value]) {
      repeating += compute(use.evaluations);
      storing += traffic(value, use.evaluations);
    }
    return repeating <= storing;
  }

  const Graph& graph_;
  const DeviceProfile& device_;
  const FusedOperands& fused_;
  size_t count_ = graph_.value_count();
  std::vector<bool> stored_ = std::vector<bool>(count_);
  std::vector<bool> unpacks_ = find_unpacking(graph_, device_);
  std::vector<bool> is_shared_ = std::vector<bool>(count_);
  std::vector<std::vector<Use>> uses_{count_};
  std::vector<Values> inputs_{count_};  ///< The stored tensors that computing a value reads.
  std::vector<int> depth_ = std::vector<int>(count_);
};

}  // namespace

bool is_pointwise(const Node& node) {
  return node.is<Splat, Iota, Elementwise, View, Materialize>();
}

bool takes_whole(const Node& node, size_t operand, const FusedOperands& fused) {
  if (!node.is_control()) return node.is<Scatter>() && operand == 0;
  const auto loop = fused.find(&node);
  return loop == fused.end() || !contains(loop->second, static_cast<int64_t>(operand));
}

std::vector<bool> choose_stored(const Graph& graph, const DeviceProfile& device,
                                const FusedOperands& fused) {
  return StorageChooser(graph, device, fused).choose();
}

}  // namespace anygpu
