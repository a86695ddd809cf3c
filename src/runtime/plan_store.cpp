#include "runtime/plan_store.hpp"

#include "base/archive.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "ir/symbols.hpp"
#include "runtime/stats.hpp"

namespace anygpu {
namespace {

using TensorPtr = std::shared_ptr<const Tensor>;
using Tensors = std::vector<TensorPtr>;

/// Folding makes no larger constant. Any other that is not the program's own is a copy of one.
constexpr int64_t kMostStoredElements = 64;

constexpr auto kWriteSize = [](auto& writer, const std::same_as<Size> auto& size) -> void {
  writer(size.is_plain());
  if (size.is_plain()) return writer(size.hint());
  writer(polynomial_of(size));
};

struct Identity {
  std::string digest;
  Tensors constants;
};

Identity identify(const Program& program) {
  Tensors constants;
  const auto by_digest = [&](auto& writer, const TensorPtr& tensor) -> void {
    constants.push_back(tensor);
    writer(tensor->type);
    writer(digest(tensor->bytes));
  };
  const Overloaded special{by_digest, kWriteSize};
  archive::Writer<decltype(special)> writer{special};
  writer(program);
  if (program.symbols != nullptr) writer(program.symbols->save(0));
  return {digest(writer.bytes), constants};
}

std::string key_of(const Identity& program, const DeviceProfile& device, Strategy strategy) {
  strategy.tuned = nullptr;
  return digest(source_digest() + archived(program.digest, device, strategy));
}

/// Of the tuned tiles that the plan may have used, so that tuning one program leaves others' plans.
std::string tuning_digest(const Plan& plan, const Strategy& strategy) {
  TunedTiles tiles = strategy.tuned ? *strategy.tuned : TunedTiles();
  const auto is_unrelated = [&](const auto& tuned) {
    return std::ranges::none_of(plan.products, [&](const auto& own) {
      return own.first.m == tuned.first.m && own.first.n == tuned.first.n;
    });
  };
  std::erase_if(tiles.whole, is_unrelated);
  std::erase_if(tiles.parts, is_unrelated);
  return digest(archived(tiles));
}

/// Nothing if it would hold a large constant.
std::optional<std::string> to_bytes(const Plan& plan, const std::string& new_symbols,
                                    const Tensors& constants) {
  bool holds_data = false;
  const auto by_position = [&](auto& writer, const TensorPtr& tensor) -> void {
    const auto own = std::ranges::find_if(constants, [&](const TensorPtr& one) {
      return one == tensor || one->bytes == tensor->bytes;
    });
    writer(tensor->type);
    writer(own - constants.begin());
    if (own != constants.end()) return;
    holds_data |= tensor->type.elements() > kMostStoredElements;
    if (!holds_data) writer(tensor->bytes);
  };
  const Overloaded special{by_position, kWriteSize};
  archive::Writer<decltype(special)> writer{special};
  writer(new_symbols);
  writer(plan);
  return holds_data ? std::nullopt : std::optional(std::move(writer.bytes));
}

std::optional<Plan> from_bytes(std::string_view bytes, Symbols* symbols,
                               const Tensors& constants) try {
  const auto by_position = [&](auto& reader, TensorPtr& tensor) -> void {
    const auto type = reader.template read<Type>();
    const auto position = reader.template read<size_t>();
    const bool is_own = position < constants.size();
    if (is_own && constants[position]->type == type) {
      tensor = constants[position];
    } else {
      tensor = std::make_shared<Tensor>(
          Tensor{type, is_own ? constants[position]->bytes : reader.template read<std::string>()});
    }
  };
  const auto read_size = [&](auto& reader, std::same_as<Size> auto& size) -> void {
    size = reader.template read<bool>() ? Size(reader.template read<int64_t>())
                                        : symbols->size_of(reader.template read<Polynomial>());
  };
  const Overloaded special{by_position, read_size};
  archive::Reader<decltype(special)> reader{special, bytes};
  const auto new_symbols = reader.template read<std::string>();
  if (symbols != nullptr) symbols->restore(new_symbols);
  return reader.template read<Plan>();
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace

std::string digest(const Program& program) { return identify(program).digest; }

std::string plan_key(const Program& program, const DeviceProfile& device,
                     const Strategy& strategy) {
  return key_of(identify(program), device, strategy);
}

Plan PlanStore::plan_for(const Program& program, const DeviceProfile& device,
                         const Strategy& strategy) {
  const Identity identity = identify(program);
  const std::string key = key_of(identity, device, strategy);
  // An entry starts with its key, so one that was made for something else is a miss.
  const auto entry = strategy.choose_tile || debugging("graph") ? std::nullopt : files_.get(key);
  if (entry && entry->starts_with(key)) {
    auto plan = from_bytes(std::string_view(*entry).substr(key.size()), program.symbols,
                           identity.constants);
    if (plan && entry->ends_with(tuning_digest(*plan, strategy))) {
      ++stats().programs_loaded;
      return std::move(*plan);
    }
  }
  ++stats().programs_compiled;
  const size_t given = program.symbols != nullptr ? program.symbols->count() : 0;
  Plan plan = compile(program, device, strategy);
  const std::string new_symbols = program.symbols != nullptr ? program.symbols->save(given) : "";
  if (const auto bytes =
          strategy.choose_tile ? std::nullopt : to_bytes(plan, new_symbols, identity.constants))
    files_.put(key, key + *bytes + tuning_digest(plan, strategy));
  return plan;
}

}  // namespace anygpu
