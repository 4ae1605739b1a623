// Running another program, with no shell in between.
#pragma once

#include <string>
#include <vector>

namespace kgen {

struct ProcessResult {
  int status;          ///< The exit code, or 128 plus the signal that ended it.
  std::string output;  ///< Standard output and standard error together.
};

/// The child has the `inherited` descriptors open, under the same numbers.
ProcessResult run_process(const std::vector<std::string>& command, const std::vector<int>& inherited = {});

/// The command as a user would type it into a shell.
std::string shell_words(const std::vector<std::string>& command);

}  // namespace kgen
