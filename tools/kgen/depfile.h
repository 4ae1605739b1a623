// The list of a compilation's inputs, for Make and Ninja.
#pragma once

#include <string>
#include <vector>

namespace kgen {

/// Refuses a path that has no spelling which both Make and Ninja read back.
std::string depfile_text(const std::string& output, const std::vector<std::string>& inputs);

}  // namespace kgen
