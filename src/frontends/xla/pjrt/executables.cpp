#include <random>
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/hash.hpp"
#include "base/interrupt.hpp"
#include "base/protobuf.hpp"
#include "base/system.hpp"
#include "frontends/xla/hlo/fields.hpp"
#include "frontends/xla/hlo/import.hpp"
#include "frontends/xla/pjrt/costs.hpp"
#include "frontends/xla/pjrt/plugin.hpp"
#include "frontends/xla/pjrt/residents.hpp"
#include "frontends/xla/stablehlo/import.hpp"
#include "ops/movement.hpp"

namespace anygpu::pjrt {
namespace {

constexpr std::string_view kMemoryKind = "device";

/// A run's draws count up from its seed, so seeds lie far apart.
constexpr uint64_t kSeedStep = 0x9E3779B97F4A7C15;

std::atomic<uint64_t>& next_seed() {
  static std::atomic<uint64_t> seed = std::random_device()() * kSeedStep;
  return seed;
}

abi::NamedFloat named(std::string_view name, double value) {
  return {{sizeof(abi::NamedFloat)},
          as_list(name),
          abi::ValueKind::Float,
          static_cast<float>(value),
          1};
}

/// A built program with the lists that PJRT asks for.
struct Compiled {
  Compiled(Device& device, const hlo::Module& module, std::string_view bytecode, bool is_jaxs)
      : program(device.programs().lend(module.program)),
        name(module.program.name),
        is_donated(sublist(program->executable()->plan().is_donated, 0,
                           module.program.graph.parameters().size())),
        aliases(module.program.aliases),
        fingerprint(digest(bytecode)),
        padded(module.padded),
        has_checks(module.has_checks),
        draws(module.program.scalars > 0),
        is_guarded(is_jaxs && contains(is_donated, true)),
        costs{named("flops", count_flops(module.program.graph)),
              named("bytes accessed", bytes_accessed(program->executable()->plan()))} {
    const Graph& graph = module.program.graph;
    for (const Type& type : sublist(graph.types(graph.results), 0,
                                    graph.results.size() - padded.size() - (has_checks ? 1 : 0))) {
      element_codes.push_back(element_code(type.dtype));
      ranks.push_back(type.shape.size());
      dims.insert(dims.end(), type.shape.begin(), type.shape.end());
    }
    for (size_t i = 0; i < aliases.size(); ++i) {
      if (aliases[i] >= 0 && graph.results[i] == graph.parameters()[aliases[i]])
        is_changed[aliases[i]] = false;
    }
    const size_t most = std::max(ranks.size(), graph.parameters().size());
    kinds.assign(most, kMemoryKind.data());
    kind_sizes.assign(most, kMemoryKind.size());
  }

  std::shared_ptr<CachedProgram> program;
  std::string name;
  std::vector<bool> is_donated;
  std::vector<bool> is_changed = is_donated;  ///< Not those that are handed through.
  Aliases aliases;
  std::string fingerprint;
  std::vector<hlo::Padded> padded;
  bool has_checks;
  bool draws;
  bool is_guarded;  ///< Whether an interrupt just after a run would lose what was donated.
  std::array<abi::NamedFloat, 2> costs;
  std::vector<int> element_codes;
  std::vector<size_t> ranks;
  Ints dims;
  std::vector<const char*> kinds;
  std::vector<size_t> kind_sizes;
};

}  // namespace

/// Serves as both of PJRT's kinds, the loaded and the plain.
struct Executable {
  DeviceHandle* place;
  std::shared_ptr<const Compiled> compiled;
  /// XLA's DeviceAssignmentProto for one replica of one computation.
  std::array<char, 9> assignment{
      0x08, 1, 0x10, 1, 0x1A, 3, 0x0A, 1, static_cast<char>(place->number)};

  const Compiled& alive() const {
    require(compiled != nullptr, "the executable has been deleted");
    return *compiled;
  }
};

namespace {

/// From XLA's CompileOptionsProto.
int64_t assigned_device(const abi::Text& options) {
  using Build = hlo::BuildOptionsProto;
  const Message build = Message({options.items, options.count})
                            .message(hlo::CompileOptionsProto::kExecutableBuildOptions);
  const int64_t count = std::max(build.integer(Build::kNumReplicas).value_or(1),
                                 build.integer(Build::kNumPartitions).value_or(1));
  if (count > 1)
    fail(Fault::Unsupported, "a program runs on one device, and this one is spread over {}", count);
  return build.message(Build::kDeviceAssignment)
      .message(hlo::DeviceAssignment::kComputationDevices)
      .integer_or_zero(hlo::ComputationDevice::kReplicaDeviceIds);
}

void compile(abi::Client_Compile& call) {
  const Abandonable work;
  DeviceHandle& place = call.subject->place(assigned_device(call.answer.compile_options));
  const abi::Program& given = *call.answer.program;
  const std::string_view format(given.format.items, given.format.count);
  const std::string_view bytecode(given.code.items, given.code.count);
  const bool is_mlir = format == "mlir";
  if (!is_mlir && format != "hlo")
    fail(Fault::Unsupported, "programs in the format '{}' are not supported", format);
  // TensorFlow would remember the failure, and never compile the program again.
  std::optional<Uninterruptible> to_the_end;
  if (!is_mlir) to_the_end.emplace();
  if (const auto folder = environment("ANYGPU_DEV_DUMP")) {
    replace_file(path_of(*folder) / (digest(bytecode) + (is_mlir ? ".mlirbc" : ".hlo")), bytecode);
  }
  const hlo::Module program =
      is_mlir ? hlo::Module{stablehlo::import_program(bytecode)} : hlo::import_module(bytecode);
  call.answer.executable = new Executable{
      &place, std::make_shared<Compiled>(place.device(), program, bytecode, is_mlir)};
}

/// Cuts results to their true sizes, which it waits for.
void drop_padding(Device& device, const std::vector<hlo::Padded>& padded,
                  std::vector<anygpu::Buffer>& results) {
  const size_t count = results.size() - padded.size();
  for (size_t i = 0; i < padded.size(); ++i) {
    anygpu::Buffer& buffer = results[padded[i].result];
    const int64_t dim = padded[i].dim;
    const int64_t size = device.download(results[count + i]).at(0).integer();
    Program cut{"cut"};
    cut.graph.results = {slice_dim(cut.graph, cut.graph.add_parameter(buffer.type), dim, 0, size)};
    if (product(sublist(buffer.type.shape, 0, dim)) > 1)
      buffer = device.programs().get(cut)->run({{&buffer}}).results[0];
    buffer.type.shape[dim] = size;
  }
  results.resize(count);
}

/// Deletes the buffers that the run uses up.
Outcome run(const Compiled& compiled, const InUse& in_use, std::span<Buffer* const> buffers,
            const std::vector<Argument>& arguments) {
  const auto drop_donations = [&] {
    for (size_t i = 0; i < buffers.size(); ++i) {
      if (arguments[i].may_donate && compiled.is_donated[i]) buffers[i]->replace({});
    }
  };
  try {
    if (compiled.is_guarded) stop_if_interrupted();
    compiled.program->count_use();
    Outcome outcome;
    in_use.with_room([&] { outcome = compiled.program->run(arguments); }, compiled.is_changed);
    drop_donations();
    if (compiled.is_guarded) postpone_interrupts();
    return outcome;
  } catch (const BrokenRun&) {
    drop_donations();
    throw;
  }
}

/// If it has failed, the buffers that were donated get their values back from the results.
void take_check(const Compiled& compiled, std::span<Buffer* const> buffers,
                std::vector<anygpu::Buffer>& results) try {
  require(results.back().device->download(results.back()).at(0).bits != 0,
          "a check has failed, such as that of an index");
  results.pop_back();
} catch (const Error&) {
  for (size_t i = 0; i < results.size(); ++i) {
    if (const int donor = compiled.aliases[i];
        donor >= 0 && !buffers[donor]->contents.has_contents())
      buffers[donor]->replace(results[i]);
  }
  throw;
}

void execute(abi::LoadedExecutable_Execute& call) {
  const abi::Execution& asked = call.answer;
  require(asked.num_devices == 1, "a program runs on one device");
  DeviceHandle* place = call.subject->place;
  const Compiled& compiled = call.subject->alive();
  const std::span buffers(asked.argument_lists[0], asked.num_args);
  const InUse in_use(place, buffers);
  std::vector<Argument> arguments =
      mapped(buffers, [](const Buffer* buffer) { return Argument{&buffer->contents, true}; });
  const auto [kept, kept_count] = asked.options->non_donatable_input_indices;
  for (const int64_t number : std::span(kept, kept_count)) arguments.at(number).may_donate = false;
  if (compiled.draws) arguments.push_back({.number = {DType::U64, next_seed() += kSeedStep}});

  Outcome outcome = run(compiled, in_use, buffers, arguments);
  if (compiled.has_checks) take_check(compiled, buffers, outcome.results);
  drop_padding(place->device(), compiled.padded, outcome.results);
  for (size_t i = 0; i < outcome.results.size(); ++i) {
    asked.output_lists[0][i] = new Buffer{place, std::move(outcome.results[i])};
  }
  if (asked.device_complete_events != nullptr)
    *asked.device_complete_events = new Event{&place->device(), outcome.done};
}

abi::Kinds memory_kinds(const Compiled& compiled, size_t count) {
  return {count, compiled.kinds.data(), compiled.kind_sizes.data()};
}

}  // namespace

void seed_draws(uint64_t seed) { next_seed() = mix(kSeedStep, seed); }

void serve_executables(abi::Api& api) {
  serve<abi::Client_Compile>(api, [](abi::Client_Compile& call) { compile(call); });
  serve<abi::LoadedExecutable_Execute>(api,
                                       [](abi::LoadedExecutable_Execute& call) { execute(call); });
  serve_destructors<abi::Executable_Destroy, abi::LoadedExecutable_Destroy>(api);
  serve<abi::LoadedExecutable_Delete>(
      api, [](abi::LoadedExecutable_Delete& call) { call.subject->compiled.reset(); });
  answer<abi::LoadedExecutable_IsDeleted>(api,
                                          [](Executable& it) { return it.compiled == nullptr; });
  answer<abi::LoadedExecutable_GetExecutable>(api,
                                              [](Executable& it) { return new Executable(it); });
  answer<abi::LoadedExecutable_AddressableDevices>(
      api, [](Executable& it) { return abi::List<DeviceHandle*>{&it.place->self, 1}; });
  answer<abi::LoadedExecutable_AddressableDeviceLogicalIds>(api, [](Executable& /*it*/) {
    static constexpr abi::LogicalIds only{0, 0};
    return abi::List<abi::LogicalIds>{&only, 1};
  });
  answer<abi::LoadedExecutable_GetDeviceAssignment>(api, [](Executable& it) {
    return abi::Lent<abi::Text>{as_list(it.assignment), nullptr, [](void* /*owner*/) {}};
  });
  const auto one = [](Executable& /*it*/) { return 1; };
  answer<abi::Executable_NumReplicas>(api, one);
  answer<abi::Executable_NumPartitions>(api, one);
  answer<abi::Executable_Name>(api, [](Executable& it) { return as_list(it.alive().name); });
  answer<abi::Executable_SizeOfGeneratedCodeInBytes>(api, [](Executable& it) {
    return footprint(it.alive().program->executable()->loaded()).generated_code_size_in_bytes;
  });
  answer_what_fits<abi::Executable_GetCompiledMemoryStats>(
      api, [](Executable& it) { return footprint(it.alive().program->executable()->loaded()); });
  answer<abi::Executable_GetCostAnalysis>(api, [](Executable& it) {
    return abi::Properties{it.alive().costs.size(), it.alive().costs.data()};
  });
  answer<abi::Executable_Fingerprint>(
      api, [](Executable& it) { return as_list(it.alive().fingerprint); });
  answer<abi::Executable_NumOutputs>(api, [](Executable& it) { return it.alive().ranks.size(); });
  answer<abi::Executable_OutputElementTypes>(
      api, [](Executable& it) { return as_list(it.alive().element_codes); });
  answer<abi::Executable_OutputDimensions>(api, [](Executable& it) {
    const Compiled& compiled = it.alive();
    return abi::Dimensions{compiled.ranks.size(), compiled.dims.data(), compiled.ranks.data()};
  });
  answer<abi::Executable_OutputMemoryKinds>(
      api, [](Executable& it) { return memory_kinds(it.alive(), it.alive().ranks.size()); });
  answer<abi::Executable_ParameterMemoryKinds>(api, [](Executable& it) {
    return memory_kinds(it.alive(), it.alive().is_donated.size() - (it.alive().draws ? 1 : 0));
  });
}

}  // namespace anygpu::pjrt
