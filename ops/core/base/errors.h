// Bad input is reported by throwing; kernels turn the exception into a status.
#pragma once

#include <sstream>
#include <stdexcept>

namespace tfbt {

// What the operating system refused. The message is its errno, in decimal.
struct FileError : std::runtime_error {
  explicit FileError(int number) : std::runtime_error(std::to_string(number)) {}
};

struct StaleFile : std::runtime_error {
  StaleFile() : std::runtime_error("The file is damaged, or holds other rows or bins.") {}
};

template <class... Parts>
[[noreturn]] __attribute__((noinline, cold)) void Fail(Parts... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::invalid_argument(message.str());
}

template <class... Parts>
inline void Require(bool condition, Parts... parts) {
  if (!condition) Fail(parts...);
}

}  // namespace tfbt
