// Bad input is reported by throwing; kernels turn the exception into a status.
#pragma once

#include <sstream>
#include <stdexcept>

namespace tfbt {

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
