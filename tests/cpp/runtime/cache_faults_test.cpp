// The disk cache among other processes, and on disks that refuse it.

#ifndef _WIN32

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "support.hpp"

namespace anygpu {
namespace {

constexpr int64_t kLimit = 1 << 20;
constexpr DiskCache::Section kSection{"test", kLimit, 0};

/// The child's exit status says whether the function held.
pid_t start(const std::function<bool()>& holds) {
  const pid_t child = fork();
  if (child == 0) _exit(holds() ? 0 : 1);
  return child;
}

bool succeeds(pid_t child) {
  int status = 1;
  return waitpid(child, &status, 0) == child && status == 0;
}

std::string value_of(int key) {
  std::string value(4000 + key, static_cast<char>(key));
  return value;
}

/// Writes and reads entries, which must be whole or missing.
bool churn(DiskCache& cache, int first, int count) {
  for (int i = first; i < first + count; ++i) {
    cache.put(std::to_string(i % 500), value_of(i % 500));
    const int other = (i + 497) % 500;
    if (cache.get(std::to_string(other)).value_or(value_of(other)) != value_of(other)) return false;
  }
  return true;
}

TEST(DiskCache, EightProcessesShareItWithinItsLimit) {
  const ScratchFolder folder;
  DiskCache cache(folder.path, kSection);
  const auto children = mapped(sequence(8), [&](int64_t number) {
    return start([&] { return churn(cache, static_cast<int>(61 * number), 150); });
  });
  for (const pid_t child : children) EXPECT_TRUE(succeeds(child));
  EXPECT_LE(cache.usage().bytes, kLimit);
  EXPECT_GT(cache.usage().bytes, kLimit / 2);
}

TEST(DiskCache, WritersThatAreKilledLeaveNothingWrongAndNothingForever) {
  const ScratchFolder folder;
  DiskCache cache(folder.path, kSection);
  for (int round = 0; round < 5; ++round) {
    // The system kills it in the middle of the file.
    EXPECT_FALSE(succeeds(start([&] {
      const rlimit no_core{0, 0};
      const rlimit half{kLimit / 2, kLimit / 2};
      std::signal(SIGXFSZ, SIG_DFL);  // A driver may have taken it.
      setrlimit(RLIMIT_CORE, &no_core);
      setrlimit(RLIMIT_FSIZE, &half);
      cache.put("large", std::string(kLimit, 'x'));
      return true;
    })));
  }
  EXPECT_EQ(cache.get("large"), std::nullopt);
  EXPECT_GT(cache.usage().bytes, kLimit);
  EXPECT_TRUE(churn(cache, 0, 5));
  EXPECT_LE(cache.usage().bytes, kLimit);
}

TEST(DiskCache, OnAFullOrReadOnlyDiskItKeepsWhatItHas) {
  namespace fs = std::filesystem;
  const ScratchFolder folder;
  DiskCache cache(folder.path, kSection);
  cache.put("old", "value");
  const auto only_misses = [&] {
    cache.put("old", value_of(1));
    cache.put("new", value_of(2));
    return cache.get("old") == "value" && !cache.get("new") && cache.usage().files == 1;
  };
  EXPECT_TRUE(succeeds(start([&] {
    const rlimit full{100, 100};
    return std::signal(SIGXFSZ, SIG_IGN) != SIG_ERR && setrlimit(RLIMIT_FSIZE, &full) == 0 &&
           only_misses();
  })));
  const fs::path entries = fs::directory_iterator(folder.path)->path();
  fs::permissions(entries, fs::perms::owner_write, fs::perm_options::remove);
  constexpr uid_t nobody = 65534;  // Root could write all the same.
  EXPECT_TRUE(
      succeeds(start([&] { return (getuid() != 0 || setuid(nobody) == 0) && only_misses(); })));
  fs::permissions(entries, fs::perms::owner_write, fs::perm_options::add);
}

}  // namespace
}  // namespace anygpu

#endif
