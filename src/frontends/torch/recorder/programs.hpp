#pragma once

#include <map>
#include <memory>

#include "frontends/torch/recorder/tape.hpp"
#include "runtime/program_cache.hpp"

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

  std::shared_ptr<CachedProgram> program_for(const Work& work);

  Device& device_;
  std::map<Ints, std::weak_ptr<CachedProgram>> known_;  ///< By the shape of a tape.
  size_t next_sweep_ = 0;  ///< At so many, those that the cache has let go are removed.
};

}  // namespace anygpu::lazy
