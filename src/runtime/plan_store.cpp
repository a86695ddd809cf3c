#include "runtime/plan_store.hpp"

#include "base/archive.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "runtime/stats.hpp"

namespace anygpu {
namespace {

using TensorPtr = std::shared_ptr<const Tensor>;
using Tensors = std::vector<TensorPtr>;

/// Folding makes no larger constant. Any other that is not the program's own is a copy of one.
constexpr int64_t kMostStoredElements = 64;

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
  archive::Writer<decltype(by_digest)> writer{by_digest};
  writer(program);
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
std::optional<std::string> to_bytes(const Plan& plan, const Tensors& constants) {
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
  archive::Writer<decltype(by_position)> writer{by_position};
  writer(plan);
  return holds_data ? std::nullopt : std::optional(std::move(writer.bytes));
}

std::optional<Plan> from_bytes(std::string_view bytes, const Tensors& constants) try {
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
  return archive::Reader<decltype(by_position)>{by_position, bytes}.template read<Plan>();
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
    auto plan = from_bytes(std::string_view(*entry).substr(key.size()), identity.constants);
    if (plan && entry->ends_with(tuning_digest(*plan, strategy))) {
      ++stats().programs_loaded;
      return std::move(*plan);
    }
  }
  ++stats().programs_compiled;
  Plan plan = compile(program, device, strategy);
  if (const auto bytes = strategy.choose_tile ? std::nullopt : to_bytes(plan, identity.constants))
    files_.put(key, key + *bytes + tuning_digest(plan, strategy));
  return plan;
}

}  // namespace anygpu
