#pragma once

#include "backend/vulkan/arithmetic.hpp"
#include "kernel/kernel_ir.hpp"

namespace anygpu::vulkan {

/// An element's position in a memory. The fixed part can become part of an instruction.
struct Position {
  Id varying = 0;
  DType dtype = DType::S32;
  int64_t fixed = 0;
};

/// A kernel's way to its arguments, its tensors and its local arrays.
class KernelOperands {
 public:
  KernelOperands(SpirvFunction& function, Arithmetic& arithmetic, const KernelCode& code);

  Id scalar(int64_t number);
  Id first_group();
  /// These two move a float16 as its bits. A condition of 0 always holds.
  Words load(const Instruction& access, const Position& at, Id condition);
  void store(const Instruction& access, const Position& at, const Words& values, Id condition);
  /// See Code::Atomic. Only a Select looks at `expected`.
  Id atomic(const Instruction& access, const Position& at, Id expected, Id value);

 private:
  /// How an access is cut up: each piece has `lanes` scalars of one type.
  struct Pieces {
    DType dtype;
    size_t lanes;
    Words pointers;
    Words how;  ///< The operands that follow in a load or a store.
  };

  Pieces pieces_of(const Instruction& access, const Position& at);
  Pieces local_pieces_of(const Instruction& access, const Position& at);
  Id pushed(uint32_t number);
  Id argument(uint32_t first_word, DType dtype);
  Id global_pointer(Id address, int64_t bytes_on, Id type, const Words& promises);
  Id plus(DType dtype, Id value, int64_t more);

  SpirvFunction& f_;
  SpirvModule& module_;
  Arithmetic& arithmetic_;
  const KernelCode& code_;
  Words places_;  ///< By memory: a local array's variable, or the first word of a tensor's address.
  Ints widths_;   ///< By memory: the lanes of a local array's elements.
  Words scalar_words_;
  uint32_t words_ = 0;
  Id push_constants_ = 0;
};

}  // namespace anygpu::vulkan
