#include "frontends/models/onnx/validate.hpp"

#include "frontends/models/onnx/float16.hpp"
#include "frontends/models/onnx/schema.hpp"

namespace anygpu::onnx {
namespace {

/// What we lack of the operations that we have of ONNX Runtime's.
struct Gaps {
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
  std::map<std::string, int64_t> fixed;  ///< Attributes of which we have only this value.
};

void note_gaps(const Operation& op, std::set<std::string>& unsupported) {
  static const std::map<std::string, Gaps> table{
      {"com.microsoft.Attention", {{6}, {}, {{"do_rotary", 0}, {"past_present_share_buffer", 0}}}},
      {"com.microsoft.GroupQueryAttention",
       {{12, 13, 14, 15, 16}, {3}, {{"causal", 1}, {"sliding_window_cache", 0}}}},
      {"com.microsoft.MatMulNBits", {{4}, {}, {{"weight_prepacked", 0}}}},
      {"com.microsoft.MultiHeadAttention", {{8, 9}}},
      {"com.microsoft.QAttention", {{}, {}, {{"do_rotary", 0}, {"past_present_share_buffer", 0}}}},
      {"com.microsoft.RotaryEmbedding", {{}, {}, {{"is_packed_batching", 0}}}}};
  if (!table.contains(op.type)) return;
  const Gaps& gaps = table.at(op.type);
  const auto note = [&](const auto& numbers, const auto& names, const char* word) {
    for (const size_t i : numbers) {
      if (i < names.size() && !names[i].empty())
        unsupported.insert(text("{} with {} number {}", op.type, word, i));
    }
  };
  note(gaps.inputs, op.inputs, "input");
  note(gaps.outputs, op.outputs, "output");
  for (const auto& [name, value] : gaps.fixed) {
    if (op.attributes.contains(name) && op.attributes.at(name).integers != Ints{value})
      unsupported.insert(
          text("{} with {}={}", op.type, name, join(op.attributes.at(name).integers, ",")));
  }
}

class Validator {
 public:
  explicit Validator(File& file) : file_(file) {}

  /// Gives the count of its operations, with those of the functions that it calls.
  int64_t visit(Body& body, const Body* function, int depth) {
    require(depth <= kDeepestNesting, "functions and graphs are nested more than {} deep",
            kDeepestNesting);
    note_readers(body, file_);
    int64_t count = 0;
    for (Operation& op : body.operations) {
      try {
        check(op, body.opset, function);
      } catch (const Error& error) {
        fail(error.fault(), "{} '{}': {}", op.type, op.label(), error.what());
      }
      for (const auto& [name, attribute] : op.attributes) {
        if (attribute.body) count += visit(*attribute.body, function, depth + 1);
      }
      count += 1 + (file_.functions.contains(op.type) ? visit_function(op.type, depth + 1) : 0);
      require(count <= most_operations(file_), "it unrolls to more than {} operations",
              most_operations(file_));
    }
    return count;
  }

 private:
  static bool takes(const Body& function, const std::string& attribute) {
    return contains(function.attribute_names, attribute) || function.defaults.contains(attribute);
  }

  int64_t visit_function(const std::string& type, int depth) {
    if (counts_.emplace(type, -1).second) {
      Body& function = file_.functions.at(type);
      int64_t count = visit(function, &function, depth);
      for (const auto& [name, attribute] : function.defaults) {
        if (attribute.body) count += visit(*attribute.body, &function, depth + 1);
      }
      counts_[type] = count;
    }
    require(counts_[type] >= 0, "the function {} calls itself", type);
    return counts_[type];
  }

  void check(Operation& op, int64_t opset, const Body* function) {
    for (const auto& [name, attribute] : op.attributes) {
      require(attribute.reference.empty() ||
                  (function != nullptr && takes(*function, attribute.reference)),
              "'{}' refers to '{}', which no function around it has", name, attribute.reference);
    }
    if (file_.functions.contains(op.type)) {
      check_call(op, file_.functions.at(op.type));
    } else if (lowerings().contains(op.type)) {
      check_operation(op, opset);
    } else {
      file_.unsupported.insert(op.type);
    }
  }

  static void check_call(const Operation& op, const Body& function) {
    require(op.inputs.size() <= function.inputs.size(), "it has {} inputs, and may have {}",
            op.inputs.size(), function.inputs.size());
    require(op.outputs.size() <= function.outputs.size(), "it has {} outputs, and may have {}",
            op.outputs.size(), function.outputs.size());
    for (const auto& [name, attribute] : op.attributes)
      require(takes(function, name), "it has no attribute '{}'", name);
  }

  void check_operation(Operation& op, int64_t opset) {
    // The operations that we have of other domains have one version.
    const bool is_standard = op.type.find('.') == std::string::npos;
    require(opset > 0 || !is_standard, "the model names no opset for its domain");
    op.schema = find_schema(op.type, is_standard ? opset : 1);
    if (op.schema == nullptr || (op.type == "Scan" && opset < 9)) {
      file_.unsupported.insert(text("{} of opset {}", op.type, opset));
      return;
    }
    note_gaps(op, file_.unsupported);
    if (opset <= kNewestOpset) check_signature(*op.schema, op, op.attributes);
    for (const auto& [name, attribute] : op.attributes) {
      if (name.starts_with("value_string")) file_.unsupported.insert("strings");
      if (name == "spatial" && attribute.integers != Ints{1})
        file_.unsupported.insert(text("{} with spatial=0", op.type));
      if (!contains(std::array{"to", "dtype", "output_dtype", "output_datatype"}, name)) continue;
      for (const int64_t code : attribute.integers) {
        if ((code != 0 || name == "to") && !dtype_of(code))
          file_.unsupported.insert(text("the element type {}", code));
      }
    }
  }

  File& file_;
  std::map<std::string, int64_t> counts_;  ///< By function; -1 while it is being visited.
};

}  // namespace

void validate(File& file) {
  Validator(file).visit(file.main, nullptr, 0);
  if (!file.unsupported.empty())
    fail(Fault::Unsupported, "it has what is not supported: {}", join(file.unsupported, "; "));
}

int64_t most_operations(const File& file) {
  return std::min(20'000 + 1000 * file.operation_count, kMostOperations);
}

}  // namespace anygpu::onnx
