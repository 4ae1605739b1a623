// The one exception type of the project. The C API turns its kind into a status, the tools into an exit code.
#pragma once

#include <stdexcept>

#include "support/text.h"

namespace kgen {

/// The values are those of `kgen_status`.
enum class Fault : uint8_t {
  kRuntimeUnavailable = 1,
  kInvalidArtifact,
  kUnsupportedTarget,
  kInvalidArgument,
  kOutOfMemory,
  kLaunchFailed,
  kDeviceLost,
  kInternal,
};

class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& message) : std::runtime_error(message), fault_(fault) {}
  Fault fault() const { return fault_; }

 private:
  Fault fault_;
};

template <class... Args>
[[noreturn]] void fail(Fault fault, fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  throw Error(fault, strf(pattern, arguments...));
}

/// A user's mistake. The message names the cause, the place and the fix.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  fail(Fault::kInvalidArgument, pattern, arguments...);
}

/// A mistake of ours.
[[noreturn]] inline void bug(std::string_view what) {
  fail(Fault::kInternal, "internal error: {}. This is a bug in kgen: please report it with the input", what);
}

inline void ensure(bool holds, std::string_view rule) {
  if (!holds) bug(rule);
}

}  // namespace kgen
