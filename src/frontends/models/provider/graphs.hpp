// Reads ONNX Runtime's graphs into the values that the reader of files makes.
#pragma once

#include "frontends/models/provider/calls.hpp"

namespace anygpu::provider {

using ValueInfos = std::vector<const abi::ValueInfo*>;

/// Empty for an operand that is left out.
std::string name_of(const abi::ValueInfo* value);
bool is_constant(const abi::ValueInfo* value);
/// Nothing unless it is a tensor of a type that we have.
std::optional<DType> element_of(const abi::ValueInfo* value);

std::vector<const abi::Node*> nodes_of(const abi::Graph* graph);
ValueInfos inputs_of(const abi::Node* node);
ValueInfos outputs_of(const abi::Node* node);
/// Its inputs, and what its subgraphs take from around it.
ValueInfos operands_of(const abi::Node* node);

/// A file of that one node, without inputs, outputs or weights.
onnx::File outline_of(const abi::Node* node);

/// Its inputs are those of the fused node that are not constant.
onnx::File read_graph(const abi::Graph* graph, const abi::Node* fused);

}  // namespace anygpu::provider
