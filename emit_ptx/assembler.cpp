#include "emit_ptx/assembler.h"

#include <unistd.h>

#include <mutex>

#include "emit_ptx/toolkit.h"
#include "support/error.h"
#include "support/files.h"
#include "support/process.h"

namespace kgen {
namespace {

std::vector<std::string> assembler_paths() {
  std::vector<std::string> paths = split(environment("KGEN_PTXAS"), ":");
  if (!paths.empty()) return paths;
  std::vector<std::filesystem::path> folders;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"})
    if (!environment(variable).empty()) folders.emplace_back(environment(variable) + "/bin");
  for (const std::string& folder : split(environment("PATH"), ":")) folders.emplace_back(folder);
  for (const std::filesystem::path& root : toolkit_roots()) folders.push_back(root / "bin");
  for (const std::filesystem::path& folder : folders) {
    std::error_code ignored;
    const std::string path = std::filesystem::canonical(folder / "ptxas", ignored);
    if (access(path.c_str(), X_OK) == 0 && std::ranges::count(paths, path) == 0) paths.push_back(path);
  }
  return paths;
}

/// Asks a program for its version, once. The release is 0.0 if it gives none.
const Assembler& identify(const std::string& path) {
  static std::mutex mutex;
  static std::map<std::string, Assembler> known;
  const std::scoped_lock lock(mutex);
  const auto [entry, fresh] = known.try_emplace(path, Assembler{path, {}, ""});
  Assembler& assembler = entry->second;
  if (!fresh) return assembler;
  try {
    assembler.banner = run_process({path, "--version"}).output;
  } catch (const Error&) {
    return assembler;
  }
  const std::vector<std::string> words = split(assembler.banner, " ,\n");
  for (size_t i = 0; i + 1 < words.size(); i++)
    if (words[i] == "release") assembler.release = Version::parse(words[i + 1]).value_or(Version{});
  return assembler;
}

}  // namespace

std::map<std::string, Resources> read_resources(const std::string& log) {
  std::map<std::string, Resources> resources;
  Resources* current = nullptr;
  const std::vector<std::string> words = split(log, " ,'\n");
  for (size_t i = 2; i < words.size(); i++) {
    const auto number = [&](size_t back) { return static_cast<int>(parse_integer(words[i - back]).value_or(0)); };
    if (words[i - 2] == "entry" && words[i - 1] == "function") current = &resources[words[i]];
    if (!current) continue;
    if (words[i] == "registers") current->registers = number(1);
    if (words[i] == "spill") current->spill_bytes += number(2);
    if (words[i] == "stack") current->stack_bytes += number(2);
  }
  return resources;
}

std::string assembler_identity() {
  return join(assembler_paths(), "\n", [](const std::string& path) { return identify(path).banner; });
}

Assembled Assembler::assemble(const std::string& ptx, const Target& target, bool line_info) const {
  const MemoryFile source(ptx);
  const MemoryFile cubin;
  // The cubin records its command line apart from the file names, so the same PTX gives the same bytes.
  std::vector<std::string> command = {path, "-v", "-arch", target.name(), source.path(), "-o", cubin.path()};
  if (line_info) command.emplace_back("-lineinfo");
  const ProcessResult result = run_process(command, {source.descriptor(), cubin.descriptor()});
  if (result.status != 0)
    refuse(
        "{} (CUDA {}) failed for {} with status {}:\n{}To repeat it, write the PTX with `--emit ptx -o kernel.ptx` and "
        "run: {}",
        path, release.text(), target.name(), result.status, result.output,
        shell_words({path, "-v", "-arch", target.name(), "kernel.ptx"}));
  return {read_file(cubin.path(), kMaxBundleBytes), read_resources(result.output), result.output};
}

AssemblerChoice find_assembler(const Pair& pair, const PtxPolicy& policy) {
  std::vector<std::string> reasons;
  const Assembler* too_new = nullptr;
  for (const std::string& path : assembler_paths()) {
    const Assembler& assembler = identify(path);
    reasons.push_back(assembler.release == Version{} ? strf("'{}' does not run as ptxas", path)
                                                     : why_toolkit_cannot(path, assembler.release, pair));
    if (!reasons.back().empty()) continue;
    // A cubin loads on any driver of its toolkit's major version, so an older assembler may serve older drivers.
    const int oldest = policy.min_driver
                           ? std::max(policy.min_driver->cuda.major, first_release_with(pair.target->ptx).cuda.major)
                           : 99;
    if (assembler.release.major <= oldest) return {&assembler, ""};
    if (!too_new) too_new = &assembler;
  }
  if (too_new) return {too_new, ""};
  if (reasons.empty()) reasons.emplace_back("no ptxas was found");
  return {nullptr, join(reasons, "; ") +
                       ". Install such a CUDA toolkit (conda-forge's cuda-nvcc-tools is enough), and put its ptxas on "
                       "PATH or in KGEN_PTXAS"};
}

}  // namespace kgen
