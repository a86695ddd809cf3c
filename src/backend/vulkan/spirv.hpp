#pragma once

// The binary form of SPIR-V: a module's declarations, and the blocks of its functions.

#include <spirv/unified1/GLSL.std.450.h>
#include <functional>
#include <map>
#include <set>
#include <spirv/unified1/spirv.hpp>

#include "kernel/kernel_ir.hpp"
#include "target/cooperative_units.hpp"

namespace anygpu::vulkan {

using Id = uint32_t;
/// Ids, or the numbers that stand between them.
using Words = std::vector<uint32_t>;

/// One compute shader, under Vulkan's memory model: an access says if it is shared. Types and
/// constants are declared once, when they are first asked for.
class SpirvModule {
 public:
  explicit SpirvModule(std::optional<CooperativeUnit> unit) : unit_(unit) {}
  const std::optional<CooperativeUnit>& unit() const { return unit_; }

  Id fresh() { return bound_++; }
  void need(spv::Capability capability) { capabilities_.insert(capability); }
  void decorate(Id id, const Words& decoration);

  /// `decorate` is called on a new type. Types that differ only in that need different `flavour`s.
  Id type(spv::Op op, const Words& operands, uint32_t flavour = 0,
          const std::function<void(Id)>& decorate = {});
  /// Integers have no sign here: the operations have.
  Id type(DType dtype, size_t lanes = 1);
  /// Of one lane, or of a block.
  Id type_of(RegType held);
  Id pointer(spv::StorageClass storage, Id to) { return type(spv::OpTypePointer, {storage, to}); }
  /// To a block whose one member has that type, and these decorations.
  Id block_pointer(spv::StorageClass storage, Id member, const Words& decorations = {});
  Id constant(Scalar value);
  Id word(uint32_t value) { return constant({DType::U32, value}); }
  Id variable(spv::StorageClass storage, Id pointer_type);
  /// A variable of so many words that the driver fills.
  Id built_in(spv::BuiltIn which, size_t words);

  void add_function(const Words& words);
  std::string bytes(Id entry, std::string_view name, int64_t items) const;

  static constexpr Id kGlslInstructions = 1;

 private:
  std::optional<CooperativeUnit> unit_;
  Id bound_ = 2;
  std::set<uint32_t> capabilities_{spv::CapabilityShader, spv::CapabilitySignedZeroInfNanPreserve,
                                   spv::CapabilityPhysicalStorageBufferAddresses,
                                   spv::CapabilityVulkanMemoryModel};
  std::set<uint32_t> float_widths_{32};
  std::map<Words, Id> declared_;
  Words variables_;
  Words decorations_;
  Words declarations_;
  Words functions_;
};

/// Writes one function.
class SpirvFunction {
 public:
  SpirvFunction(SpirvModule& module, Id result_type, const Words& parameter_types);
  SpirvModule& module() const { return module_; }
  Id parameter(size_t number) const { return parameters_.at(number); }

  void effect(spv::Op op, const Words& operands);
  Id result(spv::Op op, Id type, const Words& operands);
  /// A result that depends only on its operands, and so serves the later code that can see it.
  Id pure(spv::Op op, Id type, const Words& operands);
  /// The same, and the driver may not reorder it with other arithmetic or fuse it.
  Id precise(spv::Op op, Id type, const Words& operands);
  Id variable(Id type);

  void open_if(Id condition);
  /// Returns the counter, a signed integer.
  Id open_loop(Id type, Id first, Id limit, Id step, const Words& control);
  /// A loop that only leave_unless() ends, which stands in no block within it.
  void open_endless_loop(uint32_t control);
  void leave_unless(Id condition);
  /// Ends the latest block.
  void close();
  /// What `make` gives if the condition holds, and `otherwise` if not. All are of one type.
  Words only_if(Id condition, Id type, const std::function<Words()>& make, Id otherwise);

  /// Adds the function to the module. 0 is no result.
  Id finish(Id result = 0);

 private:
  void label(Id id);

  struct Scope {
    std::map<Words, Id> known;
    std::function<void()> close;
    Id after = 0;  ///< Of an endless loop.
  };

  SpirvModule& module_;
  Id id_;
  Id block_ = 0;
  Words parameters_;
  Words head_;
  Words body_;
  std::vector<Scope> scopes_{1};
};

}  // namespace anygpu::vulkan
