#include "frontends/xla/stablehlo/translate.hpp"

#include <charconv>
#include <map>

#include "base/error.hpp"
#include "ir/verifier.hpp"
#include "ops/build.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "ops/pooling.hpp"
#include "ops/sorting.hpp"

// Each function's comment lists its operation's attributes, in the order they are stored.

namespace anygpu::stablehlo {
namespace {

/// value
Values make_constant(const Call& call) {
  Literal literal = entry(call.attributes, 0).literal();
  return {literal.data.type.rank() == 0 ? splat(call.graph, literal.data.at(0), literal.type.shape)
                                        : constant(call.graph, std::move(literal.data))};
}

/// edge_padding_high, edge_padding_low, interior_padding
Values make_pad(const Call& call) {
  const Ints high = call.integers(0);
  const Ints low = call.integers(1);
  const Ints interior = call.integers(2);
  const auto paddings = each(sequence(std::ssize(low)), [&](int64_t dim) {
    return Padding{low[dim], entry(high, dim), entry(interior, dim)};
  });
  return {pad(call.graph, call.operand(0), paddings, call.operand(1))};
}

/// From a precision_config. JAX's "tensorfloat32" arrives as HIGH.
Precision precision_of(const Call& call, size_t attribute) {
  constexpr int64_t high = 1;
  const std::vector<Attribute> asked = entry(call.attributes, attribute).array();
  const int64_t level =
      asked.empty() ? 0 : std::ranges::max(each(asked, std::mem_fn(&Attribute::integer)));
  return call.result().dtype == DType::F32 && level == high ? Precision::TensorFloat32
                                                            : Precision::Full;
}

/// An empty list stands for the default everywhere.
std::vector<Window> windows_of(const Ints& sizes, const Ints& strides, const Ints& padding,
                               const Ints& input_dilations, const Ints& dilations) {
  const auto at = [](const Ints& list, int64_t position, int64_t otherwise) {
    return list.empty() ? otherwise : entry(list, position);
  };
  return each(sequence(std::ssize(sizes)), [&](int64_t dim) {
    return Window{sizes[dim],
                  at(strides, dim, 1),
                  at(padding, 2 * dim, 0),
                  at(padding, 2 * dim + 1, 0),
                  at(input_dilations, dim, 1),
                  at(dilations, dim, 1)};
  });
}

/// batch_group_count, feature_group_count, input_{batch, feature, spatial}, kernel_{input_feature,
/// output_feature, spatial}, lhs_dilation, output_{batch, feature, spatial}, padding,
/// precision_config, rhs_dilation, window_reversal, window_strides
Values make_convolution(const Call& call) {
  const auto layout = [&](size_t first, size_t second, size_t spatial) {
    return concat({call.integer(first), call.integer(second)}, call.integers(spatial));
  };
  const Ints taps = call.integers(7);
  const Shape filter = call.graph.shape(call.operand(1));
  check_dims(taps, std::ssize(filter));
  const Convolution how{layout(2, 3, 4),
                        layout(6, 5, 7),
                        layout(9, 10, 11),
                        windows_of(pick(filter, taps), call.integers(16), call.integers(12),
                                   call.integers(8), call.integers(14)),
                        call.integer(1),
                        call.integer(0),
                        precision_of(call, 13),
                        call.attributes.size() > 17 && call.integer(17) != 0};
  const Ints is_reversed = call.integers(15);
  const Ints reversed = those(taps, [&](int64_t dim) {
    return !is_reversed.empty() && entry(is_reversed, position_of(taps, dim)) != 0;
  });
  return {convolve(call.graph, call.operand(0), reverse(call.graph, call.operand(1), reversed), how,
                   call.result().dtype)};
}

/// 0: accumulation_type, 2: lhs_batching_dimensions, 4: lhs_contracting_dimensions,
/// 7: precision_config, 8 and 10: the dimensions of rhs. The others say how an algorithm may round
/// its factors, which we do not.
Values make_dot(const Call& call) {
  const int64_t lhs_rank = call.graph.type(call.operand(0)).rank();
  const int64_t rhs_rank = call.graph.type(call.operand(1)).rank();
  const Ints lhs_paired = concat(call.integers(2), call.integers(4));
  const Ints rhs_paired = concat(call.integers(8), call.integers(10));
  check_dims(lhs_paired, lhs_rank);
  check_dims(rhs_paired, rhs_rank);
  Contraction labels{
      sequence(lhs_rank),
      {},
      concat(call.integers(2), other_dims(lhs_rank, lhs_paired)),
      entry(call.attributes, 0).is_float16() ? Precision::Float16 : precision_of(call, 7)};
  for (int64_t dim = 0; dim < rhs_rank; ++dim) {
    const bool is_paired = contains(rhs_paired, dim);
    labels.rhs.push_back(is_paired ? entry(lhs_paired, position_of(rhs_paired, dim))
                                   : lhs_rank + dim);
    if (!is_paired) labels.result.push_back(labels.rhs.back());
  }
  return {contract(call.graph, call.operand(0), call.operand(1), labels, call.result().dtype)};
}

/// dimensions
Values make_reduce(const Call& call) {
  const size_t count = call.results.size();
  return reduce(call.graph, part(call.operands, 0, count), part(call.operands, count),
                {call.integers(0)}, call.region(0));
}

/// base_dilations, padding, window_dilations, window_dimensions, window_strides
Values make_reduce_window(const Call& call) {
  const size_t count = call.results.size();
  return reduce_windows(call.graph, part(call.operands, 0, count), part(call.operands, count),
                        windows_of(call.integers(3), call.integers(4), call.integers(1),
                                   call.integers(0), call.integers(2)),
                        call.region(0));
}

/// padding, window_dimensions, window_strides
Values make_select_and_scatter(const Call& call) {
  return {
      select_and_scatter(call.graph, call.operand(0), call.operand(1), call.operand(2),
                         windows_of(call.integers(1), call.integers(2), call.integers(0), {}, {}),
                         call.region(0), call.region(1))};
}

/// collapsed_slice_dims, index_vector_dim, indices_are_sorted, offset_dims, operand_batching_dims,
/// slice_sizes, start_index_map, start_indices_batching_dims
Values make_gather(const Call& call) {
  const Indexing how{call.integers(3), call.integers(0), call.integers(4),
                     call.integers(7), call.integers(6), call.integer(1)};
  return {gather(call.graph, call.operand(0), call.operand(1), how, call.result().shape)};
}

/// index_vector_dim, indices_are_sorted, input_batching_dims, inserted_window_dims,
/// scatter_dims_to_operand_dims, scatter_indices_batching_dims, unique_indices, update_window_dims
Values make_scatter(const Call& call) {
  if (call.results.size() != 1)
    fail(Fault::Unsupported, "a scatter into several tensors is not supported");
  const Indexing how{call.integers(7), call.integers(3), call.integers(2),
                     call.integers(5), call.integers(4), call.integer(0)};
  return {scatter(call.graph, call.operand(0), call.operand(1), call.operand(2), how,
                  call.integer(6) != 0, call.region(0))};
}

/// 2: call_target_name, 4: has_side_effect
Values make_custom_call(const Call& call) {
  constexpr std::string_view host_call = "anygpu.host_call.";
  const std::string_view target = entry(call.attributes, 2).string();
  if (target == "Sharding" || target == "LayoutConstraint" || target == "annotate_device_placement")
    return call.operands;
  if (target.starts_with(host_call)) {
    HostCall op{.has_effect = call.integer(4) != 0};
    std::from_chars(std::to_address(target.begin() + host_call.size()),
                    std::to_address(target.end()), op.function);
    return call.graph.add(op, call.operands, call.results, {});
  }
  const std::optional<Values> results = translate_numerics(call, target);
  if (!results) fail(Fault::Unsupported, "the custom call '{}' is not supported", target);
  return *results;
}

Values make_zeros(const Call& call) {
  return each(call.results,
              [&](const Type& type) { return splat(call.graph, {type.dtype}, type.shape); });
}

/// What devices exchange stays as it is where there is only one.
Values pass_through(const Call& call) { return call.operands; }

Values make_barrier(const Call& call) {
  return each(call.operands,
              [&](Value v) { return call.graph.add(Materialize{}, {v}, call.graph.type(v)); });
}

using Translator = Values (*)(const Call&);

const std::map<std::string_view, Translator>& translators() {
  static const std::map<std::string_view, Translator> table{
      {"after_all", make_zeros},
      {"all_gather", pass_through},
      {"all_reduce", pass_through},
      {"all_to_all", pass_through},
      {"collective_broadcast", pass_through},
      {"create_token", make_zeros},
      {"partition_id", make_zeros},
      {"reduce_scatter", pass_through},
      {"replica_id", make_zeros},
      // channel_id, source_target_pairs
      {"collective_permute",
       [](const Call& c) { return c.integers(1).empty() ? make_zeros(c) : c.operands; }},
      {"constant", make_constant},
      {"convolution", make_convolution},
      {"custom_call", make_custom_call},
      {"dot_general", make_dot},
      {"gather", make_gather},
      {"optimization_barrier", make_barrier},
      {"pad", make_pad},
      {"reduce", make_reduce},
      {"reduce_window", make_reduce_window},
      {"scatter", make_scatter},
      {"select_and_scatter", make_select_and_scatter},
      {"broadcast_in_dim",
       [](const Call& c) {
         return Values{broadcast(c.graph, c.operand(0), c.result().shape, c.integers(0))};
       }},
      {"concatenate",
       [](const Call& c) { return Values{concatenate(c.graph, c.operands, c.integer(0))}; }},
      {"dynamic_slice",
       [](const Call& c) {
         return Values{dynamic_slice(c.graph, c.operand(0), part(c.operands, 1), c.result().shape)};
       }},
      {"dynamic_update_slice",
       [](const Call& c) {
         return Values{
             dynamic_update_slice(c.graph, c.operand(0), c.operand(1), part(c.operands, 2))};
       }},
      {"iota",
       [](const Call& c) {
         return Values{iota(c.graph, c.result(), entry(axes_of(c.result().shape), c.integer(0)))};
       }},
      {"reshape",
       [](const Call& c) { return Values{reshape(c.graph, c.operand(0), c.result().shape)}; }},
      {"reverse",
       [](const Call& c) { return Values{reverse(c.graph, c.operand(0), c.integers(0))}; }},
      // limit_indices, start_indices, strides
      {"slice",
       [](const Call& c) {
         return Values{slice(c.graph, c.operand(0), c.integers(1), c.integers(0), c.integers(2))};
       }},
      {"sort", [](const Call& c) { return sort(c.graph, c.operands, c.integer(0), c.region(0)); }},
      {"transpose",
       [](const Call& c) { return Values{transpose(c.graph, c.operand(0), c.integers(0))}; }},
  };
  return table;
}

}  // namespace

std::optional<Values> translate(const Call& call) {
  if (const auto found = translators().find(call.name); found != translators().end())
    return found->second(call);
  const std::optional<Value> value = translate_elementwise(call);
  return value ? std::optional(Values{*value}) : translate_numerics(call, call.name);
}

}  // namespace anygpu::stablehlo
