#include "frontends/xla/hlo/dynamic.hpp"

#include <set>

#include "base/error.hpp"
#include "frontends/xla/hlo/fields.hpp"
#include "ops/expression.hpp"

namespace anygpu::hlo {
namespace {

using stablehlo::Call;
using stablehlo::entry;

[[noreturn]] void refuse() {
  fail(Fault::Unsupported,
       "it is not supported on a tensor whose size depends on data: leave jit_compile out here");
}

/// With `fill` in the padding of those dimensions.
Value masked(Graph& graph, Value value, const Sizes& sizes, const Ints& dims, const Expr& fill) {
  Expr x(graph, value);
  for (const auto& [dim, size] : sizes) {
    if (contains(dims, dim)) x = where(x.positions(dim) < x.with(size), x, fill);
  }
  return x.value();
}

/// Those of the dimensions in `from`, which lie at `to` in the result.
Sizes moved(const Sizes& sizes, const Ints& from, const Ints& to) {
  Sizes result;
  for (const auto& [dim, size] : sizes) {
    if (contains(from, dim)) result[entry(to, position_of(from, dim))] = size;
  }
  return result;
}

/// Only where all the padding lies at the end of the memory of the dimensions that take its place.
Sizes sizes_after_reshape(const Call& call, const Sizes& sizes) {
  const Shape from = call.graph.shape(call.operand(0));
  const Shape& to = call.result().shape;
  Sizes result;
  for (const auto& [dim, size] : sizes) {
    const Ints fits = filtered(sequence(std::ssize(to)), [&, dim = dim](int64_t i) {
      const int64_t inner = product(sublist(to, i + 1));
      return product(sublist(to, 0, i)) == product(sublist(from, 0, dim)) && to[i] >= from[dim] &&
             inner > 0 && product(sublist(from, dim + 1)) % inner == 0;
    });
    if (fits.empty() || from[dim] <= 1 || result.contains(fits[0])) refuse();
    const int64_t times = to[fits[0]] / from[dim];
    result[fits[0]] = (Expr(call.graph, size) * static_cast<double>(times)).value();
  }
  return result;
}

/// Only from the start, since TensorFlow counts a negative index from the end of the padding. As in
/// XLA, one element that is taken from several counts as there.
Sizes sizes_after_slice(const std::vector<Message>& cuts, const Call& call, const Sizes& sizes) {
  Sizes result;
  for (const auto& [dim, size] : sizes) {
    require(dim < std::ssize(cuts), "a dimension has no bounds");
    if (cuts[dim].integer_or_zero(SliceDimension::kStart) != 0 ||
        cuts[dim].integer(SliceDimension::kStride).value_or(1) != 1)
      refuse();
    const int64_t extent = entry(call.result().shape, dim);
    if (extent == 1 && entry(call.graph.shape(call.operand(0)), dim) > 1) continue;
    result[dim] = smaller(Expr(call.graph, size), static_cast<double>(extent)).value();
  }
  return result;
}

Sizes sizes_after_dot(const Message& dims, Call& call, const std::vector<Sizes>& operands) {
  Sizes result;
  const std::array contracting{dims.integers(DotDimensions::kLhsContracting),
                               dims.integers(DotDimensions::kRhsContracting)};
  const std::array batching{dims.integers(DotDimensions::kLhsBatch),
                            dims.integers(DotDimensions::kRhsBatch)};
  auto next = std::ssize(batching[0]);
  for (int side = 0; side < 2; ++side) {
    const Expr x(call.graph, call.operand(side));
    const Ints& summed = contracting[side];
    const Ints& batch = batching[side];
    call.operands[side] = masked(call.graph, x.value(), operands[side], summed, x.filled(0));
    const Ints free = other_dims(x.rank(), concat(summed, batch));
    result.merge(moved(
        operands[side], concat(batch, free),
        concat(sequence(std::ssize(batch)), sublist(sequence(next + std::ssize(free)), next))));
    next += std::ssize(free);
    // The other side's padding may hold NaN.
    const Expr other(call.graph, call.operand(1 - side));
    call.operands[1 - side] =
        masked(call.graph, other.value(), moved(operands[side], summed, contracting[1 - side]),
               contracting[1 - side], other.filled(0));
  }
  return result;
}

}  // namespace

Sizes propagate_dynamic_sizes(const Message& instruction, Call& call,
                              const std::vector<Sizes>& operands) {
  Graph& graph = call.graph;
  const std::string_view opcode = call.name;
  const Ints dims = instruction.integers(Instruction::kDimensions);
  const Shape first = graph.shape(call.operand(0));
  const Ints all = sequence(std::ssize(first));
  Sizes merged;
  for (const Sizes& one : operands) merged.insert(one.begin(), one.end());

  if (opcode == "broadcast") return moved(merged, all, dims);
  if (opcode == "transpose") return moved(merged, dims, all);
  if (opcode == "reshape") return sizes_after_reshape(call, merged);
  if (opcode == "slice")
    return sizes_after_slice(instruction.messages(Instruction::kSliceDimensions), call, merged);
  if (opcode == "dot")
    return sizes_after_dot(instruction.message(Instruction::kDotDimensions), call, operands);
  if (opcode == "reduce") {
    const size_t count = call.results.size();
    for (size_t i = 0; i < count; ++i)
      call.operands[i] =
          masked(graph, call.operand(i), merged, dims, {graph, call.operand(count + i)});
    return moved(merged, other_dims(std::ssize(first), dims), all);
  }
  if (opcode == "gather" && operands[0].empty()) {
    const Message how = instruction.message(Instruction::kGatherDimensions);
    const Ints listing = other_dims(graph.type(call.operand(1)).rank(),
                                    {how.integer_or_zero(GatherDimensions::kIndexVectorDim)});
    return moved(merged, listing,
                 other_dims(call.result().rank(), how.integers(GatherDimensions::kOffsetDims)));
  }
  if (opcode == "scatter" && operands.size() == 3 && operands[0].empty() && !operands[1].empty()) {
    const Expr indices(graph, call.operand(1));
    if (!is_signed(indices.dtype())) refuse();
    call.operands[1] =
        masked(graph, indices.value(), operands[1], sequence(indices.rank()), indices.filled(-1));
    return {};
  }

  // What is left must treat each position along the padded dimensions by itself.
  const bool keeps_sizes = std::ranges::all_of(merged, [&](const auto& one) {
    const auto fits = [&](const Shape& shape) {
      return shape.empty() || (std::ssize(shape) > one.first &&
                               shape[one.first] == entry(call.result().shape, one.first));
    };
    return !contains(dims, one.first) && std::ranges::all_of(call.operands, [&](Value value) {
      return fits(graph.shape(value));
    });
  });
  static const std::set<std::string_view> mixing{"cholesky",    "convolution",
                                                 "custom-call", "dynamic-update-slice",
                                                 "fft",         "gather",
                                                 "pad",         "reduce-window",
                                                 "scatter",     "select-and-scatter",
                                                 "topk",        "triangular-solve"};
  if (!keeps_sizes || mixing.contains(opcode) || opcode.starts_with("batch-norm")) refuse();
  return merged;
}

}  // namespace anygpu::hlo
