#include "runtime/chunked_memory.hpp"

#include <typeinfo>

#include "compiler/chunks.hpp"

namespace anygpu {
namespace {

Buffer joined(const Type& type, std::vector<Buffer> chunks) {
  const auto memory = std::make_shared<ChunkedMemory>();
  for (Buffer& chunk : chunks) chunk.type = {DType::U8, {chunk.type.bytes()}};
  Buffer whole{type, memory, chunks.back().ready, chunks.back().device};
  memory->chunks = std::move(chunks);
  return whole;
}

}  // namespace

const ChunkedMemory* ChunkedMemory::of(const Buffer& buffer) {
  const backend::Memory* memory = buffer.memory.get();
  return memory != nullptr && typeid(*memory) == typeid(ChunkedMemory)
             ? dynamic_cast<const ChunkedMemory*>(memory)
             : nullptr;
}

Buffer upload_in_chunks(Device& device, const Type& type, std::span<const char> bytes) {
  const int64_t total = device.profile().memory_bytes;
  if (const int64_t free = total - device.allocator().bytes_in_use(); std::ssize(bytes) > free) {
    fail(Fault::OutOfMemory, "{} more are needed and {} of {} are free",
         show_bytes(std::ssize(bytes)), show_bytes(free), show_bytes(total));
  }
  std::vector<Buffer> chunks;
  for (const int64_t size : chunks_of(std::ssize(bytes), device.profile())) {
    chunks.push_back(device.upload({DType::U8, {size}}, bytes.first(size)));
    bytes = bytes.subspan(size);
  }
  return joined(type, std::move(chunks));
}

EventPtr download_chunks(Device& device, const ChunkedMemory& memory, std::span<char> bytes) {
  EventPtr last;  // The queue is in order.
  for (Buffer chunk : memory.chunks) {
    if (bytes.empty()) break;
    const int64_t size = chunk.type.shape[0] =
        std::min<int64_t>(chunk.type.bytes(), std::ssize(bytes));
    last = device.download(chunk, bytes.first(size));
    bytes = bytes.subspan(size);
  }
  return last;
}

std::vector<Argument> in_chunks(std::vector<Argument> arguments, const Plan& plan) {
  const size_t given = std::min(arguments.size(), plan.is_donated.size());
  for (size_t i = 0; i < given; ++i) {
    const Buffer* whole = arguments[i].buffer;
    const ChunkedMemory* memory = whole != nullptr ? ChunkedMemory::of(*whole) : nullptr;
    // A symbolic plan may take it whole, and the run then fails.
    if (memory == nullptr || plan.slots[i].type.bytes() >= whole->type.bytes()) continue;
    const bool may_donate = arguments[i].may_donate && whole->memory.use_count() == 1;
    arguments[i] = {memory->chunks.data(), may_donate};
    for (const Buffer& chunk : std::span(memory->chunks).subspan(1))
      arguments.push_back({&chunk, may_donate});
  }
  return arguments;
}

std::vector<Buffer> from_chunks(std::vector<Buffer> results, const std::vector<Type>& types) {
  size_t next = types.size();
  for (size_t i = 0; i < types.size(); ++i) {
    int64_t missing = types[i].bytes() - results[i].type.bytes();
    if (missing == 0) {
      results[i].type = types[i];
      continue;
    }
    std::vector<Buffer> chunks{results[i]};
    for (; missing > 0; missing -= chunks.back().type.bytes()) chunks.push_back(results.at(next++));
    results[i] = joined(types[i], std::move(chunks));
  }
  results.resize(types.size());
  return results;
}

}  // namespace anygpu
