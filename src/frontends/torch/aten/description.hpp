#pragma once

#include <map>
#include <string>
#include <vector>

#include "frontends/torch/recorder/recipe.hpp"

// One call of an ATen op, as plain values that the Python module fills in.

namespace anygpu::aten {

/// Where a tensor's elements lie in a storage.
struct Layout {
  std::string dtype;  ///< As in ir/types.hpp: "f32".
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  int64_t offset = 0;
  int64_t storage_bytes = 0;
  int cell = -1;  ///< Among the call's cells; -1 for a new one.
  /// If not negative, the offset is that number of the call's, and `offset` one of its divisors.
  int offset_number = -1;
};

struct Description {
  std::string name;  ///< Without overload, and without the underscore of an op that is in place.
  /// By the schema's names. An argument that is None is left out; in a list, its dtype is empty.
  std::map<std::string, std::vector<Layout>> tensors;
  std::map<std::string, std::vector<int64_t>> integers;
  std::map<std::string, std::string> words;
  /// Each with its position among the call's numbers, or -1 if it is fixed.
  std::map<std::string, std::pair<lazy::Number, int>> numbers;
  std::string common_dtype;  ///< What PyTorch promotes the operands to.
  std::vector<Layout> results;
  int cells = 0;
};

struct Lowered {
  std::shared_ptr<lazy::Recipe> recipe;  ///< Null if this case is not supported.
  bool depends_on_numbers = false;       ///< If so, it serves only these values of them.
};

}  // namespace anygpu::aten
