#include "python/torch_forms.hpp"

#include <algorithm>

#include "python/recorder_signals.hpp"

using anygpu::aten::Layout;

namespace {

/// Nothing if it is too large for any device.
std::optional<Layout> layout_of(const Form::Result& result, std::span<const int64_t> sizes) {
  Layout layout{result.dtype};
  double elements = 1;
  for (const int64_t position : result.blank.sizes) {
    layout.sizes.push_back(sizes[position]);
    elements *= static_cast<double>(std::max<int64_t>(sizes[position], 1));
  }
  if (elements > 0x1p52) return std::nullopt;
  for (const std::vector<int>& dims : result.inner) {
    int64_t& stride = layout.strides.emplace_back(1);
    for (const int dim : dims) stride *= layout.sizes[dim];
  }
  if (std::ranges::count(layout.sizes, 0) == 0)
    layout.storage_bytes = static_cast<int64_t>(elements) * result.blank.bits / 8;
  return layout;
}

}  // namespace

std::vector<Layout> layouts_of(const Signature& call, const std::vector<std::string>& dtypes) {
  std::vector<Layout> layouts;
  for (size_t number = 0; number < call.cells().size(); ++number) {
    const Signature::Tensor tensor = call.tensor(number);
    layouts.push_back({dtypes.at(number),
                       {tensor.sizes.begin(), tensor.sizes.end()},
                       {tensor.strides.begin(), tensor.strides.end()},
                       tensor.offset,
                       tensor.cell->bytes,
                       call.first_with_cell_of(number)});
  }
  for (int number = 0; number < std::ssize(call.sources()); ++number) {
    const auto [position, divisor] = call.sources()[number];
    if (divisor == 0) continue;
    layouts[position].offset = divisor;
    layouts[position].offset_number = number;
  }
  return layouts;
}

std::optional<std::pair<Entry, bool>> lower(const Form& form, const Signature& call,
                                            std::span<const int64_t> sizes) {
  anygpu::aten::Description description = form.description;
  const std::vector<Layout> layouts = layouts_of(call, form.dtypes);
  for (const auto& [name, numbers] : form.tensors) {
    for (const int number : numbers)
      description.tensors[name].push_back(number < 0 ? Layout() : layouts.at(number));
  }
  for (auto& [name, number] : description.numbers) {
    if (number.second >= 0) number.first = call.numbers().at(number.second);
  }
  Entry entry{.results = std::vector<int>()};
  for (const Form::Result& result : form.results) {
    const std::optional<Layout> layout = layout_of(result, sizes);
    if (!layout) return std::nullopt;
    description.results.push_back(*layout);
    entry.results->push_back(static_cast<int>(layouts.size() + entry.blanks.size()));
    entry.blanks.push_back(
        {result.blank.type_code, result.blank.bits, layout->sizes, layout->strides});
  }
  if (form.results.empty()) {
    description.results.push_back(layouts.at(0));
    entry.results->push_back(0);
  }
  const auto lowered = result_between_signals([&] { return anygpu::bridge::lower(description); });
  if (!lowered.recipe) return std::nullopt;
  entry.recipe = lowered.recipe;
  return std::pair(std::move(entry), lowered.depends_on_numbers);
}
