#pragma once

#include <type_traits>
#include <utility>

#include "base/numbers.hpp"

namespace anygpu {

template <class List, class Item>
bool contains(const List& list, const Item& item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

/// The list's size if the item is absent.
template <class List, class Item>
int position_of(const List& list, const Item& item) {
  return static_cast<int>(std::find(list.begin(), list.end(), item) - list.begin());
}

/// The position in the list of each of the items.
inline Ints positions_in(const Ints& list, Ints items) {
  for (int64_t& item : items) item = position_of(list, item);
  return items;
}

/// Appends the item unless it is there, and returns its position.
template <class Item>
int add_once(std::vector<Item>& list, const Item& item) {
  const int position = position_of(list, item);
  if (position == std::ssize(list)) list.push_back(item);
  return position;
}

template <class Item>
std::vector<Item> concat(std::vector<Item> first, const std::vector<Item>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The items at `positions`, in that order.
template <class Item, class Position>
std::vector<Item> pick(const std::vector<Item>& items, const std::vector<Position>& positions) {
  std::vector<Item> picked;
  picked.reserve(positions.size());
  for (const Position position : positions) picked.push_back(items.at(position));
  return picked;
}

/// The items from `first` up to, and without, `last`.
template <class Item>
std::vector<Item> sublist(const std::vector<Item>& items, size_t first, size_t last = SIZE_MAX) {
  last = std::min(last, items.size());
  return {items.begin() + std::min(first, last), items.begin() + last};
}

template <class List, class Function>
auto mapped(const List& list, const Function& function) {
  std::vector<std::decay_t<decltype(function(*list.begin()))>> results;
  results.reserve(list.size());
  for (const auto& item : list) results.push_back(function(item));
  return results;
}

template <class Item, class Test>
std::vector<Item> filtered(std::vector<Item> items, Test test) {
  std::erase_if(items, [&](const Item& item) { return !test(item); });
  return items;
}

/// The dimensions below `rank` that are not in `dims`.
inline Ints other_dims(int64_t rank, const Ints& dims) {
  return filtered(sequence(rank), [&](int64_t dim) { return !contains(dims, dim); });
}

/// One visitor for std::visit from several lambdas.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace anygpu
