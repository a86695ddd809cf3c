#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <span>

#include "frontends/torch/recorder/cuts.hpp"
#include "frontends/torch/recorder/growth.hpp"
#include "frontends/torch/recorder/late_errors.hpp"
#include "frontends/torch/recorder/timeline.hpp"

namespace anygpu::lazy {

Scalar as_scalar(const Number& number, DType dtype);

/// Gives eager programs fused execution: ops go onto a tape, which runs as one program when a value
/// is read or the tape grows long. One thread may use it at a time, and no call may begin within
/// another. After an interrupt, a call has changed nothing that shows, and may be repeated.
class Recorder {
 public:
  explicit Recorder(Device& device)
      : device_(device), programs_(device), forecast_(device), errors_(device, copies_) {}

  Device& device() const { return device_; }

  FunctionPtr intern(Function function) { return functions_.intern(std::move(function)); }
  /// The code with which a function that checks has a later read fail with this message.
  int fault_code(const std::string& message) { return errors_.fault_code(message); }

  /// Records the recipe's steps, updates the cells, and returns the new ones.
  std::vector<Cell> apply(const Recipe& recipe, std::span<Cell* const> cells,
                          std::span<const Number> numbers, Generator& generator);

  /// Until the capture ends, this thread does not cut the tape.
  Capture begin_capture(std::span<Cell* const> cells);
  static void end_capture();
  /// What this thread has recorded since, as a recipe; none if a value was read, or a content used
  /// that is not from the cells. Given a name, a few plain steps become one, which is quicker to
  /// record.
  std::shared_ptr<Recipe> captured(const Capture& capture, std::span<Cell* const> cells,
                                   std::span<Cell* const> results, const std::string& name);

  Cell upload(std::span<const char> bytes);
  /// Returns a function that waits until the bytes are there, and that any thread may call.
  std::function<void()> download(const Cell& cell, std::span<char> bytes);

  /// Queues the tape's work. An op that cannot run is left out, with those that depend on it: a
  /// cell that they write keeps its earlier content, and their other results hold the error.
  void flush();
  /// Has the next op begin a new tape, so that nothing after it is merged with earlier work.
  void cut();
  /// Brackets an update of weights. It flushes, and fails if an op of this thread's was left out.
  /// An update after a failed check changes nothing, though no read has raised that error yet.
  void set_updating(bool is_updating);
  /// Flushes, and fails if an op of this thread's was left out, or one of its checks has failed.
  void check();

  /// Flushes, and has the device time its launches from now on.
  void start_timing();
  /// Waits for the launches since then. It runs nothing that is still on the tape.
  std::vector<Timeline::Launch> stop_timing();

 private:
  int place_of(const ContentPtr& content);
  void record(const Recipe::Step& step, std::vector<ContentPtr>& contents,
              std::span<const Number> numbers, Generator& generator);
  void note_write(const ContentPtr& old, const Content& next);
  void merge_steps(const Capture& capture, std::span<Cell* const> cells,
                   std::span<Cell* const> results, const std::string& name);
  void release_dropped_inputs(int64_t next_upload);
  bool run_whole();
  /// The bytes of a small content that follows from numbers alone, as a mask of positions does.
  /// The device computes it once; reading it again does not wait for what is queued.
  const std::string* recall(const Content& content, int64_t bytes);

  static inline thread_local int captures = 0;  ///< Under way.
  static inline std::atomic<int> captures_of_all_threads = 0;

  Device& device_;
  Programs programs_;
  Forecast forecast_;
  HostCopies copies_{device_};
  LateErrors errors_;
  Appends appends_{device_};
  Tape tape_;
  Cuts cuts_;
  std::optional<Timeline> timeline_;
  int64_t reads_ = 0;     ///< Flushes and downloads.
  int64_t uploaded_ = 0;  ///< Bytes, since the last look at the tape's inputs.
  Functions functions_;
  std::map<Ints, std::string> recalled_;
  int64_t recalled_on_ = -1;  ///< The last tape with such a read.
  /// The tape before the last update of weights, and its places that have been read since.
  int64_t before_update_ = -1;
  std::vector<int> read_after_update_;
};

}  // namespace anygpu::lazy
