#include "runtime/device.hpp"

#include "base/error.hpp"
#include "runtime/chunked_memory.hpp"
#include "runtime/launch_thread.hpp"
#include "runtime/program_cache.hpp"
#include "runtime/stats.hpp"

namespace anygpu {
namespace {

std::unique_ptr<backend::Context> open_context(const backend::DeviceInfo& info) {
  std::unique_ptr<backend::Context> context = info.backend->open(info);
  return info.is_thread_safe ? with_launch_thread(std::move(context)) : std::move(context);
}

}  // namespace

Device::Device(backend::DeviceInfo info, const DeviceOptions& options)
    : info_(std::move(info)),
      context_(open_context(info_)),
      library_(*context_, info_, options.cache_folder),
      plans_(options.cache_folder),
      tuner_(*this, options.tuning, tuning_path(options.cache_folder)),
      programs_(std::make_unique<ProgramCache>(*this)) {
  if (options.tests_variants) tester_.emplace(*this, options.cache_folder);
}

Device::~Device() = default;

Buffer Device::upload(const Type& type, std::span<const char> bytes, Allocator::Fit fit) {
  backend::refuse_forked_child();
  ensure(std::ssize(bytes) == type.bytes(), "an upload has its tensor's size");
  try {
    if (type.bytes() > profile().max_allocation_bytes) return upload_in_chunks(*this, type, bytes);
    Buffer buffer{type, allocator_.allocate(type.bytes(), fit), nullptr, this};
    buffer.ready = uploader_.upload(*buffer.memory, 0, bytes);
    return buffer;
  } catch (const Error& error) {
    if (error.fault() != Fault::OutOfMemory) throw;
    fail(Fault::OutOfMemory, "out of memory on {} for {}: {}", profile().name, show(type),
         error.what());
  }
}

EventPtr Device::download(const Buffer& buffer, std::span<char> bytes) {
  ensure(std::ssize(bytes) == buffer.type.bytes(), "a download has its tensor's size");
  backend::refuse_forked_child();
  if (bytes.empty()) return nullptr;
  if (buffer.on_host) {
    std::ranges::copy(*buffer.on_host, bytes.begin());
    return nullptr;
  }
  if (const auto* chunked = ChunkedMemory::of(buffer))
    return download_chunks(*this, *chunked, bytes);
  stats().bytes_downloaded += std::ssize(bytes);
  return context_->read(*buffer.memory, 0, bytes);
}

Tensor Device::download(const Buffer& buffer) {
  Tensor tensor = Tensor::zeros(buffer.type);
  if (const EventPtr done = download(buffer, tensor.bytes)) done->wait();
  return tensor;
}

void Device::copy(const Buffer& from, const backend::Memory& to, int64_t offset) {
  stats().bytes_touched += 2 * from.type.bytes();
  context_->copy(*from.memory, 0, to, offset, from.type.bytes());
}

void Device::take_times(bool is_on) {
  const std::scoped_lock lock(run_mutex_);
  context_->take_times(is_on);
  takes_times_ = is_on;
}

std::vector<TimedLaunch> Device::take_timed_launches() {
  const std::scoped_lock lock(run_mutex_);
  finish();
  return std::exchange(timed_launches_, {});
}

}  // namespace anygpu
