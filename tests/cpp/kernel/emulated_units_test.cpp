// The kernels for matrix units on a device that has none: plain OpenCL stands in for the one
// instruction, with the elements dealt out to the items as the unit's row in the table says.

#include "backend/opencl/opencl.hpp"
#include "base/hash.hpp"
#include "passes/attention/attention_step.hpp"
#include "support.hpp"
#include "target/cooperative_units.hpp"

namespace anygpu {
namespace {

/// For each element of a block, by position and then along it, the item and register that hold it.
std::string holders(const MatrixUnit& unit, const Fragment& fragment) {
  Ints table(unit.items() * fragment.registers());
  for (int64_t i = 0; i < std::ssize(table); ++i) {
    const BlockElement at = fragment.element(i / fragment.registers(), i % fragment.registers());
    table.at(at.position * unit.words() + at.along) = i;
  }
  return join(table, ", ");
}

std::string emulation_of(const MatrixUnit& unit) {
  const int64_t sums = unit.sums.registers();
  const std::string places = join(sequence(unit.items() * sums), ", ", [&](int64_t i) {
    const BlockElement at = unit.sums.element(i / sums, i % sums);
    return text("{}, {}", at.position, at.along);
  });
  return fmt::format(R"(#ifndef has_{name}_f16
#define has_{name}_f16
#define has_{name}_bf16
#define has_{name}_tf32
#define {name}_f16(a, b, c) emulate(0, a, b, c, meeting)
#define {name}_bf16(a, b, c) emulate(1, a, b, c, meeting)
#define {name}_tf32(a, b, c) emulate(2, a, b, c, meeting)
constant int row_holders[] = {{{rows}}}, column_holders[] = {{{columns}}}, places[] = {{{places}}};
float2 terms_of(int kind, uint word) {{
  if (kind == 0) return vload_half2(0, (half*)&word);
  return as_float2(kind == 1 ? (uint2)(word << 16, word & 0xFFFF0000u) : (uint2)(word & ~0x1FFFu, 0));
}}
float{c} emulate(int kind, uint{a} a, uint{b} b, float{c} c, local uint* meeting) {{
  const int item = get_local_id(0) % {items};
  local uint* rows = meeting + get_local_id(0) / {items} * {items} * ({a} + {b});
  local uint* columns = rows + {items} * {a};
  vstore{a}(a, item, rows);
  vstore{b}(b, item, columns);
  barrier(CLK_LOCAL_MEM_FENCE);
  float sums[{c}];
  vstore{c}(c, 0, sums);
  #pragma unroll 1
  for (int i = 0; i < {c} * {words}; ++i) {{
    const int word = i % {words}, place = 2 * (item * {c} + i / {words});
    const float2 both = terms_of(kind, rows[row_holders[places[place] * {words} + word]]) *
                        terms_of(kind, columns[column_holders[places[place + 1] * {words} + word]]);
    sums[i / {words}] += both.x + both.y;
  }}
  barrier(CLK_LOCAL_MEM_FENCE);
  return vload{c}(0, sums);
}}
#endif
)",
                     fmt::arg("name", unit.name), fmt::arg("rows", holders(unit, unit.rows)),
                     fmt::arg("columns", holders(unit, unit.columns)), fmt::arg("places", places),
                     fmt::arg("a", unit.rows.registers()), fmt::arg("b", unit.columns.registers()),
                     fmt::arg("c", sums), fmt::arg("items", unit.items()),
                     fmt::arg("words", unit.words()));
}

class WithEmulatedUnits : public opencl::OpenCL {
 public:
  backend::Source print(const NamedKernel& kernel) const override {
    const MatrixUnit& unit = matrix_units()[kNvidiaMma];
    const std::string emulation = emulation_of(unit);
    NamedKernel renamed = kernel;
    renamed.name += "_" + digest(emulation).substr(0, 8);
    backend::Source source = OpenCL::print(renamed);
    const int64_t words = (unit.rows.registers() + unit.columns.registers()) * kernel.code->items;
    source.text.insert(source.text.find('{', source.text.find(source.name + "(")) + 1,
                       text("local uint meeting[{}];", words));
    source.text.insert(0, emulation);
    return source;
  }
};

DeviceProfile with_units() {
  DeviceProfile profile = known_profile("rx580");
  profile.matrix_unit = kNvidiaMma;
  profile.local_bytes = int64_t{26} * 1024;  // The rest is for the emulation.
  return profile;
}

/// PoCL takes long to build each barrier, so most tests keep to few sums an item.
Tile any_tile(Random& random, Operands operands, int64_t sums) {
  return random.choice(filtered(candidate_tiles(with_units(), operands), [&](const Tile& tile) {
    return tile.item_rows * tile.item_columns == sums;
  }));
}

std::vector<Tensor> run_emulated(const Graph& graph, const Strategy& options,
                                 const std::vector<Tensor>& arguments) {
  static Device* const device = [] {
    backend::DeviceInfo info = test_device_as(with_units());
    static const WithEmulatedUnits emulating;
    info.backend = &emulating;
    return new Device(info);
  }();
  EXPECT_THAT(program_text(compile({"test", graph}, with_units(), options)),
              testing::HasSubstr("mma.sync"));
  return run_on(*device, Executable(*device, {"test", graph}, options), arguments);
}

void expect_exact(const Graph& graph, Random& random, Specialization specialization,
                  int64_t sums = 32) {
  const TileChooser choose = [&](const ProductSize& size, Splitting /*splitting*/) {
    return TileChoice{any_tile(random, size.operands, sums), size.k};
  };
  const Strategy options{
      .allow_winograd = false, .specialization = specialization, .choose_tile = choose};
  // Small whole numbers leave nothing to round.
  const auto arguments = mapped(graph.types(graph.parameters()), [&](const Type& type) {
    return Tensor::from(type, mapped(sequence(type.elements()), [&](int64_t) {
                          return static_cast<double>(random.between(-3, 3));
                        }));
  });
  EXPECT_TRUE(
      are_close(run_emulated(graph, options, arguments)[0], interpret(graph, arguments)[0], 0))
      << show(graph);
}

class EmulatedUnits : public testing::Test {
 protected:
  void SetUp() override {
    if (!is_tested_under("OpenCL")) GTEST_SKIP() << "the emulation is in OpenCL C";
  }
};

TEST_F(EmulatedUnits, EveryWayToFetch) {
  Random random(2);
  // A size's divisors decide how wide its vectors are.
  for (const Shape& sizes : {Shape{36, 40, 104}, Shape{34, 22, 36}, Shape{21, 33, 35}}) {
    for (const bool along_k : {true, false}) {
      for (const DType dtype : {random.one_in(2) ? DType::F16 : DType::BF16, DType::F32})
        expect_exact(product_of(dtype, sizes, along_k, !along_k), random, Specialization::Always);
    }
  }
}

TEST_F(EmulatedUnits, APaddedConvolution) {
  Random random(1);
  const Window window{3, 2, 1, 1};
  Graph g;
  const Value x = g.add_parameter({DType::F16, {2, 9, 9, 8}});
  g.results = {convolve(g, x, g.add_parameter({DType::F16, {3, 3, 8, 24}}),
                        {{0, 3, 1, 2}, {3, 2, 0, 1}, {0, 3, 1, 2}, {window, window}}, DType::F32)};
  expect_exact(g, random, Specialization::Always, 64);
}

TEST_F(EmulatedUnits, FusedAttention) {
  Graph g = AttentionStep{70, 100, 24, causal, DType::F16}.graph();
  g.results.resize(1);
  ASSERT_EQ(count_flash_attention(fuse_attention(g, with_units(), Fusing::Always)), 1);
  const std::vector<Tensor> arguments = Random(0).arguments(g);
  // The weights are rounded to float16 before their division, not after.
  EXPECT_TRUE(are_close(run_emulated(g, {.attention = Fusing::Always}, arguments)[0],
                        interpret(g, arguments)[0], 1e-3));
}

/// Stands in for the vendors' functions, with the layouts that their manuals give.
class WithEmulatedBlocks : public opencl::OpenCL {
 public:
  backend::Source print(const NamedKernel& kernel) const override {
    const std::string emulation = R"(#ifndef has_wmma32_f16
#define has_wmma32_f16
#define has_xmx16_f16
#define has_xmx8_f16
#define wmma32_f16(a, b, c) emulate(32, a, b, c, meeting)
#define xmx16_f16(a, b, c) emulate(16, a, b, c, meeting)
#define xmx8_f16(a, b, c) emulate(8, a, b, c, meeting)
float8 emulate(int items, uint8 a, uint8 b, float8 c, local uint* meeting) {
  const int item = get_local_id(0) % items;
  local uint* rows = meeting + get_local_id(0) / items * items * 8;
  vstore8(a, item, rows);
  barrier(CLK_LOCAL_MEM_FENCE);
  float sums[8];
  vstore8(c, 0, sums);
  #pragma unroll 1
  for (int n = 0; n < 8 * 16; ++n) {
    const int i = n / 16, k = n % 16;
    int at = (2 * i + item / 16) * 16 + k;
    if (items == 16) at = (k * 8 + i) * 2;
    if (items == 8) at = (k / 2 * 8 + i) * 2 + k % 2;
    sums[i] += vload_half(at, (local half*)rows) * vload_half(k, (half*)&b);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  return vload8(0, sums);
}
#endif
)";
    backend::Source source =
        OpenCL::print({kernel.name + "_" + digest(emulation).substr(0, 8), kernel.code});
    source.text.insert(source.text.find('{', source.text.find(source.name + "(")) + 1,
                       text("local uint meeting[{}];", 8 * kernel.code->items));
    source.text.insert(0, emulation);
    if (const size_t at = source.text.find("__attribute__((intel"); at != std::string::npos)
      source.text.insert(at, "//");
    return source;
  }
};

TEST_F(EmulatedUnits, AmdsAndIntelsBlocks) {
  const WithEmulatedBlocks emulating;
  for (const int unit : {kAmdWmma, kIntelXmx16, kIntelXmx8}) {
    DeviceProfile profile = known_profile("rx580");
    profile.matrix_unit = unit;
    backend::DeviceInfo info = test_device_as(profile);
    info.backend = &emulating;
    Device device(info);
    const Tile tile =
        std::ranges::min(candidate_tiles(profile, Operands::Float16), {}, &Tile::registers);
    ASSERT_TRUE(tile.on_units());
    const TileChooser choose = [&](const ProductSize& size, Splitting /*how*/) {
      return TileChoice{tile, size.k};
    };
    expect_as_interpreted(device, product_of(DType::F16, {36, 40, 40}, true, false),
                          {{.specialization = Specialization::Always, .choose_tile = choose}});
  }
}

TEST_F(EmulatedUnits, SizesAtRunTime) {
  Random random(1);
  expect_exact(product_of(DType::F16, {136, 120, 72}, true, false), random, Specialization::Never);
}

}  // namespace
}  // namespace anygpu
