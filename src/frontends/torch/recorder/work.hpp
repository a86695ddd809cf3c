#pragma once

#include <array>
#include <unordered_map>

#include "compiler/compile.hpp"
#include "frontends/torch/recorder/tape.hpp"

namespace anygpu::lazy {

using Steps = std::vector<const Tape::Step*>;

/// Steps of a tape, as one program.
class Work {
 public:
  Work(Steps steps, std::vector<int> results);

  /// Lets results take the memory of the inputs that they replace, and applies the steps' vetoes.
  void overwrite_inputs(const Tape& tape);

  const Steps& steps() const { return steps_; }
  /// The places that it reads and does not make, and the types that it sees them as.
  const std::vector<std::pair<int, Type>>& inputs() const { return inputs_; }
  const std::vector<int>& results() const { return results_; }
  /// For each result, the input whose memory it may take, or -1.
  const std::vector<int>& donors() const { return donors_; }
  bool has_vetoes() const { return !vetoes_.empty(); }
  /// Equal for works that are the same program. It is quicker to make than the form.
  const Ints& key() const { return key_; }

  /// That of its functions together.
  Form form() const;
  /// With these for the form's numbers.
  /// All steps as one function of the inputs, and then of the numbers.
  Graph graph() const;
  Program program(std::span<const Size> numbers) const;

 private:
  void add_input(int place, const Type& type);

  Steps steps_;
  std::vector<std::pair<int, Type>> inputs_;
  std::vector<int> results_;
  std::vector<int> donors_;
  std::vector<std::array<int, 3>> vetoes_;      ///< A result, the input it replaces, and the code.
  std::vector<std::pair<int, int>> seen_like_;  ///< An input that no step need read, and its heir.
  std::unordered_map<int, int> numbers_;        ///< By place, in the order in which they turn up.
  Ints key_;
};

}  // namespace anygpu::lazy
