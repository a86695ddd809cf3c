#include "frontends/xla/pjrt/residents.hpp"

#include <set>

namespace anygpu::pjrt {
namespace {

/// The buffers that are large enough to be offloaded.
struct Residents {
  std::mutex mutex;  ///< Guards these, and where each buffer's contents lie.
  std::set<Buffer*> all;
  int64_t clock = 0;
};

Residents& residents() {
  // Frameworks destroy buffers while the process ends.
  static auto* const instance = new Residents();
  return *instance;
}

bool is_resident(const Buffer& buffer) {
  return buffer.contents.type.bytes() >= Offloader::kSmallest;
}

/// Those that no run uses, and those of `own` that only the caller's does.
std::vector<anygpu::Buffer*> candidates(const DeviceHandle* place, const std::set<Buffer*>& own) {
  std::vector<Buffer*> found;
  for (Buffer* buffer : residents().all) {
    if (buffer->place == place && buffer->users == (own.contains(buffer) ? 1 : 0))
      found.push_back(buffer);
  }
  std::ranges::sort(found, {}, [](const Buffer* buffer) {
    return std::tuple(buffer->users, buffer->last_use, buffer->contents.type.bytes().hint());
  });
  return mapped(found, [](Buffer* buffer) { return &buffer->contents; });
}

}  // namespace

Buffer::Buffer(DeviceHandle* where, anygpu::Buffer given)
    : place(where), contents(std::move(given)) {
  if (!is_resident(*this)) return;
  const std::scoped_lock lock(residents().mutex);
  last_use = ++residents().clock;
  residents().all.insert(this);
}

Buffer::~Buffer() {
  if (!is_resident(*this)) return;
  const std::scoped_lock lock(residents().mutex);
  residents().all.erase(this);
}

anygpu::Buffer Buffer::current() const {
  const std::scoped_lock lock(residents().mutex);
  return contents;
}

void Buffer::replace(const anygpu::Buffer& other) {
  const std::scoped_lock lock(residents().mutex);
  contents.memory = other.memory;
  contents.on_host = other.on_host;
}

Buffer* upload_to(DeviceHandle* place, const Type& type, std::span<const char> bytes) {
  std::unique_lock lock(residents().mutex, std::defer_lock);
  anygpu::Buffer contents = place->device().offloader().upload(type, bytes, [&] {
    if (!lock) lock.lock();
    return candidates(place, {});
  });
  lock = {};
  return new Buffer(place, std::move(contents));
}

InUse::InUse(DeviceHandle* place, std::span<Buffer* const> arguments)
    : place_(place), arguments_(arguments) {
  const std::scoped_lock lock(residents().mutex);
  for (Buffer* buffer : arguments) {
    require(buffer->place == place, "an argument lies on {}, not on {}", buffer->place->short_name,
            place->short_name);
    require(buffer->contents.has_contents(), "the buffer has been deleted or donated");
    if (buffer->users == 0 && buffer->contents.on_host)
      place->device().offloader().bring_back(buffer->contents);
  }
  const int64_t now = ++residents().clock;
  for (Buffer* buffer : arguments) {
    if (std::exchange(buffer->last_use, now) == now) continue;
    ++buffer->users;
    distinct_.push_back(buffer);
  }
}

InUse::~InUse() {
  const std::scoped_lock lock(residents().mutex);
  for (Buffer* buffer : distinct_) --buffer->users;
}

void InUse::with_room(const std::function<void()>& work,
                      const std::vector<bool>& is_changed) const {
  std::unique_lock lock(residents().mutex, std::defer_lock);
  const auto unlocked_work = [&] {
    if (lock) lock.unlock();
    work();
  };
  place_->device().offloader().with_room(unlocked_work, [&] {
    std::set<Buffer*> own(distinct_.begin(), distinct_.end());
    for (size_t i = 0; i < arguments_.size(); ++i) {
      if (is_changed.at(i)) own.erase(arguments_[i]);
    }
    if (!lock) lock.lock();
    return candidates(place_, own);
  });
}

}  // namespace anygpu::pjrt
