// A user's `.cu` file: its text, the headers that it includes, and its kernels' signatures.
#pragma once

#include <map>

#include "formats/plan.h"

namespace kgen {

struct CudaSource {
  std::string path;
  std::string text;
  std::vector<std::string> flags;  ///< -I and -D, as NVRTC takes them.
  /// By path: what any #include could bring from beside its file or from an -I folder, whatever #if says.
  std::map<std::string, std::string> headers;
  bool cacheable = true;  ///< False if a macro names a header, which `headers` may then lack.

  static CudaSource read(const std::string& path, const std::vector<std::string>& defines,
                         const std::vector<std::string>& include_folders);
  /// All that its result depends on.
  std::string identity() const;

  /// From a demangled declaration, such as "ns::scale(float const*, int)". Its dimensions are the launch's shape.
  Signature signature_of(const std::string& declaration) const;
};

/// One launch of `entry`, with the shape and the arguments that the caller gives.
Plan cuda_plan(const Signature& signature, const std::string& entry);

}  // namespace kgen
