// Compiled without coverage, which would count the fuzzer's own branches.
#include "fuzzer.h"

#include <sanitizer/common_interface_defs.h>

#include <algorithm>
#include <cfloat>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <random>

namespace tfbt {
namespace {

constexpr size_t kEdges = 1 << 16;
constexpr int64_t kMaxRows = 600;
const double kExtremes[] = {0,       -0.0,     1,       -1,       2,         3,          31,
                            32,      254,      255,     256,      16384,     65533,      65534,
                            65535,   65536,    0.5,     1e-9,     INT32_MAX, INT32_MIN,  0x1p32,
                            0x1p53,  0x1p63,   -0x1p63, FLT_MAX,  -FLT_MAX,  FLT_MIN,    1e-42,
                            DBL_MAX, -DBL_MAX, DBL_MIN, 4.9e-324, kInfinity, -kInfinity, NAN};

thread_local uint8_t hits[kEdges];
thread_local uintptr_t previous;
thread_local uint16_t touched[kEdges];
thread_local size_t num_touched;
const Input* current;

void PrintCurrent() {
  if (current == nullptr) return;
  for (const Records& records : *current) {
    std::fprintf(stderr, "{%d, {", static_cast<int>(records.width));
    for (double number : records.numbers) std::fprintf(stderr, "%.17g, ", number);
    std::fputs("}},\n", stderr);
  }
}

// Whether the last run took an edge for a number of times, to a power of two, that none had.
bool ReachedNewCode(std::vector<uint8_t>& seen) {
  bool found = false;
  for (; num_touched > 0; --num_touched) {
    const uint16_t edge = touched[num_touched - 1];
    const uint8_t bucket = 1 << std::ilogb(hits[edge]);
    found |= !(seen[edge] & bucket);
    seen[edge] |= bucket;
    hits[edge] = 0;
  }
  return found;
}

void Mutate(Input& input, const Input& donor, std::mt19937_64& random) {
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  const int64_t field = below(Size(input));
  Records& records = input[field];
  const Records& other = donor[field];
  std::vector<double>& numbers = records.numbers;
  const auto row = [&](int64_t index) { return numbers.begin() + index * records.width; };
  const int64_t choice = numbers.empty() ? 0 : below(12);
  if (choice == 0) {
    if (other.size() == 0 || records.size() >= kMaxRows) return;
    const int64_t first = below(other.size()), count = 1 + below(other.size() - first);
    numbers.insert(row(below(records.size() + 1)), other[first],
                   other[first] + count * other.width);
    return;
  }
  const int64_t at = below(records.size());
  double& number = row(at)[below(records.width)];
  if (choice == 1) numbers.erase(row(at), row(at + 1 + below(records.size() - at)));
  if (choice == 2) numbers.erase(row(at), row(at + 1));
  if (choice == 3) std::swap(number, numbers[below(Size(numbers))]);
  if (choice == 4) number = numbers[below(Size(numbers))];
  if (choice == 5) number = std::nextafter(number, below(2) ? kInfinity : -kInfinity);
  if (choice == 6) number = std::ldexp(number, below(2) ? below(9) - 4 : below(2048) - 1024);
  if (choice == 7) number = below(40);
  if (choice == 8 || choice == 9) number += below(5) - 2;
  if (choice >= 10) number = kExtremes[below(std::size(kExtremes))];
}

}  // namespace

void Expect(bool condition, const char* claim) {
  if (condition) return;
  std::fprintf(stderr, "It is not true that %s, for the input:\n", claim);
  PrintCurrent();
  std::_Exit(1);
}

int Fuzz(int argc, char** argv, std::vector<Input> corpus,
         const std::function<bool(const Input&)>& target) {
  const double seconds = argc > 1 ? std::atof(argv[1]) : 1;
  std::mt19937_64 random(argc > 2 ? std::atoi(argv[2]) : 0);
  __sanitizer_set_death_callback(PrintCurrent);
  std::vector<uint8_t> seen(kEdges);
  for (const Input& seed : corpus) {
    current = &seed;
    Expect(target(seed), "a seed is accepted");
    ReachedNewCode(seen);
  }
  // Refused inputs soon outnumber the others, and lead nowhere, so they get a share of their own.
  std::vector<Input> refused;
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  long tried = 0, accepted = 0;
  for (; elapsed() < seconds; ++tried) {
    const auto& parents = refused.empty() || random() % 8 ? corpus : refused;
    Input input = parents[random() % parents.size()];
    for (int left = 1 << random() % 3; left > 0; --left) {
      Mutate(input, corpus[random() % corpus.size()], random);
    }
    current = &input;
    const bool sound = target(input);
    current = nullptr;
    accepted += sound;
    if (ReachedNewCode(seen)) (sound ? corpus : refused).push_back(std::move(input));
  }
  const long edges = kEdges - std::count(seen.begin(), seen.end(), 0);
  std::printf("%ld inputs, %ld accepted, %ld edges, %.0f s of CPU in %.0f s, no fault\n", tried,
              accepted, edges, static_cast<double>(std::clock()) / CLOCKS_PER_SEC, elapsed());
  return 0;
}

}  // namespace tfbt

// The compiler calls this at the start of every block of instrumented code.
extern "C" __attribute__((no_sanitize("address", "undefined"))) void __sanitizer_cov_trace_pc() {
  using namespace tfbt;
  // Relative to this function, so that a run does not depend on where the program was loaded.
  const uintptr_t place = reinterpret_cast<uintptr_t>(__builtin_return_address(0)) -
                          reinterpret_cast<uintptr_t>(&__sanitizer_cov_trace_pc);
  const uintptr_t here = place * 0x9E3779B97F4A7C15 >> 48;
  const uint16_t edge = (here ^ previous) % kEdges;
  previous = here >> 1;
  if (hits[edge] == 0) touched[num_touched++] = edge;
  hits[edge] += hits[edge] < 255;
}
