#include "runtime/kernel_library.hpp"

#include <chrono>
#include <future>
#include <thread>

#include "base/hash.hpp"
#include "base/interrupt.hpp"
#include "base/text.hpp"
#include "runtime/stats.hpp"

// On disk, a kernel's name leads to the digest of a binary, and the digest to the binary. So a
// kernel is found again whichever others it was built with.

namespace anygpu {

KernelLibrary::KernelLibrary(const opencl::Context& context, const opencl::DeviceInfo& info,
                             DiskCache cache)
    : context_(context),
      key_prefix_(info.identity()),
      cache_(std::move(cache)),
      builders_(info.builds_side_by_side ? std::clamp(std::thread::hardware_concurrency(), 1U, 16U)
                                         : 1) {}

std::vector<FunctionPtr> KernelLibrary::get(const std::vector<KernelSource>& kernels,
                                            std::atomic<int64_t>& built) {
  const std::scoped_lock lock(mutex_);
  std::map<std::string, std::optional<opencl::Module>> modules;
  const std::vector<KernelSource> missing = those(kernels, [&](const KernelSource& kernel) {
    return !functions_.contains(kernel.name) && !load(kernel.name, modules);
  });
  // A driver's build cannot be stopped, so each is sized to take about a second.
  for (size_t first = 0; first < missing.size();) {
    stop_if_interrupted();

    const std::vector<KernelSource> batch = part(missing, first, first + batch_size_);
    const auto start = std::chrono::steady_clock::now();
    build(batch);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    if (batch.size() == batch_size_) {
      batch_size_ = static_cast<size_t>(static_cast<double>(batch_size_) *
                                        std::min(kSecondsPerBuild / taken.count(), 2.0));
      batch_size_ = std::clamp<size_t>(batch_size_, kFewestInProgram, 128 * builders_);
    }
    first += batch.size();
    built += std::ssize(batch);
  }
  auto found =
      each(kernels, [&](const KernelSource& kernel) { return functions_.at(kernel.name); });
  if (functions_.size() > kMostKernels)
    std::erase_if(functions_, [](const auto& entry) { return entry.second.use_count() == 1; });
  return found;
}

bool KernelLibrary::load(const std::string& name,
                         std::map<std::string, std::optional<opencl::Module>>& modules) {
  const std::optional<std::string> binary_key = cache_.get(key_prefix_ + name);
  if (!binary_key) return false;
  const auto [entry, is_new] = modules.try_emplace(*binary_key);
  std::optional<opencl::Module>& module = entry->second;
  if (const auto binary = is_new ? cache_.get(*binary_key) : std::nullopt)
    module = context_.load(*binary);
  if (!module) return false;
  functions_.emplace(name, std::make_shared<opencl::Function>(module->function(name)));
  ++stats().kernels_loaded;
  return true;
}

void KernelLibrary::build(const std::vector<KernelSource>& kernels) {
  // Neighbours are alike, so dealing them out gives each program as much work.
  std::vector<std::vector<KernelSource>> programs(
      std::clamp(std::ssize(kernels) / kFewestInProgram, int64_t{1}, builders_));
  for (size_t i = 0; i < kernels.size(); ++i) programs[i % programs.size()].push_back(kernels[i]);
  std::vector<std::future<opencl::Module>> modules;
  modules.reserve(programs.size());
  for (const auto& program : programs) {
    modules.push_back(std::async(modules.empty() ? std::launch::deferred : std::launch::async,
                                 [&] { return context_.build(program_text(program)); }));
  }
  for (size_t i = 0; i < programs.size(); ++i) keep(programs[i], modules[i].get());
}

void KernelLibrary::keep(const std::vector<KernelSource>& kernels, const opencl::Module& module) {
  for (const KernelSource& kernel : kernels)
    functions_.emplace(kernel.name,
                       std::make_shared<opencl::Function>(module.function(kernel.name)));
  const std::string binary = module.binary();
  if (binary.empty()) return;
  const std::string binary_key = digest(binary);
  cache_.put(binary_key, binary);
  for (const KernelSource& kernel : kernels) cache_.put(key_prefix_ + kernel.name, binary_key);
}

}  // namespace anygpu
