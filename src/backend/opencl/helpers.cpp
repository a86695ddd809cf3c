#include "backend/opencl/helpers.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "target/matrix_units.hpp"

namespace anygpu::opencl {
namespace {

/// Without the extension, a store and a load are the only way to the device's own conversions.
Helper rounding_by_store(const std::string& width) {
  return once("round_half" + width, text(R"(float{0} round_half{0}(float{0} x) {{
  ushort{0} bits;
  vstore_half{0}(x, 0, (half*)&bits);
  return vload_half{0}(0, (half*)&bits);
}}
)",
                                         width));
}

Helper widening(const std::string& width) {
  return once(
      "from_half" + width,
      text("float{0} from_half{0}(ushort{0} bits) {{ return vload_half{0}(0, (half*)&bits); }}\n",
           width));
}

Helper narrowing(const std::string& width) {
  return once("to_half" + width, text(R"(ushort{0} to_half{0}(float{0} x) {{
  ushort{0} bits;
  vstore_half{0}(x, 0, (half*)&bits);
  return bits;
}}
)",
                                      width));
}

Helper rounding_in_registers(const std::string& width) {
  return once("round_bits" + width, text(R"(float{0} round_bits{0}(float{0} x) {{
  const uint{0} bits = as_uint{0}(x);
  const float{0} normal = as_float{0}((bits + 0xFFFu + (bits >> 13 & 1u)) & 0xFFFFE000u);
  const float{0} large = fabs(x) < 65520.0f ? normal : x * INFINITY;
  return fabs(x) < 0x1p-14f ? rint(x * 0x1p24f) * 0x1p-24f : large;
}}
)",
                                         width));
}

/// In NVIDIA's PTX.
Helper on_matrix_unit(const Instruction& instruction) {
  ensure(instruction.literal.integer() == kNvidiaMma, "OpenCL can spell the matrix unit");
  const auto operands = static_cast<Operands>(instruction.number);
  const bool is_wide = operands == Operands::TensorFloat32;
  const std::string_view half = operands == Operands::BFloat16 ? "bf16" : "f16";
  const std::string_view type = is_wide ? "tf32" : half;
  return once(text("mma_{}", type), text(R"(float4 mma_{0}(uint4 a, uint2 b, float4 c) {{
  float x = c.x, y = c.y, z = c.z, w = c.w;
  asm volatile("mma.sync.aligned.m16n8k{1}.row.col.f32.{0}.{0}.f32 "
               "{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
               : "+f"(x), "+f"(y), "+f"(z), "+f"(w)
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  return (float4)(x, y, z, w);
}}
)",
                                         type, is_wide ? 8 : 16));
}

/// The assembly here and below is NVIDIA's.
constexpr const char* kShuffle = R"(uint shuffle_xor(uint x, uint distance) {
#ifdef cl_khr_subgroup_shuffle
  return sub_group_shuffle_xor(x, distance);
#else
  asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(x) : "r"(distance));
  return x;
#endif
}
)";

constexpr const char* kAddAtomically = R"(float add_atomically(global float* at, float x) {
  asm volatile("atom.global.add.f32 %0, [%1], %0;" : "+f"(x) : "l"(at) : "memory");
  return x;
}
)";

/// The second form lets another device run these kernels in tests.
constexpr const char* kMultiplyPairs = R"(#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
uint4 madd_pairs(uint4 a, uint4 b, uint4 c) {
#pragma OPENCL FP_CONTRACT ON
  return as_uint4(as_half8(a) * as_half8(b) + as_half8(c));
}
#else
uint4 madd_pairs(uint4 a, uint4 b, uint4 c) {
  const float8 products = vload_half8(0, (half*)&a) * vload_half8(0, (half*)&b);
  vstore_half8(products + vload_half8(0, (half*)&c), 0, (half*)&c);
  return c;
}
#endif
)";

constexpr const char* kSumPairs = R"(float4 sum_pairs(uint4 a, float4 sums) {
#ifdef cl_khr_fp16
  const float8 halves = convert_float8(as_half8(a));
#else
  const float8 halves = vload_half8(0, (half*)&a);
#endif
  return sums + halves.even + halves.odd;
}
)";

/// RDNA3 replaced the instruction. The last form lets another device run these kernels in tests.
constexpr const char* kAddDots = R"(uint add_dot(uint a, uint b, uint sum) {
#if defined(__GFX11__) || defined(__GFX12__)
  return __builtin_amdgcn_sudot4(true, a, true, b, sum, false);
#elif defined(__AMDGCN__)
  return __builtin_amdgcn_sdot4(a, b, sum, false);
#else
  const int4 products = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
  return sum + products.x + products.y + products.z + products.w;
#endif
}
int4 add_dots(uint4 a, uint4 b, int4 sums) {
  return as_int4((uint4)(add_dot(a.x, b.x, sums.x), add_dot(a.y, b.y, sums.y),
                         add_dot(a.z, b.z, sums.z), add_dot(a.w, b.w, sums.w)));
}
)";

}  // namespace

Helper once(const std::string& name, const std::string& source) {
  return {name, text("#ifndef has_{0}\n#define has_{0}\n{1}#endif\n", name, source)};
}

std::optional<Helper> helper_for(const Instruction& instruction, const KernelCode& code) {
  if (instruction.type.block != UnitBlock::None)
    return block_helper_for(instruction, *code.cooperative_unit);
  switch (instruction.code) {
    case Code::RoundToFloat16: {
      const int64_t lanes = instruction.type.lanes;
      const std::string width = lanes > 1 ? std::to_string(lanes) : "";
      return code.rounds_halves_itself ? rounding_in_registers(width) : rounding_by_store(width);
    }
    case Code::FromFloat16: return widening(std::to_string(instruction.type.lanes));
    case Code::ToFloat16: return narrowing(std::to_string(instruction.type.lanes));
    case Code::OnMatrixUnit: return on_matrix_unit(instruction);
    case Code::Shuffle: return once("shuffle_xor", kShuffle);
    case Code::Atomic:
      if (is_integer(instruction.type.dtype)) return std::nullopt;
      return once("add_atomically", kAddAtomically);
    case Code::MultiplyPairs: return once("madd_pairs", kMultiplyPairs);
    case Code::SumPairs: return once("sum_pairs", kSumPairs);
    case Code::AddDots: return once("add_dots", kAddDots);
    default: return std::nullopt;
  }
}

}  // namespace anygpu::opencl
