#include "support/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>

#include "support/error.h"

namespace kgen {
namespace {

class Descriptor {
 public:
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }
  int get() const { return fd_; }

 private:
  int fd_;
};

[[noreturn]] void cannot_read(const std::string& path, int code) {
  refuse("cannot read '{}': {}. Check the path and its permissions", path, system_message(code));
}

[[noreturn]] void cannot_write(const std::string& path, int code) {
  refuse("cannot write '{}': {}. Choose a file in a folder that exists, is writable and has room", path,
         system_message(code));
}

void write_all(int fd, std::string_view bytes, const std::string& path) {
  if (fd < 0) cannot_write(path, errno);
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) cannot_write(path, errno);
    if (written > 0) bytes.remove_prefix(written);
  }
}

std::string unique_suffix() {
  static std::atomic<int> serial = 0;
  return strf(".{}-{}-{:x}.tmp", getpid(), serial++, std::chrono::steady_clock::now().time_since_epoch().count());
}

}  // namespace

std::string read_file(const std::string& path, size_t limit) {
  const Descriptor file(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) cannot_read(path, errno);
  std::string bytes;
  std::array<char, 1 << 16> chunk{};
  while (std::max<size_t>(bytes.size(), status.st_size) <= limit) {
    const ssize_t count = read(file.get(), chunk.data(), chunk.size());
    if (count == 0) return bytes;
    if (count < 0 && errno != EINTR) cannot_read(path, errno);
    if (count > 0) bytes.append(chunk.data(), count);
  }
  refuse("'{}' is larger than the limit of {} MiB for its kind. Check that it is the right file, or split it", path,
         limit >> 20);
}

StagedFiles::~StagedFiles() {
  for (const Entry& entry : entries_)
    if (!entry.temporary.empty()) unlink(entry.temporary.c_str());
}

void StagedFiles::add(const std::string& path, std::string_view bytes) {
  struct stat status{};
  const bool exists = path != "-" && stat(path.c_str(), &status) == 0;
  if (exists && S_ISDIR(status.st_mode)) cannot_write(path, EISDIR);
  if (exists && access(path.c_str(), W_OK) != 0) cannot_write(path, errno);
  if (path == "-" || (exists && !S_ISREG(status.st_mode))) {
    entries_.push_back({path, "", std::string(bytes)});
    return;
  }
  // Renaming onto a symbolic link would replace the link, not its file.
  const std::filesystem::path real = exists ? std::filesystem::canonical(path) : std::filesystem::path(path);
  entries_.push_back({real, real.parent_path() / (".kgen" + unique_suffix()), ""});
  const Descriptor file(open(entries_.back().temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  write_all(file.get(), bytes, path);
  if (exists) fchmod(file.get(), status.st_mode & 0777);
}

void StagedFiles::commit() {
  for (const Entry& entry : entries_) {
    if (!entry.temporary.empty()) continue;
    const Descriptor file(entry.path == "-" ? dup(STDOUT_FILENO) : open(entry.path.c_str(), O_WRONLY | O_CLOEXEC));
    write_all(file.get(), entry.bytes, entry.path == "-" ? "standard output" : entry.path);
  }
  for (const Entry& entry : entries_)
    if (!entry.temporary.empty() && rename(entry.temporary.c_str(), entry.path.c_str()) != 0)
      cannot_write(entry.path, errno);
  entries_.clear();
}

void write_file(const std::string& path, std::string_view bytes) {
  StagedFiles files;
  files.add(path, bytes);
  files.commit();
}

MappedFile::MappedFile(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) cannot_read(path, errno);
  if (!S_ISREG(status.st_mode)) refuse("cannot map '{}': it is not a regular file. Name a file on disk", path);
  size_ = status.st_size;
  if (size_ == 0) return;
  data_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (data_ == MAP_FAILED) cannot_read(path, errno);
}

MappedFile::~MappedFile() {
  if (data_) munmap(data_, size_);
}

TemporaryFolder::TemporaryFolder() {
  const std::string base = environment("TMPDIR").empty() ? "/tmp" : environment("TMPDIR");
  std::string pattern = base + "/kgen-XXXXXX";
  if (!mkdtemp(pattern.data()))
    refuse("cannot make a folder in '{}': {}. Set TMPDIR to a writable folder", base, system_message(errno));
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

std::filesystem::path cache_folder() {
  if (!environment("KGEN_CACHE_DIR").empty()) return environment("KGEN_CACHE_DIR");
  if (environment("XDG_CACHE_HOME").starts_with('/')) return environment("XDG_CACHE_HOME") + "/kgen";
  return environment("HOME").empty() ? "" : environment("HOME") + "/.cache/kgen";
}

std::string system_message(int code) { return std::generic_category().message(code); }

}  // namespace kgen
