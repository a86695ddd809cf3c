#include "support.hpp"

#include <cmath>

#include "base/system.hpp"
#include "runtime/device_choice.hpp"
#include "runtime/stats.hpp"

namespace anygpu {

// ANYGPU_TEST_SEED gives a longer hunt other cases.
Random::Random(uint64_t seed)
    : engine_(seed + 1000003 * std::stoull(environment("ANYGPU_TEST_SEED").value_or("0"))) {}

Ints Random::permutation(int64_t count) {
  Ints order = sequence(count);
  for (int64_t i = 1; i < count; ++i) std::swap(order[i], order[between(0, i)]);
  return order;
}

Shape Random::shape(int64_t rank, int64_t most_elements) {
  Shape sizes;
  do {
    sizes = mapped(sequence(rank), [&](int64_t) {
      return choice<Size>({1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 32, 33, 64, 100});
    });
  } while (product(sizes) > most_elements);
  return sizes;
}

Shape Random::rows(int64_t most_elements) {
  const Ints usual{64,   80,   128,  256,  384,  512,   576,   768,   1000,  1024,   1280,   1500,
                   2048, 3072, 4096, 5120, 8192, 11008, 30522, 32000, 50257, 128256, 150'000};
  Shape sizes;
  do {
    sizes = {choice<int64_t>({1, 1, 1, 2, 2, 3, 8, 77, 128, 197, 512, 2000}),
             one_in(4) ? between(64, choice(usual)) : choice(usual)};
  } while (product(sizes) > most_elements);
  return sizes;
}

Tensor Random::tensor(const Type& type) {
  return Tensor::from(
      {type.dtype, as_shape(as_ints(type.shape))}, mapped(sequence(type.elements()), [&](int64_t) {
        if (is_float(type.dtype)) return static_cast<double>(between(-1000, 1000)) / 1000;
        return static_cast<double>(type.dtype == DType::Pred ? between(0, 1) : between(-3, 20));
      }));
}

std::vector<Tensor> Random::arguments(const Graph& graph) {
  return mapped(graph.types(graph.parameters()), [&](const Type& type) { return tensor(type); });
}

Value random_convolution(Graph& graph, Random& random) {
  const int64_t rank = 2 + random.choice<int64_t>({1, 2, 2, 2, 3});
  Convolution how{random.permutation(rank), random.permutation(rank), random.permutation(rank)};
  if (!random.one_in(3)) {
    const Ints spatial = sublist(sequence(rank - 1), 1);
    how.input_layout = how.result_layout = concat({0, rank - 1}, spatial);
    how.filter_layout = concat({rank - 1, rank - 2}, sequence(rank - 2));
  }
  const bool is_depthwise = random.one_in(4);
  const int64_t groups =
      is_depthwise ? random.choice<int64_t>({3, 4, 16}) : random.choice<int64_t>({1, 1, 2});
  (random.one_in(4) ? how.batch_groups : how.feature_groups) = groups;
  const int64_t channels = is_depthwise ? 1 : random.choice<int64_t>({1, 3, 4, 8});
  const int64_t features =
      is_depthwise ? random.between(1, 2) : random.choice<int64_t>({3, 4, 10, 16});
  Shape input{random.between(1, 3) * how.batch_groups, channels * how.feature_groups};
  Shape filter{features * groups, channels};
  while (std::ssize(input) < rank) {
    const Window window{.size = random.between(1, rank == 3 ? 5 : 3),
                        .stride = random.choice<int64_t>({1, 1, 2, 3}),
                        .pad_low = random.between(-1, 2),
                        .pad_high = random.between(-1, 2),
                        .input_dilation = random.choice<int64_t>({1, 1, 2, 3}),
                        .dilation = random.choice<int64_t>({1, 1, 1, 2})};
    const int64_t size = random.between(1, 18 / (rank - 2));
    if (const int64_t positions = window.positions(size);
        positions < 1 || positions > 24 / (rank - 2))
      continue;
    how.windows.push_back(window);
    input.emplace_back(size);
    filter.push_back(window.size);
  }
  const auto laid_out = [&](const Shape& sizes, const Ints& layout) {
    return f32(graph, mapped(sequence(rank),
                             [&](int64_t dim) { return sizes[position_of(layout, dim)]; }));
  };
  const Value image = laid_out(input, how.input_layout);
  return convolve(graph, image, laid_out(filter, how.filter_layout), how, DType::F32);
}

Graph product_of(DType dtype, const Shape& sizes, bool rows_along_k, bool columns_along_k) {
  const Contraction labels{rows_along_k ? Ints{0, 2} : Ints{2, 0},
                           columns_along_k ? Ints{1, 2} : Ints{2, 1},
                           {0, 1},
                           dtype == DType::F32 ? Precision::TensorFloat32 : Precision::Full};
  Graph g;
  const Value lhs = g.add_parameter({dtype, pick(sizes, labels.lhs)});
  g.results = {
      contract(g, lhs, g.add_parameter({dtype, pick(sizes, labels.rhs)}), labels, DType::F32)};
  return g;
}

testing::AssertionResult are_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.type != expected.type)
    return testing::AssertionFailure() << show(actual.type) << " is not " << show(expected.type);
  for (int64_t i = 0; i < actual.type.elements(); ++i) {
    const double a = actual.at(i).real();
    const double e = expected.at(i).real();
    const bool is_near =
        is_float(actual.type.dtype) &&
        ((std::isnan(a) && std::isnan(e)) ||
         (std::isfinite(e) && std::abs(a - e) <= tolerance * std::max(1.0, std::abs(e))));
    if (actual.at(i) != expected.at(i) && !is_near) {
      return testing::AssertionFailure()
             << text("element {} of {} is {}, not {}", i, show(actual.type), show(actual.at(i)),
                     show(expected.at(i)));
    }
  }
  return testing::AssertionSuccess();
}

backend::DeviceInfo test_device_info() {
  static const backend::DeviceInfo info = [] {
    const std::string request = environment("ANYGPU_DEVICE").value_or("0");
    const auto devices = devices_for(request);
    backend::DeviceInfo chosen = with_requested_limits(devices.at(choose_device(devices, request)));
    std::cout << "Testing on " << chosen.profile.name << '\n';
    return chosen;
  }();
  return info;
}

bool is_tested_under(std::string_view backend) {
  return test_device_info().backend->name() == backend;
}

backend::DeviceInfo test_device_as(const DeviceProfile& profile) {
  backend::DeviceInfo info = test_device_info();
  const DeviceProfile real = std::exchange(info.profile, profile);
  info.profile.has_float64 &= real.has_float64;
  info.profile.divides_exactly &= real.divides_exactly;
  info.platform += real.name;
  return info;
}

std::ostream& operator<<(std::ostream& out, Target target) {
  return out << std::array{"Rx580", "SmallGpu", "NoLocal", "Cpu"}.at(static_cast<size_t>(target));
}

DeviceProfile profile_of(Target target) {
  DeviceProfile profile = known_profile("rx580");
  if (target != Target::Rx580) {
    profile.compute_units = 1;
    profile.lanes_per_unit = 4;
    profile.unrolls_everything = profile.rounds_halves_badly = true;
  }
  if (target == Target::SmallGpu) profile.avoided = {kLocalLoops};
  if (target == Target::NoLocal || target == Target::Cpu) {
    profile.max_group_size = 16;
    profile.local_bytes = 0;
  }
  if (target == Target::Cpu) {
    profile.is_cpu = profile.has_float64 = profile.divides_exactly = true;
    profile.vector_width = 16;
  }
  return profile;
}

Device& device_as(Target target) {
  static std::array<Device*, 4> devices{};
  Device*& device = devices.at(static_cast<size_t>(target));
  if (device == nullptr) {
    const bool is_replaced = target == Target::Rx580 && environment("ANYGPU_DEV_PROFILE");
    device = new Device(is_replaced ? test_device_info() : test_device_as(profile_of(target)));
  }
  return *device;
}

std::vector<backend::Source> sources_of(const Plan& plan) {
  return mapped(plan.kernels, [](const NamedKernel& one) { return backend::all()[0]->print(one); });
}

std::string program_text(const Plan& plan) {
  return backend::all()[0]->program_text(sources_of(plan));
}

namespace {

std::vector<Tensor> run_any(Device& device, auto& runnable, const std::vector<Tensor>& arguments) {
  const auto buffers = mapped(
      arguments, [&](const Tensor& tensor) { return device.upload(tensor.type, tensor.bytes); });
  const int64_t launched = stats().kernels_launched;
  const Outcome outcome =
      runnable.run(mapped(buffers, [](const Buffer& buffer) { return Argument{&buffer, true}; }));
  EXPECT_GT(stats().kernels_launched, launched);
  return mapped(outcome.results, [&](const Buffer& buffer) { return device.download(buffer); });
}

}  // namespace

std::vector<Tensor> run_on(Device& device, const Executable& executable,
                           const std::vector<Tensor>& arguments) {
  return run_any(device, executable, arguments);
}

std::vector<Tensor> run_on(Device& device, CachedProgram& program,
                           const std::vector<Tensor>& arguments) {
  return run_any(device, program, arguments);
}

void expect_as_interpreted(Device& device, const Graph& graph, Comparison how) {
  if (how.arguments.empty()) how.arguments = Random(graph.nodes().size()).arguments(graph);
  how.options.fold_constants = false;
  how.options.arena_limit = 0;  // A buffer a tensor, so that Oclgrind sees every stray access.
  const std::vector<Tensor> actual =
      run_on(device, Executable(device, {"test", graph}, how.options), how.arguments);
  const std::vector<Tensor> expected = interpret(graph, how.arguments);
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(are_close(actual[i], expected[i], how.tolerance))
        << text("in %{} = {}\n", graph.results[i], name(graph.producer(graph.results[i]).op))
        << (graph.nodes().size() < 60 ? show(graph) : "");
  }
}

ScratchFolder::ScratchFolder() {
  static int count = 0;
  path = std::filesystem::temp_directory_path() / text("anygpu test {}-{}", process_id(), count++);
  std::filesystem::create_directories(path);
}

}  // namespace anygpu
