// Finding CUDA toolkits at run time.
#pragma once

#include <filesystem>
#include <vector>

#include "targets/pairing.h"

namespace kgen {

/// The folders of the toolkits on this machine, the user's own choices first: CUDA_HOME, CUDA_PATH, CONDA_PREFIX, the
/// parents of PATH's folders, then the usual places.
std::vector<std::filesystem::path> toolkit_roots();

/// Empty if a toolkit of this release compiles the pair; else why it cannot, and what to get. `tool` names it.
std::string why_toolkit_cannot(std::string_view tool, Version release, const Pair& pair);

}  // namespace kgen
