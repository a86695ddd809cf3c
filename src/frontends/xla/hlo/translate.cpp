#include "frontends/xla/hlo/translate.hpp"

#include <map>
#include "base/error.hpp"
#include "frontends/xla/hlo/fields.hpp"
#include "ops/control.hpp"
#include "ops/layers.hpp"
#include "ops/movement.hpp"
#include "ops/scanning.hpp"
#include "ops/sorting.hpp"

namespace anygpu::hlo {
namespace {

using stablehlo::Attribute;
using stablehlo::Attributes;
using stablehlo::Call;
using M = const Message&;

Attribute one(M message, int field) { return Attribute(Ints{message.integer_or_zero(field)}); }
Attribute list(M message, int field) { return Attribute(message.integers(field)); }

/// Those fields of each message in turn.
Attribute column(const std::vector<Message>& messages, const std::vector<int>& fields) {
  Ints numbers;
  for (M message : messages) {
    for (const int field : fields) numbers.push_back(message.integer_or_zero(field));
  }
  return Attribute(numbers);
}

Attribute precision_config(M op) {
  return list(op.message(Instruction::kPrecisionConfig), PrecisionConfig::kOperandPrecision);
}

Attributes window_attributes(M op) {
  using Dim = WindowDimension;
  const auto dims = op.message(Instruction::kWindow).messages(WindowProto::kDimensions);
  return {{"window_dimensions", column(dims, {Dim::kSize})},
          {"window_strides", column(dims, {Dim::kStride})},
          {"padding", column(dims, {Dim::kPaddingLow, Dim::kPaddingHigh})},
          {"window_dilations", column(dims, {Dim::kWindowDilation})},
          {"base_dilations", column(dims, {Dim::kBaseDilation})},
          {"window_reversal", column(dims, {Dim::kWindowReversal})}};
}

Attributes convolution_attributes(M op) {
  using Dims = ConvolutionDimensions;
  const Message dims = op.message(Instruction::kConvolutionDimensions);
  const auto groups = [&](int field) {
    return Attribute(Ints{std::max<int64_t>(op.integer_or_zero(field), 1)});
  };
  Attributes all = window_attributes(op);
  all.insert({{"lhs_dilation", all.at("base_dilations")},
              {"rhs_dilation", all.at("window_dilations")},
              {"batch_group_count", groups(Instruction::kBatchGroupCount)},
              {"feature_group_count", groups(Instruction::kFeatureGroupCount)},
              {"input_batch_dimension", one(dims, Dims::kInputBatch)},
              {"input_feature_dimension", one(dims, Dims::kInputFeature)},
              {"input_spatial_dimensions", list(dims, Dims::kInputSpatial)},
              {"kernel_input_feature_dimension", one(dims, Dims::kKernelInputFeature)},
              {"kernel_output_feature_dimension", one(dims, Dims::kKernelOutputFeature)},
              {"kernel_spatial_dimensions", list(dims, Dims::kKernelSpatial)},
              {"output_batch_dimension", one(dims, Dims::kOutputBatch)},
              {"output_feature_dimension", one(dims, Dims::kOutputFeature)},
              {"output_spatial_dimensions", list(dims, Dims::kOutputSpatial)},
              {"precision_config", precision_config(op)}});
  // TensorFlow's own kernel for a transposed convolution has no terms for the padding.
  const std::string tensorflow_op = op.message(Instruction::kMetadata).string(OpMetadata::kOpType);
  if (tensorflow_op.find("BackpropInput") != std::string::npos)
    all.emplace("anygpu.skips_padding", Ints{1});
  return all;
}

Attributes compare_attributes(M op) {
  const std::array directions{"EQ", "NE", "GE", "GT", "LE", "LT"};
  const int direction = position_of(directions, op.string(Instruction::kComparisonDirection));
  const bool is_total = op.string(Instruction::kComparisonType) == "TOTALORDER" ||
                        op.string(Instruction::kComparisonOrder).starts_with("TOTAL");
  return {{"compare_type", Attribute(Ints{is_total ? 2 : 0})},
          {"comparison_direction", Attribute(Ints{direction})}};
}

Attributes dot_attributes(M op) {
  const Message dims = op.message(Instruction::kDotDimensions);
  return {{"lhs_batching_dimensions", list(dims, DotDimensions::kLhsBatch)},
          {"lhs_contracting_dimensions", list(dims, DotDimensions::kLhsContracting)},
          {"rhs_batching_dimensions", list(dims, DotDimensions::kRhsBatch)},
          {"rhs_contracting_dimensions", list(dims, DotDimensions::kRhsContracting)},
          {"precision_config", precision_config(op)}};
}

Attributes gather_attributes(M op) {
  using Dims = GatherDimensions;
  const Message dims = op.message(Instruction::kGatherDimensions);
  return {{"collapsed_slice_dims", list(dims, Dims::kCollapsedSliceDims)},
          {"index_vector_dim", one(dims, Dims::kIndexVectorDim)},
          {"offset_dims", list(dims, Dims::kOffsetDims)},
          {"operand_batching_dims", list(dims, Dims::kOperandBatchingDims)},
          {"start_index_map", list(dims, Dims::kStartIndexMap)},
          {"start_indices_batching_dims", list(dims, Dims::kStartIndicesBatchingDims)}};
}

Attributes scatter_attributes(M op) {
  using Dims = ScatterDimensions;
  const Message dims = op.message(Instruction::kScatterDimensions);
  return {{"index_vector_dim", one(dims, Dims::kIndexVectorDim)},
          {"input_batching_dims", list(dims, Dims::kInputBatchingDims)},
          {"inserted_window_dims", list(dims, Dims::kInsertedWindowDims)},
          {"scatter_dims_to_operand_dims", list(dims, Dims::kScatterDimsToOperandDims)},
          {"scatter_indices_batching_dims", list(dims, Dims::kScatterIndicesBatchingDims)},
          {"unique_indices", one(op, Instruction::kUniqueIndices)},
          {"update_window_dims", list(dims, Dims::kUpdateWindowDims)}};
}

Attributes pad_attributes(M op) {
  const auto dims = op.message(Instruction::kPaddingConfig).messages(PaddingConfig::kDimensions);
  return {{"edge_padding_low", column(dims, {PaddingDimension::kLow})},
          {"edge_padding_high", column(dims, {PaddingDimension::kHigh})},
          {"interior_padding", column(dims, {PaddingDimension::kInterior})}};
}

Attributes slice_attributes(M op) {
  const std::vector<Message> dims = op.messages(Instruction::kSliceDimensions);
  return {{"start_indices", column(dims, {SliceDimension::kStart})},
          {"limit_indices", column(dims, {SliceDimension::kLimit})},
          {"strides", column(dims, {SliceDimension::kStride})}};
}

Attributes triangular_solve_attributes(M op) {
  const Message options = op.message(Instruction::kTriangularSolveOptions);
  return {{"left_side", one(options, TriangularSolveOptions::kLeftSide)},
          {"lower", one(options, TriangularSolveOptions::kLower)},
          {"transpose_a", one(options, TriangularSolveOptions::kTransposeA)},
          {"unit_diagonal", one(options, TriangularSolveOptions::kUnitDiagonal)}};
}

/// The attributes that the instruction would have in StableHLO.
Attributes attributes_of(std::string_view opcode, M op) {
  const Attribute dims = list(op, Instruction::kDimensions);
  if (opcode == "broadcast") return {{"broadcast_dimensions", dims}};
  if (opcode == "concatenate" || opcode == "sort") return {{"dimension", dims}};
  if (opcode == "iota") return {{"iota_dimension", dims}};
  if (opcode == "reduce" || opcode == "reverse") return {{"dimensions", dims}};
  if (opcode == "transpose") return {{"permutation", dims}};
  if (opcode == "compare") return compare_attributes(op);
  if (opcode == "convolution") return convolution_attributes(op);
  if (opcode == "dot") return dot_attributes(op);
  if (opcode == "gather") return gather_attributes(op);
  if (opcode == "pad") return pad_attributes(op);
  if (opcode == "reduce-window" || opcode == "select-and-scatter") return window_attributes(op);
  if (opcode == "scatter") return scatter_attributes(op);
  if (opcode == "slice") return slice_attributes(op);
  if (opcode == "triangular-solve") return triangular_solve_attributes(op);
  if (opcode == "cholesky")
    return {{"lower", one(op.message(Instruction::kCholeskyOptions), CholeskyOptions::kLower)}};
  if (opcode == "custom-call")
    return {{"call_target_name", Attribute(op.string(Instruction::kCustomCallTarget))}};
  if (opcode == "fft")
    return {{"fft_length", list(op, Instruction::kFftLength)},
            {"fft_type", one(op, Instruction::kFftType)}};
  if (opcode == "reduce-precision")
    return {{"exponent_bits", one(op, Instruction::kExponentBits)},
            {"mantissa_bits", one(op, Instruction::kMantissaBits)}};
  if (opcode == "rng-bit-generator")
    return {{"rng_algorithm", one(op, Instruction::kRngAlgorithm)}};
  return {};
}

std::string stablehlo_name(std::string_view opcode) {
  if (opcode == "broadcast") return "broadcast_in_dim";
  if (opcode == "dot") return "dot_general";
  if (opcode == "erf") return "chlo.erf";
  if (opcode == "opt-barrier") return "optimization_barrier";
  std::string name(opcode);
  std::ranges::replace(name, '-', '_');
  return name;
}

Values top_k(const Call& call, bool is_largest) {
  const Expr x(call.graph, call.operand(0));
  require(x.rank() > 0 && call.result().rank() == x.rank(), "it needs a vector");
  require(call.result().shape.back() <= x.shape().back(), "k is too large");
  const Exprs all =
      sorted(x.to(computed_as(x.dtype())), x.rank() - 1, is_largest, call.result().shape.back());
  return mapped(sequence(2), [&](int64_t i) {
    return all[i].to(stablehlo::entry(call.results, i).dtype).value();
  });
}

/// The operands are x and the scale, and then for training the offset; for inference the offset,
/// mean and variance; for the gradient the mean, the variance and the output's gradient.
Values batch_norm(M op, const Call& call) {
  const Expr given(call.graph, call.operand(0));
  const Expr x = given.to(computed_as(given.dtype()));
  const int64_t feature = op.integer_or_zero(Instruction::kFeatureIndex);
  const Ints others = other_dims(x.rank(), {feature});
  Shape line(x.rank(), 1);
  line.at(feature) = x.size(feature);
  const auto vector = [&](size_t number) {
    return x.with(call.operand(number)).to(x.dtype()).reshaped(line);
  };
  std::string bits = op.fixed(Instruction::kEpsilon);
  bits.resize(4);
  const bool trains = call.name.ends_with("training");
  const bool is_gradient = call.name.ends_with("grad");
  const Expr mean = trains ? mean_of(x, others) : vector(is_gradient ? 2 : 3);
  const Expr variance =
      trains ? mean_of((x - mean) * (x - mean), others) : vector(is_gradient ? 3 : 4);
  const Expr inverse = 1 / root(variance + Tensor{{DType::F32, {}}, bits}.at(0).real());
  const Exprs results = [&]() -> Exprs {
    if (!is_gradient) return {(x - mean) * (inverse * vector(1)) + vector(2), mean, variance};
    const Expr back = x.with(call.operand(4)).to(x.dtype());
    const Expr unit = (x - mean) * inverse;
    return {(back - mean_of(back, others) - unit * mean_of(back * unit, others)) *
                (inverse * vector(1)),
            (back * unit).reduced(Fn::Add, others), back.reduced(Fn::Add, others)};
  }();
  return mapped(sequence(std::ssize(call.results)), [&](int64_t i) {
    return stablehlo::entry(results, i)
        .reshaped(call.results[i].shape)
        .to(call.results[i].dtype)
        .value();
  });
}

}  // namespace

Values translate(M instruction, Call call) {
  const std::string_view opcode = call.name;
  if (opcode.starts_with("batch-norm")) return batch_norm(instruction, call);
  if (opcode == "topk") return top_k(call, instruction.integer_or_zero(Instruction::kLargest) != 0);
  const std::string target = instruction.string(Instruction::kCustomCallTarget);
  if (opcode == "custom-call" && target == "TopK") return top_k(call, true);
  if (opcode == "custom-call" && target.starts_with("anygpu."))
    fail(Fault::Unsupported, "this custom call is JAX's alone");
  if (opcode == "map") {
    const std::optional<Values> results = apply_region(call.graph, call.region(0), call.operands);
    if (results) return *results;
  }
  for (const Fn fn : {Fn::Acos, Fn::Acosh, Fn::Asin, Fn::Asinh, Fn::Atanh, Fn::Cosh, Fn::Sinh}) {
    if (opcode == name(fn)) return {apply(call.graph, fn, call.operands)};
  }
  const std::string name = stablehlo_name(opcode);
  call.name = name;
  call.attributes = attributes_of(opcode, instruction);
  const std::optional<Values> results = stablehlo::translate(call);
  if (!results) fail(Fault::Unsupported, "this operation is not supported yet");
  return *results;
}

}  // namespace anygpu::hlo
