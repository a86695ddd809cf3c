#include "runtime/kernel_library.hpp"

#include <future>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/interrupt.hpp"
#include "base/progress.hpp"
#include "base/system.hpp"
#include "runtime/builders.hpp"
#include "runtime/stats.hpp"

// On disk, a kernel's name leads to the digest of a binary, and the digest to the binary. So a
// kernel is found again whichever others it was built with.

namespace anygpu {
namespace {

thread_local const SideWork* side_work = nullptr;

}  // namespace

SideWork::SideWork(Urgency urgency, const std::atomic<bool>& is_cancelled)
    : urgency_(urgency), is_cancelled_(is_cancelled), outer_(std::exchange(side_work, this)) {}

SideWork::~SideWork() { side_work = outer_; }

Urgency SideWork::urgency() {
  return side_work == nullptr ? Urgency::Awaited : side_work->urgency_;
}

void SideWork::stop_if_asked() {
  if (side_work != nullptr && side_work->is_cancelled_) fail(Fault::Interrupted, "interrupted");
  stop_if_interrupted();
}

/// The kernels of one call that are not in memory.
class KernelLibrary::Request {
 public:
  Request(KernelLibrary& library, std::atomic<int64_t>& built)
      : library_(library), built_(built), loaded_(stats().kernels_loaded) {}
  ~Request() { library_.builders_->withdraw(order_); }
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  /// Returns its position.
  size_t add(const KernelCode& code, backend::Source source) {
    const auto [entry, is_new] = positions_.try_emplace(source.name, codes_.size());
    if (is_new) {
      codes_.push_back(&code);
      order_->sources.push_back(std::move(source));
    }
    return entry->second;
  }

  std::vector<BuiltKernelPtr> fulfil() {
    kernels_.resize(codes_.size());
    look_on_disk();
    Builders& builders = *library_.builders_;
    const int64_t threads = thread_count();
    order_->is_background = SideWork::urgency() == Urgency::Background;
    builders.place(order_);
    const auto step = [this, &builders] {
      return builders.work_on(*order_, [this](const Parcel& parcel) { finish(parcel); });
    };
    for (int64_t i = 1; i < threads; ++i) {
      helpers_.push_back(std::async(std::launch::async, [step] {
        while (step()) {
        }
      }));
    }
    Progress progress("building kernels", std::ssize(codes_), side_work == nullptr);
    do {  // NOLINT(cppcoreguidelines-avoid-do-while)
      SideWork::stop_if_asked();
      progress.show(done_);
    } while (step());
    for (std::future<void>& helper : helpers_) helper.get();
    return std::move(kernels_);
  }

 private:
  std::string key_of(size_t kernel) const { return identity_ + order_->sources[kernel].name; }

  void look_on_disk() {
    std::map<std::string, std::vector<size_t>> by_binary;
    for (size_t kernel = 0; kernel < codes_.size(); ++kernel)
      by_binary[library_.cache_.get(key_of(kernel)).value_or("")].push_back(kernel);
    for (auto& [key, kernels] : by_binary) {
      if (auto binary = key.empty() ? std::nullopt : library_.cache_.get(key)) {
        order_->ready.push_back({std::move(kernels), std::move(*binary), true});
      } else {
        order_->waiting.insert(order_->waiting.end(), kernels.begin(), kernels.end());
      }
    }
  }

  /// Of this process, to build and to load.
  int64_t thread_count() const {
    if (!library_.info_.is_thread_safe) return 1;
    const auto loading = std::min<int64_t>({std::ssize(order_->ready) / 2, usable_cores(), 8});
    return std::max(loading, std::min<int64_t>(std::ssize(order_->waiting) / 2,
                                               library_.builders_->options().threads));
  }

  void finish(const Parcel& parcel) {
    std::unique_lock alone(library_.compiler_mutex_, std::defer_lock);
    if (!library_.info_.is_thread_safe) alone.lock();
    backend::Context& context = library_.context_;
    if (const auto module = parcel.binary.empty() ? nullptr : context.load(parcel.binary)) {
      keep(parcel, *module, parcel.is_from_disk ? loaded_ : built_);
      if (!parcel.is_from_disk) store(parcel, parcel.binary);
      return;
    }
    if (!parcel.binary.empty() && !parcel.is_from_disk) library_.builders_->do_without_workers();
    const auto module = context.build(pick(order_->sources, parcel.kernels));
    keep(parcel, *module, built_);
    store(parcel, module->binary());
  }

  void keep(const Parcel& parcel, const backend::Module& module, std::atomic<int64_t>& count) {
    for (const size_t kernel : parcel.kernels) {
      const backend::Source& source = order_->sources[kernel];
      const KernelCode& code = *codes_[kernel];
      const auto made = std::make_shared<const BuiltKernel>(
          BuiltKernel{source.name, module.function(source.name), parameters_of(code), code.items,
                      std::ssize(source.text)});
      const std::scoped_lock lock(library_.mutex_);
      // Another thread may have asked for it too.
      const auto [entry, is_new] = library_.built_.try_emplace(source.name, made);
      kernels_[kernel] = entry->second;
      if (is_new) ++count;
      ++done_;
    }
  }

  void store(const Parcel& parcel, const std::string& binary) const {
    if (binary.empty()) return;
    const std::string binary_key = digest(binary);
    library_.cache_.put(binary_key, binary);
    for (const size_t kernel : parcel.kernels) library_.cache_.put(key_of(kernel), binary_key);
  }

  KernelLibrary& library_;
  std::atomic<int64_t>& built_;
  std::atomic<int64_t>& loaded_;
  std::string identity_ = library_.info_.identity();
  std::shared_ptr<Order> order_ = std::make_shared<Order>();
  std::map<std::string, size_t> positions_;  ///< By name.
  std::vector<const KernelCode*> codes_;
  std::vector<BuiltKernelPtr> kernels_;
  std::atomic<int64_t> done_ = 0;
  std::vector<std::future<void>> helpers_;  ///< Last, so that they end before the rest goes.
};

KernelLibrary::KernelLibrary(backend::Context& context, const backend::DeviceInfo& info,
                             const std::filesystem::path& cache_folder,
                             const BuilderOptions* options)
    : context_(context),
      info_(info),
      cache_(cache_folder),
      builders_(std::make_unique<Builders>(
          info.address, options != nullptr ? *options : BuilderOptions::for_device(info))) {}

KernelLibrary::~KernelLibrary() = default;

void KernelLibrary::dismiss_workers() { builders_->dismiss_workers(); }

double KernelLibrary::seconds_to_build(const std::vector<NamedKernel>& kernels) {
  // A sample, since printing takes time too. A prime does not keep step with a network's layers.
  constexpr size_t step = 7;
  const std::string identity = info_.identity();
  int64_t bytes = 0;
  for (size_t i = step / 2; i < kernels.size(); i += step) {
    const backend::Source source = info_.backend->print(kernels[i]);
    if (!cache_.get(identity + source.name)) bytes += std::ssize(source.text);
  }
  return step * builders_->seconds_for(bytes);
}

std::vector<BuiltKernelPtr> KernelLibrary::get(const std::vector<NamedKernel>& kernels,
                                               std::atomic<int64_t>& built) {
  const auto in_memory = [&](const NamedKernel& kernel, const std::string& printed_name) {
    const std::scoped_lock lock(mutex_);
    std::string& name = names_[kernel.digest];
    if (!printed_name.empty()) name = printed_name;
    const auto entry = built_.find(name);
    return entry == built_.end() ? nullptr : entry->second;
  };
  std::vector<BuiltKernelPtr> found(kernels.size());
  std::optional<Request> request;
  std::map<size_t, size_t> requested;
  for (size_t i = 0; i < kernels.size(); ++i) {
    found[i] = in_memory(kernels[i], "");
    if (found[i]) continue;
    backend::Source source = info_.backend->print(kernels[i]);
    found[i] = in_memory(kernels[i], source.name);
    if (found[i]) continue;
    if (!request) request.emplace(*this, built);
    requested[i] = request->add(*kernels[i].code, std::move(source));
  }
  if (request) {
    const std::vector<BuiltKernelPtr> made = request->fulfil();
    for (const auto& [i, position] : requested) found[i] = made[position];
  }
  const std::scoped_lock lock(mutex_);
  if (built_.size() > kMostKernels)
    std::erase_if(built_, [](const auto& entry) { return entry.second.use_count() == 1; });
  if (names_.size() > 4 * std::max(built_.size(), kMostKernels)) names_.clear();
  return found;
}

}  // namespace anygpu
