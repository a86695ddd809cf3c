#include "runtime/kernel_library.hpp"

#include <chrono>
#include <future>
#include <set>
#include <thread>

#include "base/hash.hpp"
#include "base/interrupt.hpp"
#include "base/text.hpp"
#include "runtime/stats.hpp"

// On disk, a kernel's name leads to the digest of a binary, and the digest to the binary. So a
// kernel is found again whichever others it was built with.

namespace anygpu {

KernelLibrary::KernelLibrary(backend::Context& context, const backend::DeviceInfo& info,
                             const std::filesystem::path& cache_folder)
    : context_(context),
      backend_(*info.backend),
      key_prefix_(info.identity()),
      cache_(cache_folder),
      builders_(info.builds_side_by_side ? std::clamp(std::thread::hardware_concurrency(), 1U, 16U)
                                         : 1) {}

std::vector<BuiltKernelPtr> KernelLibrary::get(const std::vector<NamedKernel>& kernels,
                                               std::atomic<int64_t>& built) {
  const std::scoped_lock lock(mutex_);
  Modules modules;
  std::vector<Printed> missing;
  std::set<std::string> asked;
  for (const NamedKernel& kernel : kernels) {
    std::string& name = names_[kernel.digest];
    if (built_.contains(name)) continue;
    Printed printed{kernel.code.get(), backend_.print(kernel)};
    name = printed.source.name;
    if (!built_.contains(name) && asked.insert(name).second && !load(printed, modules))
      missing.push_back(std::move(printed));
  }
  build_in_batches(missing, built);
  auto found = mapped(
      kernels, [&](const NamedKernel& kernel) { return built_.at(names_.at(kernel.digest)); });
  if (built_.size() > kMostKernels)
    std::erase_if(built_, [](const auto& entry) { return entry.second.use_count() == 1; });
  if (names_.size() > 4 * std::max(built_.size(), kMostKernels)) names_.clear();
  return found;
}

void KernelLibrary::build_in_batches(const std::vector<Printed>& kernels,
                                     std::atomic<int64_t>& built) {
  // A driver's build cannot be stopped, so each is sized to take about a second.
  for (size_t first = 0; first < kernels.size();) {
    stop_if_interrupted();
    const std::vector<Printed> batch = sublist(kernels, first, first + batch_size_);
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
}

bool KernelLibrary::load(const Printed& kernel, Modules& modules) {
  const std::optional<std::string> binary_key = cache_.get(key_prefix_ + kernel.source.name);
  if (!binary_key) return false;
  const auto [entry, is_new] = modules.try_emplace(*binary_key);
  if (const auto binary = is_new ? cache_.get(*binary_key) : std::nullopt)
    entry->second = context_.load(*binary);
  if (!entry->second) return false;
  keep(kernel, *entry->second);
  ++stats().kernels_loaded;
  return true;
}

void KernelLibrary::build(const std::vector<Printed>& kernels) {
  // Neighbours are alike, so dealing them out gives each program as much work.
  std::vector<std::vector<Printed>> programs(
      std::clamp(std::ssize(kernels) / kFewestInProgram, int64_t{1}, builders_));
  for (size_t i = 0; i < kernels.size(); ++i) programs[i % programs.size()].push_back(kernels[i]);
  std::vector<std::future<std::unique_ptr<backend::Module>>> modules;
  modules.reserve(programs.size());
  for (const auto& program : programs) {
    modules.push_back(std::async(modules.empty() ? std::launch::deferred : std::launch::async, [&] {
      return context_.build(mapped(program, [](const Printed& one) { return one.source; }));
    }));
  }
  for (size_t i = 0; i < programs.size(); ++i) {
    const std::unique_ptr<backend::Module> module = modules[i].get();
    for (const Printed& kernel : programs[i]) keep(kernel, *module);
    const std::string binary = module->binary();
    if (binary.empty()) continue;
    const std::string binary_key = digest(binary);
    cache_.put(binary_key, binary);
    for (const Printed& kernel : programs[i])
      cache_.put(key_prefix_ + kernel.source.name, binary_key);
  }
}

void KernelLibrary::keep(const Printed& kernel, const backend::Module& module) {
  const backend::Source& source = kernel.source;
  built_[source.name] = std::make_shared<BuiltKernel>(
      BuiltKernel{source.name, module.function(source.name), parameters_of(*kernel.code),
                  kernel.code->items, std::ssize(source.text)});
}

}  // namespace anygpu
