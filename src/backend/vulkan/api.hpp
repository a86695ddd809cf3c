#pragma once

// The loader, which is opened at run time. volk holds its functions.

#include <volk.h>

#include <string_view>
#include <vector>

namespace anygpu::vulkan {

/// Null if there is no loader, or no driver. The first call loads them.
VkInstance instance();

std::string_view result_name(VkResult result);
/// `doing` is what follows "while".
void check(VkResult result, std::string_view doing);

/// The answer to a query that is called for the count, and again for the items.
template <class Item, class Query, class... Objects>
std::vector<Item> listed(Query query, Objects... objects) {
  uint32_t count = 0;
  query(objects..., &count, nullptr);
  std::vector<Item> items(count);
  query(objects..., &count, items.data());
  items.resize(count);
  return items;
}

}  // namespace anygpu::vulkan
