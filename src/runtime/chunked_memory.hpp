#pragma once

#include "runtime/run.hpp"

namespace anygpu {

/// The memory of a tensor that no allocation holds; see chunks_of(). No driver ever sees it.
struct ChunkedMemory final : backend::Memory {
  std::vector<Buffer> chunks;  ///< Of bytes.

  /// Null if the buffer's memory is a plain one.
  static const ChunkedMemory* of(const Buffer& buffer);
};

Buffer upload_in_chunks(Device& device, const Type& type, std::span<const char> bytes);
EventPtr download_chunks(Device& device, const ChunkedMemory& memory, std::span<char> bytes);

/// The arguments as the plan takes them; see split_into_chunks().
std::vector<Argument> in_chunks(std::vector<Argument> arguments, const Plan& plan);
/// A plan's results, as the tensors of these types that its program gives.
std::vector<Buffer> from_chunks(std::vector<Buffer> results, const std::vector<Type>& types);

}  // namespace anygpu
