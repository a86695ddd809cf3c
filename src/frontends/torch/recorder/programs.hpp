#pragma once

#include <map>
#include <memory>

#include "frontends/torch/recorder/forecast.hpp"
#include "frontends/torch/recorder/residents.hpp"
#include "frontends/torch/recorder/segments.hpp"
#include "runtime/program_cache.hpp"

namespace anygpu::lazy {

/// Runs tapes. One whose form is likely to come again is compiled whole: for its first shape, and
/// then for all. Where the ops keep changing, a tape runs in segments until its form has come a few
/// times: few of those are new each time.
class Programs {
 public:
  explicit Programs(Device& device) : device_(device) {}

  /// Computes the wanted places, and leaves out the steps that they do not need. An input that only
  /// the tape holds may be overwritten by what replaces it. After an error the inputs are intact,
  /// or else hold it as their failure. A forecast that has followed the tape learns from the run.
  std::vector<Buffer> run(const Tape& tape, const std::vector<int>& wanted,
                          Forecast* forecast = nullptr);

  Residents& residents() { return residents_; }

 private:
  /// What is known of a form.
  struct History {
    bool is_untried = true;    ///< It has only run in segments.
    bool needs_whole = false;  ///< Its segments did not fit into memory.
    int64_t misses = 0;        ///< Runs that no plan served, less those that one did.
  };

  std::vector<Buffer> run_work(const Tape& tape, const Work& work, Forecast* forecast);
  bool is_changing(const Work& work);
  std::shared_ptr<CachedProgram> known(const Work& work) const;
  std::shared_ptr<CachedProgram> remember(const Work& work, std::shared_ptr<CachedProgram> program);
  std::shared_ptr<CachedProgram> program_for(const Work& work, bool is_one_of_many);
  static std::vector<Buffer> run_whole(const Tape& tape, const Work& work,
                                       const std::shared_ptr<CachedProgram>& program,
                                       Forecast* forecast);
  std::vector<Buffer> run_in_segments(const Tape& tape, const Work& work);

  Device& device_;
  Residents residents_;
  std::map<Ints, std::weak_ptr<CachedProgram>> known_;  ///< By Work::key().
  size_t next_cleanup_ = 0;  ///< At so many, those that the cache has let go are removed.
  std::unordered_map<std::string, History> forms_;
  std::unordered_map<uint64_t, int64_t> segment_uses_;  ///< By family: in how many new tapes.
  int64_t rounds_ = 0;                                  ///< Runs in segments.
};

}  // namespace anygpu::lazy
