#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "base/error.hpp"
#include "ir/interpreter.hpp"
#include "ir/printer.hpp"
#include "ops/build.hpp"
#include "ops/movement.hpp"
#include "runtime/program_cache.hpp"
#include "target/families.hpp"

namespace anygpu {

/// The same numbers on every platform, which the standard's distributions do not promise.
class Random {
 public:
  explicit Random(uint64_t seed);

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % (high - low + 1));
  }
  bool one_in(int64_t count) { return between(1, count) == 1; }
  template <class Item>
  Item choice(const std::vector<Item>& items) {
    return items[between(0, std::ssize(items) - 1)];
  }
  Ints permutation(int64_t count);
  Shape shape(int64_t rank, int64_t most_elements);
  /// One, two or many rows, of a width from 64 to 150,000 that a real network has, or an odd one.
  Shape rows(int64_t most_elements);
  /// Floats in [-1, 1]; integers in [-3, 20], or from 0.
  Tensor tensor(const Type& type);
  std::vector<Tensor> arguments(const Graph& graph);

 private:
  std::mt19937_64 engine_;
};

/// Makes some of a shape's sizes symbols.
using Varying = std::function<Shape(Shape)>;

inline Value f32(Graph& graph, const Shape& shape) {
  return graph.add_parameter({DType::F32, shape});
}

/// Appends a convolution of new parameters, with any layout, stride, dilation and grouping.
Value random_convolution(Graph& graph, Random& random);

/// A matrix product of two parameters, for a matrix unit. The sizes are rows, columns and terms.
Graph product_of(DType dtype, const Shape& sizes, bool rows_along_k, bool columns_along_k);

/// Equal but for `tolerance` times the larger of 1 and the expected magnitude; NaN equals NaN.
testing::AssertionResult are_close(const Tensor& actual, const Tensor& expected, double tolerance);

/// The device of ANYGPU_DEVICE, or the first.
backend::DeviceInfo test_device_info();

/// Whether that is the name of its back end.
bool is_tested_under(std::string_view backend);

/// That device, to be compiled for as if it had the profile.
backend::DeviceInfo test_device_as(const DeviceProfile& profile);

/// Kinds of device to compile for. All their kernels run on the one test device.
enum class Target : uint8_t {
  Rx580,  ///< Its kernels are those of another card if ANYGPU_DEV_PROFILE names one.
  /// One narrow compute unit, and no loop in one kernel, so that small tensors get the schedules
  /// of large ones.
  SmallGpu,
  NoLocal,  ///< Groups of 16 and no local memory.
  Cpu,
};
std::ostream& operator<<(std::ostream& out, Target target);
DeviceProfile profile_of(Target target);
Device& device_as(Target target);

/// The plan's kernels, as the first back end prints them.
std::vector<backend::Source> sources_of(const Plan& plan);
std::string program_text(const Plan& plan);

/// Fails the test unless kernels ran.
std::vector<Tensor> run_on(Device& device, const Executable& executable,
                           const std::vector<Tensor>& arguments);

std::vector<Tensor> run_on(Device& device, CachedProgram& program,
                           const std::vector<Tensor>& arguments);

struct Comparison {
  Strategy options{.specialization = Specialization::Always};
  double tolerance = 1e-5;
  std::vector<Tensor> arguments;  ///< Random if empty.
};
void expect_as_interpreted(Device& device, const Graph& graph, Comparison how = {});
inline void expect_as_interpreted(Target target, const Graph& graph, Comparison how = {}) {
  expect_as_interpreted(device_as(target), graph, std::move(how));
}

class OnEveryTarget : public testing::TestWithParam<Target> {};
#define ANYGPU_ON_EVERY_TARGET(Suite)                                                             \
  INSTANTIATE_TEST_SUITE_P(                                                                       \
      All, Suite, testing::Values(Target::Rx580, Target::SmallGpu, Target::NoLocal, Target::Cpu), \
      testing::PrintToStringParamName())

inline auto fails_with(const std::string& words) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(words));
}

/// A new, empty folder that goes with this object.
struct ScratchFolder {
  ScratchFolder();
  ~ScratchFolder() { std::filesystem::remove_all(path); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  std::filesystem::path path;
};

}  // namespace anygpu
