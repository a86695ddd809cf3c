// Cooperative matrix units in OpenCL C: AMD's WMMA, whose blocks have 16 rows, and Intel's XMX,
// whose blocks have 8. An item holds eight words of each block.

#include "backend/opencl/helpers.hpp"
#include "base/text.hpp"
#include "target/cooperative_units.hpp"
#include "target/matrix_units.hpp"

namespace anygpu::opencl {
namespace {

bool is_amds(const CooperativeUnit& unit) { return unit.rows == 16; }

/// Which word of local memory an item holds in its register `i`.
std::string word_of(const CooperativeUnit& unit, const Instruction& access, int64_t i) {
  const UnitBlock block = access.type.block;
  const int64_t stride = access.literal.integer();
  if (block == UnitBlock::Sums) return text("at[{} + item]", i * unit.items());
  if (block == UnitBlock::Columns || is_amds(unit))
    return text("at[item % 16 * {} + {}]", stride, i);
  // Each row is spread over the items.
  return unit.items() == 8 ? text("at[{} + item]", stride * i)
                           : text("at[{} + item / 2] >> item % 2 * 16", stride * i);
}

Helper access(const CooperativeUnit& unit, const Instruction& instruction) {
  const UnitBlock block = instruction.type.block;
  const std::string name =
      text("{}_block{}_of_{}_by_{}", instruction.code == Code::Load ? "load" : "store",
           static_cast<int>(block), unit.items(), instruction.literal.integer());
  const std::string item = text("  const int item = get_local_id(0) % {};\n", unit.items());
  if (instruction.code == Code::Store) {
    const auto store = [&](int64_t i) {
      return text("  {} = x.s{};\n", word_of(unit, instruction, i), i);
    };
    return once(name, text("void {}(local float* at, float8 x) {{\n{}{}}}\n", name, item,
                           join(sequence(8), "", store)));
  }
  return once(name, text("{0}8 {1}(local {0}* at) {{\n{2}  return ({0}8)({3});\n}}\n",
                         block == UnitBlock::Sums ? "float" : "uint", name, item,
                         join(sequence(8), ", ",
                              [&](int64_t i) { return word_of(unit, instruction, i); })));
}

Helper multiply(const CooperativeUnit& unit, Operands operands) {
  const std::string_view type = operands == Operands::BFloat16 ? "bf16" : "f16";
  const std::string name = text("{}{}_{}", is_amds(unit) ? "wmma" : "xmx", unit.items(), type);
  const std::string start = text("float8 {}(uint8 a, uint8 b, float8 c) {{\n  return ", name);
  if (!is_amds(unit)) {
    return once(name,
                text("{0}intel_sub_group_{1}_{1}_matrix_mad_k16({2}, as_int8(b), c);\n}}\n", start,
                     type, unit.items() == 8 ? "as_int8(a)" : "as_short8(convert_ushort8(a))"));
  }
  return once(
      name,
      text("#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n"
           "{0}__builtin_amdgcn_wmma_f32_16x16x16_{1}_w32(as_{2}16(a), as_{2}16(b), c);\n}}\n",
           start, type, operands == Operands::BFloat16 ? "short" : "half"));
}

}  // namespace

std::optional<Helper> block_helper_for(const Instruction& instruction, int unit) {
  const CooperativeUnit shape = *cooperative_unit(unit);
  if (instruction.code == Code::OnMatrixUnit)
    return multiply(shape, static_cast<Operands>(instruction.number));
  if (instruction.code == Code::Load || instruction.code == Code::Store)
    return access(shape, instruction);
  return std::nullopt;
}

std::string attributes_for(int unit) {
  const CooperativeUnit shape = *cooperative_unit(unit);
  return is_amds(shape) ? ""
                        : text("__attribute__((intel_reqd_sub_group_size({})))\n", shape.items());
}

}  // namespace anygpu::opencl
