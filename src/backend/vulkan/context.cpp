#include <cstring>

#include "backend/vulkan/queue.hpp"
#include "backend/vulkan/vulkan.hpp"
#include "base/error.hpp"

namespace anygpu::vulkan {
namespace {

using backend::EventPtr;

Span span_of(const backend::Memory& memory, int64_t offset, int64_t bytes) {
  const Span& all = static_cast<const Block&>(memory).span();
  // No driver checks an address.
  ensure(offset >= 0 && offset + bytes <= all.bytes, "a tensor lies within its memory");
  return all.part(offset, bytes);
}

class Context : public backend::Context {
 public:
  explicit Context(VkPhysicalDevice device) : gpu_(std::make_shared<Gpu>(device)) {}

  ~Context() override {
    try {
      queue_->submit()->wait();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): no one is left to tell.
    }
  }

  std::unique_ptr<backend::Memory> allocate(int64_t bytes) override {
    queue_->tidy();
    return device_memory_->allocate(bytes);
  }

  std::span<char> allocate_pinned(int64_t bytes) override {
    const std::scoped_lock lock(pinned_mutex_);
    return {pinned_.emplace_back(host_memory_->allocate(bytes))->span().mapped(),
            static_cast<size_t>(bytes)};
  }

  std::unique_ptr<backend::Module> build(const std::vector<backend::Source>& kernels) override {
    return build_module(gpu_, queue_->layout(), kernels);
  }

  std::unique_ptr<backend::Module> load(std::string_view binary) override {
    return load_module(gpu_, queue_->layout(), binary);
  }

  EventPtr launch(backend::Function& function, std::span<const backend::Argument> arguments,
                  backend::Grid grid) override {
    backend::refuse_forked_child();
    launch_.pipeline = &pipeline_of(function);
    launch_.grid = grid;
    launch_.tensors.clear();
    launch_.words.clear();
    const auto add = [&](uint64_t bits, int64_t bytes) {
      for (uint32_t word = 0; word < words_of_scalar(bytes); ++word)
        launch_.words.push_back(static_cast<uint32_t>(bits >> (32 * word)));
    };
    // A tensor's own address stands for both its pointer and its offset.
    for (const backend::Argument& argument : arguments) {
      if (const backend::Region& tensor = argument.tensor; tensor.memory != nullptr) {
        const Span span = span_of(*tensor.memory, tensor.start, tensor.bytes);
        launch_.tensors.push_back({span, tensor.is_written});
        add(span.address(), sizeof(VkDeviceAddress));
      } else if (argument.memory == nullptr) {
        add(argument.bits, argument.bytes);
      }
    }
    return queue_->launch(launch_);
  }

  void take_times(bool is_on) override {
    if (is_on && gpu_->description().timestamp_bits == 0)
      fail(Fault::Unsupported, "the driver of {} cannot time kernels",
           gpu_->description().core.deviceName);
    finish();
    launch_.is_timed = is_on;
  }

  void copy(const backend::Memory& from, int64_t from_offset, const backend::Memory& to,
            int64_t to_offset, int64_t bytes) override {
    backend::refuse_forked_child();
    queue_->copy(span_of(from, from_offset, bytes), span_of(to, to_offset, bytes));
  }

  EventPtr write(const backend::Memory& to, int64_t offset, std::span<const char> bytes) override {
    const Span target = span_of(to, offset, std::ssize(bytes));
    if (const std::optional<Span> source = pinned(bytes)) {
      queue_->copy(*source, target);
      return fence();
    }
    return in_pieces(target.bytes, [&](int64_t start, Span piece, std::unique_ptr<Block> staging) {
      std::memcpy(piece.mapped(), &bytes[start], piece.bytes);
      queue_->copy(piece, target.part(start, piece.bytes), std::move(staging));
    });
  }

  EventPtr read(const backend::Memory& from, int64_t offset, std::span<char> bytes) override {
    const Span source = span_of(from, offset, std::ssize(bytes));
    return in_pieces(source.bytes, [&](int64_t start, Span piece, std::unique_ptr<Block> staging) {
      queue_->copy(source.part(start, piece.bytes), piece, std::move(staging),
                   bytes.subspan(start, piece.bytes));
    });
  }

  EventPtr fence() override { return queue_->submit(); }
  void flush() override { queue_->submit(); }
  void finish() override { queue_->submit()->wait(); }

 private:
  std::optional<Span> pinned(std::span<const char> bytes) {
    backend::refuse_forked_child();
    const std::scoped_lock lock(pinned_mutex_);
    for (const auto& block : pinned_) {
      const Span& all = block->span();
      if (!std::less()(bytes.data(), static_cast<const char*>(all.mapped())) &&
          std::less()(bytes.data(), static_cast<const char*>(all.mapped() + all.bytes)))
        return all.part(bytes.data() - all.mapped(), std::ssize(bytes));
    }
    return std::nullopt;
  }

  /// Calls `move(start, piece, staging)` with pieces of the host's memory, and submits each.
  EventPtr in_pieces(int64_t bytes,
                     const std::function<void(int64_t, Span, std::unique_ptr<Block>)>& move) {
    backend::refuse_forked_child();
    for (int64_t start = 0; start < bytes; start += Pool::kLargestStaged) {
      if (start > 0) flush();
      const int64_t size = std::min(bytes - start, Pool::kLargestStaged);
      std::unique_ptr<Block> staging = staging_for(size);
      const Span piece = staging->span().part(0, size);
      move(start, piece, std::move(staging));
    }
    return fence();
  }

  /// A read that fails gives no event, so its earlier pieces must have arrived by then.
  std::unique_ptr<Block> staging_for(int64_t bytes) try {
    return host_memory_->allocate(bytes);
  } catch (const Error&) {
    finish();
    return host_memory_->allocate(bytes);
  }

  GpuPtr gpu_;
  std::shared_ptr<Pool> device_memory_ = std::make_shared<Pool>(gpu_, Side::Device);
  std::shared_ptr<Pool> host_memory_ = std::make_shared<Pool>(gpu_, Side::Host);
  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>(gpu_, *device_memory_, host_memory_);
  std::mutex pinned_mutex_;
  std::vector<std::unique_ptr<Block>> pinned_;
  KernelLaunch launch_;  ///< The latest, for the room in its lists.
};

}  // namespace

std::unique_ptr<backend::Context> Vulkan::open(const backend::DeviceInfo& device) const {
  backend::refuse_forked_child();
  return std::make_unique<Context>(static_cast<VkPhysicalDevice>(device.id));
}

}  // namespace anygpu::vulkan
