#pragma once

#include <map>
#include <memory>

#include "frontends/torch/recorder/tape.hpp"
#include "runtime/executable.hpp"

namespace anygpu::lazy {

/// Runs tapes, and compiles each different one once.
class Programs {
 public:
  explicit Programs(Device& device) : device_(device) {}

  /// Computes the wanted places, and leaves out the steps that they do not need. An input that only
  /// the tape holds may be overwritten by what replaces it. After an error the inputs are intact,
  /// or else hold it as their failure.
  std::vector<Buffer> run(const Tape& tape, const std::vector<int>& wanted);

 private:
  struct Work;
  struct Entry {
    std::shared_ptr<const Executable> executable;
    int64_t last_run = 0;
  };

  std::shared_ptr<const Executable> executable_for(const Work& work);

  Device& device_;
  std::map<Ints, Entry> entries_;
  std::map<uint64_t, int64_t> variants_;  ///< How many tapes had these ops, with any shapes.
  int64_t clock_ = 0;
};

}  // namespace anygpu::lazy
