// Randomness as a pure function of keys, so that it needs no state and no order.
#pragma once

#include <cstdint>

namespace tfbt {

inline uint64_t Hash(uint64_t key, uint64_t value) {
  uint64_t x = key + (value + 1) * 0x9E3779B97F4A7C15u;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9u;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBu;
  return x ^ (x >> 31);
}

// A cheaper hash, which vectorises.
inline uint32_t Hash32(uint32_t x) {
  x = (x ^ (x >> 16)) * 0x85EBCA6Bu;
  x = (x ^ (x >> 13)) * 0xC2B2AE35u;
  return x ^ (x >> 16);
}

// True with the given probability.
inline bool Chance(uint64_t hash, double probability) {
  return static_cast<double>(static_cast<int64_t>(hash >> 11)) < probability * 0x1p53;
}

}  // namespace tfbt
