// Sorting of floating-point values, several times faster than by comparison.
#pragma once

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "core/base.h"

namespace tfbt {

// Stable sort by the member `value`, a float or double that is not NaN.
template <class Item>
void RadixSort(std::vector<Item>& items) {
  using Key = std::conditional_t<sizeof(Item::value) == 4, uint32_t, uint64_t>;
  constexpr int kDigits = sizeof(Key), kSignBit = 8 * kDigits - 1;
  if (items.size() < 128) {
    std::stable_sort(items.begin(), items.end(),
                     [](const Item& a, const Item& b) { return a.value < b.value; });
    return;
  }
  const auto digit = [](const Item& item, int place) {
    Key bits;
    std::memcpy(&bits, &item.value, sizeof bits);
    const Key ordered = bits ^ (-(bits >> kSignBit) | Key{1} << kSignBit);
    return static_cast<uint8_t>(ordered >> 8 * place);
  };
  uint32_t counts[kDigits][256] = {};
  for (const Item& item : items) {
    for (int place = 0; place < kDigits; ++place) ++counts[place][digit(item, place)];
  }
  std::vector<Item> sorted(items.size());
  for (int place = 0; place < kDigits; ++place) {
    uint32_t* next = counts[place];
    if (next[digit(items[0], place)] == items.size()) continue;
    for (uint32_t d = 0, position = 0; d < 256; ++d) {
      std::swap(next[d], position);
      position += next[d];
    }
    for (const Item& item : items) sorted[next[digit(item, place)]++] = item;
    items.swap(sorted);
  }
}

}  // namespace tfbt
