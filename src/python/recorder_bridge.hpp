#pragma once

#include <functional>
#include <span>

#include "frontends/torch/aten/description.hpp"
#include "python/bridge.hpp"

// The process's recorder, for PyTorch: see frontends/torch/recorder/recorder.hpp. The caller must
// let only one thread in at a time.

namespace anygpu::bridge {

using Cells = std::vector<lazy::Cell*>;

/// How many devices were chosen. The recorder is started on one of them, before all else here.
ANYGPU_EXPORT int device_count();
ANYGPU_EXPORT Record start_recorder(int device);
/// Any thread may ask at any time.
ANYGPU_EXPORT bool is_recorder_started();

ANYGPU_EXPORT std::vector<std::string> lowered_ops();
ANYGPU_EXPORT aten::Lowered lower(const aten::Description& description);
ANYGPU_EXPORT std::vector<lazy::Cell> apply(const lazy::Recipe& recipe, const Cells& cells,
                                            const std::vector<lazy::Number>& numbers);
ANYGPU_EXPORT lazy::Capture begin_capture(const Cells& cells);
ANYGPU_EXPORT void end_capture();
ANYGPU_EXPORT std::shared_ptr<lazy::Recipe> captured(const lazy::Capture& capture,
                                                     const Cells& cells, const Cells& results,
                                                     const std::string& name);

ANYGPU_EXPORT lazy::Cell upload(std::span<const char> bytes);
/// Returns a function that waits until the bytes are there, and that any thread may call.
ANYGPU_EXPORT std::function<void()> download(const lazy::Cell& cell, std::span<char> bytes);
ANYGPU_EXPORT void flush();
ANYGPU_EXPORT void cut();
ANYGPU_EXPORT void set_updating(bool is_updating);
ANYGPU_EXPORT void check();
ANYGPU_EXPORT void start_timing();
ANYGPU_EXPORT std::vector<Record> stop_timing();

/// The seed, and how many numbers were drawn.
ANYGPU_EXPORT std::pair<int64_t, int64_t> random_state();
ANYGPU_EXPORT void set_random_state(int64_t seed, int64_t counter);
/// Between the two, this thread draws from a new stream with that seed.
ANYGPU_EXPORT void push_generator(int64_t seed);
ANYGPU_EXPORT void pop_generator();

ANYGPU_EXPORT Record memory();
ANYGPU_EXPORT void release_memory();
ANYGPU_EXPORT void reset_peak_memory();
ANYGPU_EXPORT void count_host_fallback();

}  // namespace anygpu::bridge
