#include "runtime/ceilings.hpp"

#include "kernel/builder.hpp"
#include "ops/build.hpp"
#include "runtime/stats.hpp"
#include "runtime/tuning/trial.hpp"

namespace anygpu {
namespace {

/// A kernel of independent chains of multiply-adds, with one store to keep them alive.
double arithmetic_ceiling(Device& device) {
  const DeviceProfile& profile = device.profile();
  constexpr int64_t chains = 8;
  constexpr int64_t rounds = 4096;
  const int64_t lanes = profile.vector_width;
  const int64_t items = profile.is_cpu ? 1 : std::min<int64_t>(profile.max_group_size, 64);
  const int64_t groups = 256 * profile.compute_units;

  Builder b(Kernel(), [](Value) { return 0; });
  const Index position = b.group_id(groups) * items + b.item_id(items);
  const Reg seed = b.spread(b.cast(Fn::Convert, b.emit(position), DType::F32), lanes);
  const Reg half = b.literal_like(seed, 0.5);
  const Regs sums = mapped(sequence(chains), [&](int64_t chain) {
    return b.variable(b.pack(mapped(sequence(lanes), [&](int64_t lane) {
      return b.literal_like(seed, static_cast<double>(chain * lanes + lane));
    })));
  });
  b.loop(0, rounds, 1, 8, [&](const Index& /*round*/) {
    for (const Reg sum : sums) b.assign(sum, b.multiply_add(b.read(sum), half, seed));
  });
  Reg total = seed;
  for (const Reg sum : sums) total = b.apply(Fn::Add, {total, b.read(sum)});
  b.store(b.tensor(0, DType::F32), position * lanes, total);
  KernelCode code = b.take_code();
  code.memories[0].written = true;

  const Type type{DType::F32, {groups * items * lanes}};
  const Plan plan{.kernels = {name_kernel("multiply_adds", code, nullptr)},
                  .commands = {{Launch{0, groups, {0}}}},
                  .slots = {{Slot::Kind::Result, 0, 0, type}},
                  .results = {0}};
  const LoadedPlan loaded =
      load_plan(device, "ceiling", {type}, plan, stats().tuning_kernels_built);
  const double seconds = time_runs([&] { return run_plan(device, loaded, {}); });
  return 2 * static_cast<double>(type.elements() * chains * rounds) / seconds;
}

double memory_ceiling(Device& device) {
  const DeviceProfile& profile = device.profile();
  const int64_t bytes =
      std::min({int64_t{512} << 20, profile.max_allocation_bytes, profile.memory_bytes / 8});
  const Type type{DType::F32, {power_below(bytes) / 4}};
  Program copy{"copy"};
  copy.graph.results = {apply(copy.graph, Fn::Neg, {copy.graph.add_parameter(type)})};
  const Executable executable(device, copy, {.specialization = Specialization::Always},
                              Purpose::Measuring);
  const Buffer input = device.upload(type, Tensor::zeros(type).bytes);
  return 2 * static_cast<double>(type.bytes()) /
         time_runs([&] { return executable.run({{&input}}); });
}

}  // namespace

Ceilings measure_ceilings(Device& device) {
  return {arithmetic_ceiling(device), memory_ceiling(device)};
}

}  // namespace anygpu
