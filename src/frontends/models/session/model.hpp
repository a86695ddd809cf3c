// A trained model, whatever its file's format: what it takes and gives, and how to write its graph.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "base/error.hpp"
#include "ops/expression.hpp"

namespace anygpu::inference {

struct Dimension {
  int64_t size = -1;  ///< -1 for any.
  std::string name;
};

struct Port {
  std::string name;
  DType dtype = DType::F32;
  std::optional<std::vector<Dimension>> dims;  ///< Nothing if even the rank is open.
};

/// A session empties the bytes of a large one, once the device has them.
using Weight = std::shared_ptr<Tensor>;

/// What a weight's parameter takes. Types of less than a byte are packed, the first in the low
/// bits.
Weight as_on_device(const Weight& tensor);
/// The other way round.
Tensor as_on_host(const Type& type, std::string stored);

/// The graph of a model for inputs of known shapes, as it is being written.
struct Trace {
  /// A small one is a constant, and any other a parameter.
  Expr weight(const Weight& tensor);
  /// A u64 that is new in each run.
  Expr seed();
  /// The code with which `fault` has the run fail with this message.
  int fault_code(const std::string& message) { return add_once(faults, message) + 1; }

  Graph graph;
  /// The present run's value of a tensor. What is written from then on serves only runs in which it
  /// is the same. `live` are those that may be used again, and are worth keeping.
  std::function<Tensor(Value value, const Values& live)> ask;
  /// With its bytes, wherever they are by now.
  std::function<Tensor(const Weight&)> contents = [](const Weight& tensor) { return *tensor; };
  std::optional<Expr> fault;  ///< An s32, which is 0 if all is well.
  std::vector<std::string> faults;
  std::map<Weight, Value> weights;
  Value seed_parameter = -1;
};

struct Model {
  std::string name;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// Must write the same whenever it gets the same shapes and the same answers.
  std::function<Exprs(Trace&, const Exprs& inputs)> write;
  /// What its file says of it, by the names that docs/c-api.md lists.
  std::map<std::string, std::string> about;
};

/// "f32[batch,3,?,?]".
std::string show(const Port& port);

}  // namespace anygpu::inference
