#include "frontends/models/onnx/float16.hpp"

namespace anygpu::onnx {
namespace {

enum class Role : uint8_t {
  Large,      ///< Takes float16, as a product does.
  Small,      ///< Elementwise, or a reduction.
  Rereading,  ///< Small, but it reads each element several times.
  Moving,
  Measuring,  ///< Reads no element.
};

Role role_of(const std::string& type) {
  static const std::map<std::string, Role> roles = [] {
    std::map<std::string, Role> all;
    const auto add = [&](Role role, std::initializer_list<const char*> types) {
      for (const char* one : types) all[one] = role;
    };
    // clang-format off
    add(Role::Small, {
        "Abs", "Acos", "Acosh", "Add", "ArgMax", "ArgMin", "Asin", "Asinh", "Atan", "Atanh", "Cast",
        "Ceil", "Celu", "Clip", "Cos", "Cosh", "Div", "Elu", "Equal", "Erf", "Exp", "Expm1",
        "Floor", "GeGLU", "Gelu", "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "Greater",
        "GreaterOrEqual", "HardSigmoid", "HardSwish", "IsInf", "IsNaN", "LeakyRelu", "Less",
        "LessOrEqual", "Log", "Log1p", "Max", "Mean", "Min", "Mish", "Mod", "Mul", "Neg", "PRelu",
        "Pow", "Reciprocal", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceMax", "ReduceMean",
        "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare", "Relu", "Round", "Selu",
        "Shrink", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "Sub", "Sum",
        "SwiGLU", "Swish", "Tan", "Tanh", "ThresholdedRelu", "Where"});
    add(Role::Rereading, {
        "AveragePool", "CumProd", "CumSum", "GroupNormalization", "InstanceNormalization", "LRN",
        "LayerNormalization", "LogSoftmax", "LpNormalization", "MeanVarianceNormalization",
        "RMSNormalization", "ReduceLogSumExp", "Softmax"});
    add(Role::Moving, {
        "Concat", "Expand", "Flatten", "Gather", "Identity", "Pad", "Reshape", "Slice", "Split",
        "Squeeze", "Tile", "Transpose", "Unsqueeze"});
    // clang-format on
    add(Role::Measuring, {"Shape", "Size"});
    return all;
  }();
  return roles.contains(type) ? roles.at(type) : Role::Large;
}

bool is_float16(const Datum& datum) { return datum.tensor && datum.tensor->dtype() == DType::F16; }

bool is_computed(const Graph& graph, Value value) {
  return !graph.producer(value).is<Parameter, Constant>();
}

Call widened(Call call) {
  for (Datum& input : call.inputs) {
    if (!is_float16(input)) continue;
    input =
        input.unrounded ? *input.unrounded : call.scope.folded(input.as_tensor().to(DType::F32));
  }
  return call;
}

/// The float16 tensors behind the inputs of that size, or of any: the first two, and those that the
/// model computes before those that it is given.
Values sources_of(const Call& call, std::optional<int64_t> elements) {
  Values sources;
  for (const Datum& input : filtered(call.inputs, is_float16)) {
    const Expr& x = input.as_tensor();
    if (x.elements() != elements.value_or(x.elements()) || x.elements() == 1) continue;
    for (const Value source : input.unrounded ? input.sources : Values{x.value()})
      add_once(sources, source);
  }
  const auto computed = [&](Value one) { return is_computed(call.graph(), one); };
  return sublist(concat(filtered(sources, computed), filtered(sources, std::not_fn(computed))), 0,
                 2);
}

/// Whether keeping float32 would add to the traffic with memory. It would where the float16 is
/// stored anyway, and where several read a sum of layers' results, such as a residual stream.
/// What follows from one tensor and its statistics is computed again from those.
bool costs_traffic(const Graph& graph, const Values& sources, const Readers& readers) {
  if (sources.empty()) return false;
  return readers.takes_float16 ||
         (readers.passes > 1 && sources.size() > 1 && is_computed(graph, sources[0]));
}

Datum kept(const Call& call, size_t output, const Expr& rounded, const Expr& unrounded,
           const Values& sources) {
  Datum result = rounded;
  const auto& readers = call.scope.body->readers;
  const auto own = readers.find(call.op.outputs.at(output));
  if (own == readers.end() || own->second.passes == 0 ||
      costs_traffic(call.graph(), sources, own->second))
    return result;
  result.unrounded = unrounded;
  result.sources = sources;
  return result;
}

}  // namespace

void note_readers(Body& body, const File& file) {
  for (const Port& output : body.outputs) body.readers[output.name].passes = 1;
  for (size_t number = body.operations.size(); number-- > 0;) {
    const Operation& op = body.operations[number];
    const Role role = file.functions.contains(op.type) ? Role::Rereading : role_of(op.type);
    Readers own{role == Role::Small ? 1 : 0, role == Role::Large};
    if (role == Role::Rereading) own.passes = 2;
    for (const std::string& output : op.outputs) {
      if (role != Role::Moving) break;
      own.passes = std::max(own.passes, body.readers[output].passes);
      own.takes_float16 |= body.readers[output].takes_float16;
    }
    for (const std::string& input : std::set<std::string>(op.inputs.begin(), op.inputs.end())) {
      Readers& all = body.readers[input];
      all.passes = std::min(all.passes + own.passes, 2);
      all.takes_float16 |= own.takes_float16;
    }
  }
}

Data lower_keeping_float32(const Lowering& lowering, const Call& call) {
  if (std::ranges::none_of(call.inputs, is_float16)) return lowering(call);
  const std::string& type = call.op.type;
  const Role role = role_of(type);
  const auto is_unrounded = [](const Datum& input) { return input.unrounded.has_value(); };
  if (role == Role::Moving && std::ranges::any_of(call.inputs, is_unrounded)) {
    // Products read the float16 through views, so both are moved.
    const Data rounded = lowering(call);
    const Data wide = lowering(widened(call));
    return mapped(sequence(std::ssize(rounded)), [&](int64_t i) {
      return kept(call, i, rounded[i].as_tensor(), wide[i].as_tensor(),
                  sources_of(call, std::nullopt));
    });
  }
  if (role != Role::Small && role != Role::Rereading) return lowering(call);
  if (type == "Cast")
    return lowering(call.dtype("to", DType::F16) == DType::F32 ? widened(call) : call);

  Data results = lowering(widened(call));
  const Datum& of_its_type = call.inputs.at(type == "Where" || type == "RMSNormalization" ? 1 : 0);
  const Expr wide = results.at(0).as_tensor();
  if (wide.dtype() == DType::F32 && is_float16(of_its_type))
    results[0] = kept(call, 0, wide.to(DType::F16), wide, sources_of(call, wide.elements()));
  return results;
}

}  // namespace anygpu::onnx
