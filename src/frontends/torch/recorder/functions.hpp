#pragma once

#include <map>

#include "ir/form.hpp"

namespace anygpu::lazy {

/// The steps by which a tensor grows in place. It is held as *rows*, with the growing dimension
/// first, so that a new position goes at the end of its memory. The framework sees a view of those.
enum class Growth : uint8_t { None, ToRows, Append, View };

/// One op as a graph. Its parameters are tensors, then numbers. Of a tensor only the size in bytes
/// must fit: it is seen as the parameter's type.
struct Function {
  std::string name;
  Graph graph;
  size_t numbers = 0;
  /// If not 0, the last two numbers are the seed and the first of so many counters (s64).
  int64_t draws = 0;
  /// If so, the last tensor and the last result are the recorder's fault code (s32).
  bool checks = false;
  /// It has a convolution or a matrix product. A batch of products is none: attention must stay
  /// whole, to be computed in blocks where its scores do not fit.
  bool is_layer = false;
  Growth growth = Growth::None;
  int64_t id = 0;          ///< The same for equal functions.
  Form form;               ///< Of the graph.
  uint64_t form_hash = 0;  ///< The same for functions that differ in their form's numbers alone.
};

using FunctionPtr = std::shared_ptr<const Function>;

class Functions {
 public:
  /// The one instance of all equal functions.
  FunctionPtr intern(Function function);

 private:
  std::multimap<uint64_t, std::weak_ptr<const Function>> functions_;
  int64_t next_id_ = 0;
};

}  // namespace anygpu::lazy
