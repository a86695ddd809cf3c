#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "frontends/torch/recorder/functions.hpp"
#include "frontends/torch/recorder/recipe.hpp"
#include "runtime/device.hpp"

namespace anygpu::lazy {

/// Why a step could not run.
struct Failure {
  Error error;
  int place = 0;  ///< Of the step's first result.
};

using FailurePtr = std::shared_ptr<const Failure>;

/// A set of threads. Those whose numbers are 64 apart share a bit.
using Threads = uint64_t;
inline Threads only(int64_t thread) { return Threads{1} << (thread % 64); }

struct HostCopy {
  std::string bytes;
  EventPtr done;

  const std::string& wait() const {
    if (done) done->wait();
    return bytes;
  }
};

struct Content {
  Buffer buffer;       ///< Without memory until it is computed.
  FailurePtr failure;  ///< Why it never will be.
  int64_t tape = -1;   ///< The last tape that it was on, and its place there.
  int place = 0;
  Threads suspects = 0;  ///< Whose late errors may have a bearing on it.
  /// If so, it is never computed, and each tape that reads it records `view` of these. See Growth.
  std::shared_ptr<Content> rows;
  FunctionPtr view;
  int64_t capacity = 0;  ///< Bytes of the buffer's memory that it may grow into.
  /// Of a small one that has been read, since programs take such a tensor's elements one by one.
  std::shared_ptr<const HostCopy> copy;
};

using ContentPtr = std::shared_ptr<Content>;

/// The ops that are recorded and have not run.
struct Tape {
  struct Place {
    ContentPtr input;             ///< If it has been computed.
    std::weak_ptr<Content> made;  ///< Else this, which is computed if someone still holds it.
    int replaces = -1;            ///< What the same cell held before.
    FailurePtr failure;           ///< If its step is left out.
  };
  struct Step {
    FunctionPtr function;
    std::vector<int> operands;
    std::vector<Scalar> numbers;
    int first_result = 0;
    int64_t thread = 0;
    int veto = -1;  ///< An input with a fault code. Unless that is 0, the step's writes are undone.
    int64_t recorded_ns = 0;  ///< Only for a Timeline.

    int end_of_results() const {
      return first_result + static_cast<int>(function->graph.results.size());
    }
  };

  const Step& maker_of(int place) const;
  /// The steps that it takes to compute those places, in order.
  std::vector<const Step*> steps_for(const std::vector<int>& wanted) const;
  /// The places that are still to be computed, and whose contents someone holds.
  std::vector<int> held_places() const;
  /// The size of the inputs that nobody else holds.
  int64_t bytes_held_alone() const;
  /// Back to what it was at that length. Nobody may use what the later steps have made.
  void shorten(size_t step_count, size_t place_count);

  int64_t number = 0;
  std::vector<Place> places;
  std::vector<Step> steps;
  bool is_in_pieces = false;  ///< It did not run as one program.
};

struct Recipe {
  /// A number of the call's, or with -1 a fixed one.
  struct Source {
    int argument = -1;
    Scalar fixed;
  };
  struct Step {
    FunctionPtr function;
    std::vector<int> operands;  ///< The cells are numbered first, then each step's results.
    std::vector<Source> numbers;
  };

  std::vector<Step> steps;
  std::vector<std::pair<int, int>> updates;      ///< A cell, and its next content.
  std::vector<std::pair<int, int64_t>> results;  ///< Each new cell's content and size.
};

}  // namespace anygpu::lazy
