// Reading and writing whole files.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace kgen {

/// The file's bytes; "-" is standard input. More than `limit` bytes are refused.
std::string read_file(const std::string& path, size_t limit);

/// Files that replace their old versions together. Until `commit`, nothing at the final paths changes.
class StagedFiles {
 public:
  StagedFiles() = default;
  StagedFiles(const StagedFiles&) = delete;
  StagedFiles& operator=(const StagedFiles&) = delete;
  ~StagedFiles();

  /// "-" is standard output.
  void add(const std::string& path, std::string_view bytes);
  void commit();

 private:
  struct Entry {
    std::string path;
    std::string temporary;  ///< Empty for a stream or a device, which cannot be replaced by renaming.
    std::string bytes;      ///< Held back for those.
  };
  std::vector<Entry> entries_;
};

void write_file(const std::string& path, std::string_view bytes);

/// A read-only memory map.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return {static_cast<const char*>(data_), size_}; }

 private:
  void* data_ = nullptr;
  size_t size_ = 0;
};

/// A private folder that is removed with its contents.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::string path(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

/// The variable's value; empty where it is unset.
std::string environment(const char* name);

/// $KGEN_CACHE_DIR, else kgen under $XDG_CACHE_HOME or ~/.cache. Empty if none of those is set.
std::filesystem::path cache_folder();

/// The operating system's text for an errno value.
std::string system_message(int code);

}  // namespace kgen
