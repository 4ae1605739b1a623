#include "emit_ptx/toolkit.h"

#include <algorithm>

#include "support/files.h"
#include "support/text.h"

namespace kgen {

std::vector<std::filesystem::path> toolkit_roots() {
  namespace fs = std::filesystem;
  std::vector<fs::path> roots;
  std::error_code ignored;
  const auto add = [&](const fs::path& path) {
    const fs::path real = fs::canonical(path, ignored);
    if (!real.empty() && std::ranges::count(roots, real) == 0) roots.push_back(real);
  };
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) add(environment(variable));
  for (const std::string& folder : split(environment("PATH"), ":")) add(fs::path(folder) / "..");
  add("/usr/local/cuda");
  add("/opt/cuda");
  std::vector<fs::path> versioned;
  for (const fs::directory_entry& entry : fs::directory_iterator("/usr/local", ignored))
    if (entry.path().filename().string().starts_with("cuda-")) versioned.push_back(entry.path());
  std::ranges::sort(versioned, std::greater());
  std::ranges::for_each(versioned, add);
  return roots;
}

std::string why_toolkit_cannot(std::string_view tool, Version release, const Pair& pair) {
  const Target& target = *pair.target;
  if (release.major >= target.dropped_in_cuda_major)
    return strf("{} is from CUDA {}, which no longer knows {}: use one from CUDA {}", tool, release.text(),
                target.name(), target.dropped_in_cuda_major - 1);
  if (newest_ptx(release) >= pair.ptx) return "";
  Version needed = first_release_with(pair.ptx).cuda;
  if (needed == Version{12, 7}) needed.minor++;  // That release was a driver with no toolkit.
  return strf("{} is from CUDA {}, and {} with PTX {} needs CUDA {} or later", tool, release.text(), target.name(),
              pair.ptx.text(), needed.text());
}

}  // namespace kgen
