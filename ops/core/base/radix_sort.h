// Sorting of floating-point values, several times faster than by comparison.
#pragma once

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "core/base/buffer.h"
#include "core/base/span.h"

namespace tfbt {

// Stable sort by the member `value`, a float or double that is not NaN.
template <class Item>
void RadixSort(Item* const items, int64_t size) {
  using Key = std::conditional_t<sizeof(Item::value) == 4, uint32_t, uint64_t>;
  constexpr int kDigits = sizeof(Key), kSignBit = 8 * kDigits - 1;
  if (size < 64) {
    for (int64_t i = 1, at; i < size; ++i) {
      const Item item = items[i];
      for (at = i; at > 0 && item.value < items[at - 1].value; --at) items[at] = items[at - 1];
      items[at] = item;
    }
    return;
  }
  const auto digit = [](const Item& item, int place) {
    Key bits;
    std::memcpy(&bits, &item.value, sizeof bits);
    const Key ordered = bits ^ (-(bits >> kSignBit) | Key{1} << kSignBit);
    return static_cast<uint8_t>(ordered >> 8 * place);
  };
  uint32_t counts[kDigits][256] = {};
  for (const Item& item : Span<Item>(items, size)) {
    for (int place = 0; place < kDigits; ++place) ++counts[place][digit(item, place)];
  }
  thread_local Buffer<Item> storage;
  Item *from = items, *to = storage.Reserve(size);
  for (int place = 0; place < kDigits; ++place) {
    uint32_t* next = counts[place];
    if (next[digit(items[0], place)] == size) continue;
    for (uint32_t d = 0, position = 0; d < 256; ++d) {
      std::swap(next[d], position);
      position += next[d];
    }
    for (const Item& item : Span<Item>(from, size)) to[next[digit(item, place)]++] = item;
    std::swap(from, to);
  }
  if (from != items) std::copy_n(from, size, items);
}

}  // namespace tfbt
