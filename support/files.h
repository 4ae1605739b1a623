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

/// Refuses a path that could not be written, so that a command finds out before its work. "-" is standard output.
void expect_writable(const std::string& path);

/// Files that replace their old versions together. Until `commit`, nothing on the disk changes.
class StagedFiles {
 public:
  /// "-" is standard output.
  void add(const std::string& path, std::string_view bytes);
  void commit();

 private:
  struct Entry {
    std::string path;
    std::string bytes;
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

/// A file with no name in any folder, so that no signal can leave it behind.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes = {});
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile();

  int descriptor() const { return descriptor_; }
  /// It opens the file in this process, and in a child that inherits the descriptor.
  std::string path() const;

 private:
  int descriptor_;
};

/// The variable's value; empty where it is unset.
std::string environment(const char* name);

/// $KGEN_CACHE_DIR, else kgen under $XDG_CACHE_HOME or ~/.cache. Empty if none of those is set.
std::filesystem::path cache_folder();

/// The operating system's text for an errno value.
std::string system_message(int code);

}  // namespace kgen
