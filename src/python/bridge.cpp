#include "python/bridge.hpp"

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/interrupt.hpp"
#include "base/settings.hpp"
#include "base/system.hpp"
#include "frontends/xla/pjrt/plugin.hpp"
#include "frontends/xla/stablehlo/import.hpp"
#include "frontends/xla/tensorflow/plugin.hpp"
#include "runtime/ceilings.hpp"
#include "runtime/device_choice.hpp"
#include "runtime/exit.hpp"
#include "runtime/host_calls.hpp"
#include "runtime/self_test.hpp"
#include "runtime/stats.hpp"
#include "target/families.hpp"

namespace anygpu::bridge {
namespace {

Record describe(const backend::DeviceInfo& info) {
  const char* other = info.profile.is_cpu ? "cpu" : "other";
  return {{"name", info.profile.name},
          {"type", std::string(info.is_gpu ? "gpu" : other)},
          {"platform", info.platform},
          {"driver", info.driver},
          {"compute_units", info.reported_units},
          {"memory_bytes", info.profile.memory_bytes}};
}

int64_t copy_tuning(const std::filesystem::path& from, const std::filesystem::path& to) {
  const TuningResults results = load_tuning(from);
  add_tuning(to, results);
  return std::ssize(results);
}

}  // namespace

std::vector<Record> devices() { return mapped(backend::discover_devices(), describe); }

int choose_device(const std::string& request) {
  return anygpu::choose_device(devices_for(request), request);
}

std::string requested_device() { return anygpu::requested_device(); }

std::string save_device(const std::string& request) {
  save_settings(settings_path(), {request});
  return show_path(settings_path());
}

std::vector<Record> self_test(int index, bool must_pass) {
  const SelfTest test =
      anygpu::self_test(with_requested_limits(devices_for(std::to_string(index)).at(index)),
                        DiskCache::default_folder(), Coverage::All);
  if (must_pass) trusted_profile(test);
  return mapped(test.verdicts, [](const Verdict& verdict) {
    return Record{
        {"check", verdict.check}, {"problem", verdict.problem}, {"dropped", verdict.dropped}};
  });
}

Record limits(int index) {
  const backend::DeviceInfo info = devices_for(std::to_string(index)).at(index);
  const DeviceProfile& profile = info.profile;
  return {{"registered", info.is_registered},
          {"group_size", profile.max_group_size},
          {"local_bytes", profile.local_bytes},
          {"argument_bytes", profile.max_argument_bytes},
          {"allocation_bytes", profile.max_allocation_bytes},
          {"float64", profile.has_float64}};
}

Record open_device() {
  backend::refuse_forked_child();
  Record record = describe(shared_device().info());
  record.emplace("has_float64", shared_device().info().profile.has_float64);
  return record;
}

void finish() {
  if (backend::is_forked_child()) return;
  for (const Device* device : open_devices()) device->finish();
}

void prepare_for_exit() { anygpu::prepare_for_exit(); }

std::optional<std::string> message_of(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::bad_alloc&) {
    return "out of memory on the host";
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return std::nullopt;
  }
}

void abandon_compiles() { Abandonable::abandon_all(); }

void register_tensorflow(const std::string& library, const std::string& framework,
                         const std::string& client_maker, const std::string& own_library) {
  tensorflow::register_device({library, framework, client_maker, own_library});
}

bool offer_to_tensorflow(bool is_offered) { return tensorflow::offer_device(is_offered); }

void seed_draws(uint64_t seed) { pjrt::seed_draws(seed); }

// NOLINTBEGIN(readability-identifier-naming): TensorFlow looks for these names.
extern "C" ANYGPU_EXPORT const void* TFNPD_InitPlugin(void* parameters, void* /*status*/) {
  return tensorflow::describe_device(parameters);
}
extern "C" ANYGPU_EXPORT const void* GetPjrtApi() { return pjrt::api_table(); }
extern "C" ANYGPU_EXPORT void TF_InitKernel() { tensorflow::register_kernels(); }
// NOLINTEND(readability-identifier-naming)

void set_hooks(const Hooks& hooks) {
  set_interrupt_test(hooks.is_interrupted);
  set_interrupt_postponer(hooks.postpone_interrupts);
  host_dispatcher() = hooks.call_host;
}

void refuse(const std::string& message) { fail(Fault::InvalidInput, "{}", message); }

void interrupt() { fail(Fault::Interrupted, "interrupted"); }

const void* pjrt_api() { return pjrt::api_table(); }

Record stats() {
  const Stats& counts = anygpu::stats();
  return {{"kernels_built", counts.kernels_built.load()},
          {"kernels_loaded", counts.kernels_loaded.load()},
          {"tuning_kernels_built", counts.tuning_kernels_built.load()},
          {"tuning_milliseconds", counts.tuning_milliseconds.load()},
          {"kernels_launched", counts.kernels_launched.load()},
          {"bytes_touched", counts.bytes_touched.load()},
          {"flops", counts.flops.load()},
          {"programs_compiled", counts.programs_compiled.load()},
          {"programs_loaded", counts.programs_loaded.load()},
          {"programs_run", counts.programs_run.load()},
          {"head_starts", counts.head_starts.load()},
          {"host_fallbacks", counts.host_fallbacks.load()},
          {"bytes_uploaded", counts.bytes_uploaded.load()},
          {"bytes_downloaded", counts.bytes_downloaded.load()},
          {"bytes_in_use", counts.bytes_in_use.load()},
          {"peak_bytes", counts.peak_bytes.load()},
          {"allocations", counts.allocations.load()}};
}

std::vector<Record> take_timed_launches() {
  if (open_devices().empty()) return {};
  return mapped(shared_device().take_timed_launches(), [](const TimedLaunch& launch) {
    const auto [start, end] = launch.event->times();
    return Record{{"program", launch.program},
                  {"kernel", launch.kernel},
                  {"origin", launch.origin ? *launch.origin : std::string()},
                  {"flops", launch.flops},
                  {"bytes", launch.bytes},
                  {"start_ns", static_cast<int64_t>(start)},
                  {"end_ns", static_cast<int64_t>(end)}};
  });
}

void take_times() { shared_device().take_times(true); }

Record ceilings() {
  const Ceilings measured = measure_ceilings(shared_device());
  return {{"flops_per_second", measured.flops_per_second},
          {"bytes_per_second", measured.bytes_per_second}};
}

int64_t import_tuning(const std::string& path) {
  require(std::filesystem::is_regular_file(path_of(path)), "there is no file {}", path);
  return copy_tuning(path_of(path), tuning_path(DiskCache::default_folder()));
}

int64_t export_tuning(const std::string& path) {
  return copy_tuning(tuning_path(DiskCache::default_folder()), path_of(path));
}

Record cache_info() {
  int64_t files = 0;
  int64_t bytes = 0;
  int64_t limit = 0;
  for (const DiskCache::Section& section : {DiskCache::kKernels, DiskCache::kPlans}) {
    const DiskCache::Usage usage = DiskCache(DiskCache::default_folder(), section).usage();
    files += usage.files;
    bytes += usage.bytes;
    limit += section.limit_bytes;
  }
  return {{"folder", show_path(DiskCache::default_folder())},
          {"files", files},
          {"bytes", bytes},
          {"limit_bytes", limit}};
}

void cache_clear() {
  for (const DiskCache::Section& section : {DiskCache::kKernels, DiskCache::kPlans})
    DiskCache(DiskCache::default_folder(), section).clear();
}

std::vector<Record> kernels_for(const std::string& bytecode, const std::string& profile) {
  const backend::Backend& printer =
      profile.empty() ? *shared_devices()[0].backend : *backend::all()[0];
  const Plan plan = compile(stablehlo::import_program(bytecode),
                            profile.empty() ? shared_devices()[0].profile : known_profile(profile));
  return mapped(plan.kernels, [&](const NamedKernel& kernel) {
    const backend::Source source = printer.print(kernel);
    return Record{{"name", source.name},
                  {"source", printer.program_text({source})},
                  {"argument_bytes", argument_bytes(*kernel.code)}};
  });
}

}  // namespace anygpu::bridge
