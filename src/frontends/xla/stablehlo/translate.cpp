#include "frontends/xla/stablehlo/translate.hpp"

#include <charconv>
#include <map>

#include "base/error.hpp"
#include "frontends/custom/custom.hpp"
#include "ir/verifier.hpp"
#include "ops/build.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "ops/pooling.hpp"
#include "ops/sorting.hpp"

namespace anygpu::stablehlo {
namespace {

Values make_constant(const Call& call) {
  Literal literal = call.attribute("value").literal();
  return {literal.data.type.rank() == 0 ? splat(call.graph, literal.data.at(0), literal.type.shape)
                                        : constant(call.graph, std::move(literal.data))};
}

Values make_pad(const Call& call) {
  const Ints high = call.integers("edge_padding_high");
  const Ints low = call.integers("edge_padding_low");
  const Ints interior = call.integers("interior_padding");
  const auto paddings = mapped(sequence(std::ssize(low)), [&](int64_t dim) {
    return Padding{low[dim], entry(high, dim), entry(interior, dim)};
  });
  return {pad(call.graph, call.operand(0), paddings, call.operand(1))};
}

/// JAX's "tensorfloat32" arrives as HIGH.
Precision precision_of(const Call& call) {
  constexpr int64_t high = 1;
  const std::vector<Attribute> asked = call.attribute("precision_config").array();
  const int64_t level =
      asked.empty() ? 0 : std::ranges::max(mapped(asked, std::mem_fn(&Attribute::integer)));
  return call.result().dtype == DType::F32 && level == high ? Precision::TensorFloat32
                                                            : Precision::Full;
}

/// An empty list stands for the default everywhere.
std::vector<Window> windows_of(const Ints& sizes, const Ints& strides, const Ints& padding,
                               const Ints& input_dilations, const Ints& dilations) {
  const auto at = [](const Ints& list, int64_t position, int64_t otherwise) {
    return list.empty() ? otherwise : entry(list, position);
  };
  return mapped(sequence(std::ssize(sizes)), [&](int64_t dim) {
    return Window{sizes[dim],
                  at(strides, dim, 1),
                  at(padding, 2 * dim, 0),
                  at(padding, 2 * dim + 1, 0),
                  at(input_dilations, dim, 1),
                  at(dilations, dim, 1)};
  });
}

/// The attribute `anygpu.skips_padding` is not StableHLO's. The HLO importer adds it.
Values make_convolution(const Call& call) {
  const auto layout = [&](const char* first, const char* second, const char* spatial) {
    return concat({call.integer(first), call.integer(second)}, call.integers(spatial));
  };
  const Ints taps = call.integers("kernel_spatial_dimensions");
  const Shape filter = call.graph.shape(call.operand(1));
  check_dims(taps, std::ssize(filter));
  const Convolution how{
      layout("input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"),
      layout("kernel_output_feature_dimension", "kernel_input_feature_dimension",
             "kernel_spatial_dimensions"),
      layout("output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"),
      windows_of(as_ints(pick(filter, taps)), call.integers("window_strides"),
                 call.integers("padding"), call.integers("lhs_dilation"),
                 call.integers("rhs_dilation")),
      call.integer("feature_group_count"),
      call.integer("batch_group_count"),
      precision_of(call),
      call.has("anygpu.skips_padding")};
  const Ints is_reversed = call.integers("window_reversal");
  const Ints reversed = filtered(taps, [&](int64_t dim) {
    return !is_reversed.empty() && entry(is_reversed, position_of(taps, dim)) != 0;
  });
  return {convolve(call.graph, call.operand(0), reverse(call.graph, call.operand(1), reversed), how,
                   call.result().dtype)};
}

/// An algorithm's other attributes allow it to round its factors, which we do not.
Values make_dot(const Call& call) {
  const int64_t lhs_rank = call.graph.type(call.operand(0)).rank();
  const int64_t rhs_rank = call.graph.type(call.operand(1)).rank();
  const Ints batch = call.integers("lhs_batching_dimensions");
  const Ints lhs_paired = concat(batch, call.integers("lhs_contracting_dimensions"));
  const Ints rhs_paired =
      concat(call.integers("rhs_batching_dimensions"), call.integers("rhs_contracting_dimensions"));
  check_dims(lhs_paired, lhs_rank);
  check_dims(rhs_paired, rhs_rank);
  const bool sums_in_float16 =
      call.has("accumulation_type") && call.attribute("accumulation_type").is_float16();
  Contraction labels{sequence(lhs_rank),
                     {},
                     concat(batch, other_dims(lhs_rank, lhs_paired)),
                     sums_in_float16 ? Precision::Float16 : precision_of(call)};
  for (int64_t dim = 0; dim < rhs_rank; ++dim) {
    const bool is_paired = contains(rhs_paired, dim);
    labels.rhs.push_back(is_paired ? entry(lhs_paired, position_of(rhs_paired, dim))
                                   : lhs_rank + dim);
    if (!is_paired) labels.result.push_back(labels.rhs.back());
  }
  return {contract(call.graph, call.operand(0), call.operand(1), labels, call.result().dtype)};
}

Values make_reduce(const Call& call) {
  const size_t count = call.results.size();
  return reduce(call.graph, sublist(call.operands, 0, count), sublist(call.operands, count),
                {call.integers("dimensions")}, call.region(0));
}

Values make_reduce_window(const Call& call) {
  const size_t count = call.results.size();
  return reduce_windows(
      call.graph, sublist(call.operands, 0, count), sublist(call.operands, count),
      windows_of(call.integers("window_dimensions"), call.integers("window_strides"),
                 call.integers("padding"), call.integers("base_dilations"),
                 call.integers("window_dilations")),
      call.region(0));
}

Values make_select_and_scatter(const Call& call) {
  return {select_and_scatter(
      call.graph, call.operand(0), call.operand(1), call.operand(2),
      windows_of(call.integers("window_dimensions"), call.integers("window_strides"),
                 call.integers("padding"), {}, {}),
      call.region(0), call.region(1))};
}

Values make_gather(const Call& call) {
  const Indexing how{
      call.integers("offset_dims"),           call.integers("collapsed_slice_dims"),
      call.integers("operand_batching_dims"), call.integers("start_indices_batching_dims"),
      call.integers("start_index_map"),       call.integer("index_vector_dim")};
  return {gather(call.graph, call.operand(0), call.operand(1), how, call.result().shape)};
}

Values make_scatter(const Call& call) {
  if (call.results.size() != 1)
    fail(Fault::Unsupported, "a scatter into several tensors is not supported");
  const Indexing how{
      call.integers("update_window_dims"),           call.integers("inserted_window_dims"),
      call.integers("input_batching_dims"),          call.integers("scatter_indices_batching_dims"),
      call.integers("scatter_dims_to_operand_dims"), call.integer("index_vector_dim")};
  return {scatter(call.graph, call.operand(0), call.operand(1), call.operand(2), how,
                  call.flag("unique_indices"), call.region(0))};
}

Values make_custom_call(const Call& call) {
  constexpr std::string_view host_call = "anygpu.host_call.";
  const std::string_view target = call.attribute("call_target_name").string();
  if (target == "Sharding" || target == "LayoutConstraint" || target == "annotate_device_placement")
    return call.operands;
  if (target == "anygpu.custom")
    return custom::expand(call.graph, call.attribute("backend_config").string(), call.operands);
  if (target.starts_with(host_call)) {
    HostCall op{.has_effect = call.flag("has_side_effect")};
    std::from_chars(std::to_address(target.begin() + host_call.size()),
                    std::to_address(target.end()), op.function);
    return call.graph.add(op, call.operands, call.results, {});
  }
  const std::optional<Values> results = translate_numerics(call, target);
  if (!results) fail(Fault::Unsupported, "the custom call '{}' is not supported", target);
  return *results;
}

Values make_zeros(const Call& call) {
  return mapped(call.results,
                [&](const Type& type) { return splat(call.graph, {type.dtype}, type.shape); });
}

/// What devices exchange stays as it is where there is only one.
Values pass_through(const Call& call) { return call.operands; }

Values make_barrier(const Call& call) {
  return mapped(call.operands,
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
      {"collective_permute",
       [](const Call& c) {
         return c.integers("source_target_pairs").empty() ? make_zeros(c) : c.operands;
       }},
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
         return Values{broadcast(c.graph, c.operand(0), c.result().shape,
                                 c.integers("broadcast_dimensions"))};
       }},
      {"concatenate",
       [](const Call& c) {
         return Values{concatenate(c.graph, c.operands, c.integer("dimension"))};
       }},
      {"dynamic_slice",
       [](const Call& c) {
         return Values{
             dynamic_slice(c.graph, c.operand(0), sublist(c.operands, 1), c.result().shape)};
       }},
      {"dynamic_update_slice",
       [](const Call& c) {
         return Values{
             dynamic_update_slice(c.graph, c.operand(0), c.operand(1), sublist(c.operands, 2))};
       }},
      {"iota",
       [](const Call& c) {
         return Values{iota(c.graph, c.result(),
                            entry(axes_of(c.result().shape), c.integer("iota_dimension")))};
       }},
      {"reshape",
       [](const Call& c) { return Values{reshape(c.graph, c.operand(0), c.result().shape)}; }},
      {"reverse",
       [](const Call& c) {
         return Values{reverse(c.graph, c.operand(0), c.integers("dimensions"))};
       }},
      {"slice",
       [](const Call& c) {
         return Values{slice(c.graph, c.operand(0), as_shape(c.integers("start_indices")),
                             as_shape(c.integers("limit_indices")), c.integers("strides"))};
       }},
      {"sort",
       [](const Call& c) {
         return sort(c.graph, c.operands, c.integer("dimension"), c.region(0));
       }},
      {"transpose",
       [](const Call& c) {
         return Values{transpose(c.graph, c.operand(0), c.integers("permutation"))};
       }},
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
