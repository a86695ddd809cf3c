#include "python/recorder_bridge.hpp"

#include "frontends/torch/aten/lower.hpp"
#include "runtime/device_choice.hpp"
#include "runtime/stats.hpp"

namespace anygpu::bridge {
namespace {

/// Never destroyed, as tensors may outlive everything.
std::atomic<lazy::Recorder*> started = nullptr;

lazy::Generator default_generator;
/// Those that stand in for it in this thread. The last one is in force.
thread_local std::vector<lazy::Generator> own_generators;

lazy::Recorder& recorder() {
  ensure(started != nullptr, "the recorder is started");
  return *started;
}

}  // namespace

int device_count() { return static_cast<int>(shared_devices().size()); }

Record start_recorder(int device) {
  backend::refuse_forked_child();
  if (started == nullptr) started = new lazy::Recorder(shared_device(device));
  const backend::DeviceInfo& info = recorder().device().info();
  return {{"name", info.profile.name},
          {"platform", info.platform},
          {"compute_units", info.reported_units}};
}

bool is_recorder_started() { return started != nullptr; }

std::vector<std::string> lowered_ops() { return aten::lowered_ops(); }
aten::Lowered lower(const aten::Description& description) {
  return aten::lower(description, recorder());
}

std::vector<lazy::Cell> apply(const lazy::Recipe& recipe, const Cells& cells,
                              const std::vector<lazy::Number>& numbers) {
  return recorder().apply(recipe, cells, numbers,
                          own_generators.empty() ? default_generator : own_generators.back());
}

lazy::Capture begin_capture(const Cells& cells) { return recorder().begin_capture(cells); }

void end_capture() { lazy::Recorder::end_capture(); }

std::shared_ptr<lazy::Recipe> captured(const lazy::Capture& capture, const Cells& cells,
                                       const Cells& results, const std::string& name) {
  return recorder().captured(capture, cells, results, name);
}

lazy::Cell upload(std::span<const char> bytes) { return recorder().upload(bytes); }

std::function<void()> download(const lazy::Cell& cell, std::span<char> bytes) {
  return recorder().download(cell, bytes);
}

void flush() {
  if (started != nullptr) recorder().flush();
}
void cut() { recorder().cut(); }
void set_updating(bool is_updating) { recorder().set_updating(is_updating); }
void check() { recorder().check(); }

void start_timing() { recorder().start_timing(); }

std::vector<Record> stop_timing() {
  return mapped(recorder().stop_timing(), [](const lazy::Timeline::Launch& launch) {
    const auto [start, end] = launch.timed.event->times();
    return Record{{"kernel", launch.timed.kernel},           {"op", launch.op},
                  {"recorded_ns", launch.recorded_ns},       {"queued_ns", launch.timed.queued_ns},
                  {"start_ns", static_cast<int64_t>(start)}, {"end_ns", static_cast<int64_t>(end)}};
  });
}

std::pair<int64_t, int64_t> random_state() {
  return {default_generator.seed, default_generator.counter};
}
void set_random_state(int64_t seed, int64_t counter) { default_generator = {seed, counter}; }
void push_generator(int64_t seed) { own_generators.push_back({seed}); }
void pop_generator() { own_generators.pop_back(); }

Record memory() {
  const Device& device = recorder().device();
  return {{"allocated", device.allocator().bytes_in_use()},
          {"peak", device.allocator().peak_bytes()},
          {"reserved", device.allocator().bytes_held()},
          {"total", device.profile().memory_bytes}};
}

void release_memory() { recorder().device().allocator().release_spares(); }
void reset_peak_memory() { recorder().device().allocator().reset_peak(); }
void count_host_fallback() { ++anygpu::stats().host_fallbacks; }

}  // namespace anygpu::bridge
