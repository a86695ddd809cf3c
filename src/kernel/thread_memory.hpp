#pragma once

#include "kernel/builder.hpp"
#include "kernel/thread_code.hpp"

namespace anygpu {

/// The memories of a user's kernel. An address has a memory's number in its upper half, and an
/// offset in bytes in its lower. Each memory has the narrowest type that it is accessed as, and
/// wider values are put together. An item that runs several threads has `copies` of private ones.
class ThreadMemory {
 public:
  ThreadMemory(Builder& builder, const ThreadCode& code, const UserKernel& kernel,
               const std::vector<Type>& operands, int64_t written, int64_t copies,
               const DeviceProfile& device);

  /// Of the memory that the step names, or for a parameter of where it points.
  Reg address(int64_t step);
  /// Carries out a Load, a Store or an Atomic on these operands, if the condition holds.
  Reg access(const ThreadStep& step, const Regs& in, int64_t copy, std::optional<Reg> condition);

  std::vector<int> tensors;  ///< The operand of each global memory.
  int64_t shared_bytes = 0;
  bool loads_written_tensor = false;

 private:
  struct Space {
    ThreadStep::Kind kind = ThreadStep::Kind::Tensor;
    int64_t bytes = 0;
    std::optional<DType> element;  ///< Nothing if it is never accessed.
    bool is_indexed = false;       ///< Else a private one is held in variables.
    bool is_loaded = false;
    std::vector<Regs> copies;  ///< Each is one memory of the kernel, or those variables.
  };

  std::vector<int> spaces_of(const ThreadStep& access) const;
  void declare(int number, bool is_written, bool waits, int64_t copies);
  Reg access(const Space& space, const ThreadStep& step, Regs in, int64_t copy,
             std::optional<Reg> condition);
  Reg index_of(Reg address, int64_t more, int64_t bytes);
  Reg atomic(const Space& space, const ThreadStep& step, const Regs& in);
  Regs regroup(const Regs& scalars, DType dtype);
  Reg with(Fn fn, Reg value, int64_t number);

  Builder& b_;
  const ThreadCode& code_;
  const UserKernel& kernel_;
  int64_t written_;
  bool adds_floats_;
  std::vector<Space> spaces_;
  std::map<int64_t, int> space_of_;  ///< By step. A null pointer has none.
};

/// On integers with a sign, which the user's kernel promises not to overflow.
Reg without_overflow(Builder& builder, Fn fn, const Regs& operands);

/// Both, or the one that is there.
Reg both(Builder& builder, std::optional<Reg> first, Reg second);

}  // namespace anygpu
