#pragma once

#include "runtime/executable.hpp"
#include "runtime/heat.hpp"

namespace anygpu {

/// Removes a map's expired weak pointers, whenever it has doubled since the last time.
void erase_expired(auto& pointers, size_t& next_size) {
  if (pointers.size() < next_size) return;
  std::erase_if(pointers, [](const auto& entry) { return entry.second.expired(); });
  next_size = 2 * pointers.size() + 16;
}

/// Gives the results of a plan's preparation, which may be null, and keeps them for the next run.
using Preparer = std::function<std::vector<Argument>(const std::shared_ptr<const Graph>&)>;

/// A program with the executable that suits it now. It runs on the cost model's tiles at once, and
/// changes to a new executable when the tuner is through with its products, when memory is short,
/// or when it is dynamic, one of many shapes, and has turned out hot.
class CachedProgram {
 public:
  CachedProgram(Device& device, Program program, bool is_dynamic);

  /// The one that the next run takes.
  std::shared_ptr<const Executable> executable() const;

  bool is_dynamic() const { return is_dynamic_; }
  /// Comes before a run of one that is. See Heat.
  void count_use(int64_t round);

  /// See run_plan(). Any thread may call it.
  Outcome run(const std::vector<Argument>& arguments, RunOptions options = {},
              const Preparer& prepare = nullptr);

 private:
  friend class ProgramCache;

  Strategy strategy() const;
  void start();
  void tune_one();
  /// Changes to an executable with fewer temporaries than `tried`, if there is one.
  bool use_less_memory(const Executable& tried);

  Device& device_;
  Program program_;
  std::atomic<int64_t> last_use_ = 0;
  std::atomic<bool> is_dynamic_;

  mutable std::mutex mutex_;  ///< Guards all below.
  bool is_short_of_memory_ = false;
  bool may_use_less_memory_ = true;
  Heat heat_;
  std::shared_ptr<const Executable> executable_;
  Tuner::Products untuned_;
  double seconds_per_run_ = 0;
};

/// A device's programs, for all front ends, by a digest of the graph. It keeps those that were used
/// last, up to a number of bytes. A front end that can find a program without writing its graph
/// keeps a weak pointer to it. Any thread may use it.
class ProgramCache {
 public:
  static constexpr int64_t kDefaultLimit = int64_t{256} << 20;
  /// Of the programs of a family, so many are specialised at once.
  static constexpr int64_t kShapesToSpecialize = 2;

  explicit ProgramCache(Device& device, int64_t limit_bytes = kDefaultLimit)
      : device_(device), limit_bytes_(limit_bytes) {}

  /// Counts a new shape among the programs that differ in shape alone, and says if they are many.
  bool is_dynamic(uint64_t family);

  /// A dynamic program gets kernels that serve all shapes.
  std::shared_ptr<CachedProgram> get(Program program, bool is_dynamic = false);
  /// For a framework that decides itself how long a program lives, and its constants with it.
  std::shared_ptr<CachedProgram> lend(Program program);

  /// An estimate, of the programs that it keeps.
  int64_t bytes() const;

 private:
  struct Entry {
    std::weak_ptr<CachedProgram> program;
    std::shared_ptr<CachedProgram> kept;
    int64_t bytes = 0;
    bool expired() const { return program.expired(); }
  };

  std::shared_ptr<CachedProgram> find_or_make(Program program, bool is_dynamic, bool keeps);
  void evict();

  Device& device_;
  int64_t limit_bytes_;
  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
  std::map<uint64_t, int64_t> shapes_;  ///< How many each family has had.
  int64_t bytes_ = 0;
  size_t next_cleanup_ = 0;  ///< At so many entries, those of programs that are gone are removed.
};

}  // namespace anygpu
