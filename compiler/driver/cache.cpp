#include "compiler/driver/cache.h"

#include <link.h>

#include <algorithm>

#include "support/bytes.h"
#include "support/files.h"
#include "support/hash.h"

namespace kgen {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kDefaultCapacityMib = 1024;

/// The program's ELF notes, which hold the linker's hash of its contents.
std::string build_identity() {
  std::string notes;
  dl_iterate_phdr(
      [](dl_phdr_info* program, size_t, void* out) {
        for (const auto& header : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
          // NOLINTNEXTLINE(performance-no-int-to-ptr)
          const auto* start = reinterpret_cast<const char*>(program->dlpi_addr + header.p_vaddr);
          if (header.p_type == PT_NOTE) static_cast<std::string*>(out)->append(start, header.p_memsz);
        }
        return 1;
      },
      &notes);
  return notes;
}

uint64_t capacity() {
  const std::string text = environment("KGEN_CACHE_MIB");
  const int64_t mib = text.empty() ? kDefaultCapacityMib : parse_integer(text).value_or(-1);
  if (mib < 0 || mib > int64_t{1} << 30)
    refuse("KGEN_CACHE_MIB is '{}'. Give the cache's size as a whole number of MiB, or 0 to turn it off",
           printable(text));
  return static_cast<uint64_t>(mib) << 20;
}

/// The folder may be one that the user chose, so nothing else in it is ever removed.
bool is_entry(const std::string& name) {
  return name.size() == digest("").size() + 4 && name.ends_with(".kgb") &&
         name.find_first_not_of("0123456789abcdef") == name.size() - 4;
}

}  // namespace

Cache::Cache(Warn warn) : warn_(std::move(warn)), folder_(cache_folder()), capacity_(capacity()) {}

BundleData Cache::get(const std::string& inputs, const std::function<BundleData()>& build) {
  if (folder_.empty() || capacity_ == 0) return build();
  const fs::path path = folder_ / (digest(build_identity() + inputs) + ".kgb");
  std::error_code ignored;
  try {
    BundleData found = read_bundle(read_file(path, kMaxBundleBytes), path);
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
    if (found.recipe == path.stem()) return found;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): missing or damaged, it is built again.
  }
  BundleData built = build();
  built.recipe = path.stem();
  try {
    fs::create_directories(folder_, ignored);
    if (writable_) write_file(path, write_bundle(built, 1));
    grown_ = true;
  } catch (const Error&) {
    if (writable_.exchange(false))
      warn_(
          strf("the cache in '{}' is read-only or full, so nothing more is kept there. Set KGEN_CACHE_DIR to a "
               "writable folder",
               folder_.string()));
  }
  return built;
}

void Cache::trim() const {
  if (!grown_) return;
  std::vector<std::tuple<fs::file_time_type, uint64_t, fs::path>> entries;
  std::error_code failed;
  std::error_code gone;
  for (fs::directory_iterator file(folder_, failed), end; !failed && file != end; file.increment(failed)) {
    const std::string name = file->path().filename();
    const fs::file_time_type used = file->last_write_time(gone);
    const uint64_t size = file->file_size(gone);
    const bool abandoned =
        name.starts_with(".kgen.") && used + std::chrono::hours(1) < fs::file_time_type::clock::now();
    if (!gone && is_entry(name)) entries.emplace_back(used, size, file->path());
    if (!gone && abandoned) fs::remove(file->path(), gone);
  }
  std::ranges::sort(entries, std::greater());
  uint64_t total = 0;
  for (const auto& [used, size, path] : entries)
    if ((total += size) > capacity_) fs::remove(path, gone);
}

}  // namespace kgen
