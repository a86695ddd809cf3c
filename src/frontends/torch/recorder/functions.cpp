#include "frontends/torch/recorder/functions.hpp"

#include "base/hash.hpp"
#include "base/text.hpp"

namespace anygpu::lazy {

FunctionPtr Functions::intern(Function function) {
  function.form = form_of(function.graph);
  function.form.digest = digest(text("{} {} {} {}", function.name, function.numbers,
                                     static_cast<int>(function.growth), function.form.digest));
  function.form_hash = std::hash<std::string>()(function.form.digest);
  const Ints& numbers = function.form.numbers;
  const uint64_t hash = std::accumulate(numbers.begin(), numbers.end(), function.form_hash, mix);
  for (auto [entry, last] = functions_.equal_range(hash); entry != last; ++entry) {
    FunctionPtr known = entry->second.lock();
    if (known && known->form.digest == function.form.digest && known->form.numbers == numbers)
      return known;
  }
  function.is_layer = std::ranges::any_of(function.graph.nodes(), [](const Node& node) {
    const auto* product = node.as<Contraction>();
    return node.is<Convolution>() || (product != nullptr && product->result.size() == 2);
  });
  function.id = ++next_id_;
  if (next_id_ % 4096 == 0)
    std::erase_if(functions_, [](const auto& entry) { return entry.second.expired(); });
  auto made = std::make_shared<const Function>(std::move(function));
  functions_.emplace(hash, made);
  return made;
}

}  // namespace anygpu::lazy
