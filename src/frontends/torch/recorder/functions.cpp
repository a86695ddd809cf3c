#include "frontends/torch/recorder/functions.hpp"

#include "ir/printer.hpp"

namespace anygpu::lazy {

FunctionPtr Functions::intern(Function function) {
  const size_t hash = std::hash<std::string>()(function.name + show(function.graph));
  for (auto [entry, last] = functions_.equal_range(hash); entry != last; ++entry) {
    FunctionPtr known = entry->second.lock();
    if (known && known->numbers == function.numbers && same_structure(known->graph, function.graph))
      return known;
  }
  function.id = ++next_id_;
  if (next_id_ % 4096 == 0)
    std::erase_if(functions_, [](const auto& entry) { return entry.second.expired(); });
  auto made = std::make_shared<const Function>(std::move(function));
  functions_.emplace(hash, made);
  return made;
}

}  // namespace anygpu::lazy
