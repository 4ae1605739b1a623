#include "support/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <list>
#include <utility>

#include "support/error.h"

namespace kgen {
namespace {

namespace fs = std::filesystem;

class Descriptor {
 public:
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }
  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }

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

/// Standard output, a pipe or a device, which cannot be replaced by renaming.
bool is_stream(const std::string& path) {
  std::error_code ignored;
  return path == "-" || fs::is_other(path, ignored);
}

/// Renaming onto a symbolic link would replace the link, not its file.
fs::path real_path(const std::string& path) {
  std::error_code missing;
  const fs::path real = fs::canonical(path, missing);
  return missing ? fs::path(path) : real;
}

/// Puts off the signals that end a program, for as long as this thread has temporary files to rename or remove.
class SignalsHeld {
 public:
  SignalsHeld() {
    sigset_t held;
    sigemptyset(&held);
    for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) sigaddset(&held, signal);
    pthread_sigmask(SIG_BLOCK, &held, &before_);
  }
  SignalsHeld(const SignalsHeld&) = delete;
  SignalsHeld& operator=(const SignalsHeld&) = delete;
  ~SignalsHeld() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

/// The next version of a file, which lies beside it until it takes its place.
class Replacement {
 public:
  explicit Replacement(const std::string& path)
      : path_(path), real_(real_path(path)), temporary_(real_.parent_path() / (".kgen" + unique_suffix())) {}
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() { unlink(temporary_.c_str()); }

  void write(std::string_view bytes) const {
    const Descriptor file(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    write_all(file.get(), bytes, path_);
    if (struct stat old{}; stat(real_.c_str(), &old) == 0) fchmod(file.get(), old.st_mode & 0777);
  }

  void take_place() const {
    if (rename(temporary_.c_str(), real_.c_str()) != 0) cannot_write(path_, errno);
  }

 private:
  std::string path_;
  fs::path real_;
  fs::path temporary_;
};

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

void expect_writable(const std::string& path) {
  if (path == "-") return;
  if (access(path.c_str(), W_OK) != 0 && (errno != ENOENT || path.empty())) cannot_write(path, errno);
  if (std::error_code ignored; fs::is_directory(path, ignored)) cannot_write(path, EISDIR);
  const fs::path folder = real_path(path).parent_path() / ".";
  if (!is_stream(path) && access(folder.c_str(), W_OK) != 0) cannot_write(path, errno);
}

void StagedFiles::add(const std::string& path, std::string_view bytes) {
  expect_writable(path);
  entries_.push_back({.path = path, .bytes = std::string(bytes)});
}

void StagedFiles::commit() {
  // A stream may block for ever, so it is written while signals still end the program.
  for (const Entry& entry : entries_) {
    if (!is_stream(entry.path)) continue;
    const Descriptor file(entry.path == "-" ? dup(STDOUT_FILENO) : open(entry.path.c_str(), O_WRONLY | O_CLOEXEC));
    write_all(file.get(), entry.bytes, entry.path == "-" ? "standard output" : entry.path);
  }
  const SignalsHeld held;
  std::list<Replacement> replacements;
  for (const Entry& entry : entries_)
    if (!is_stream(entry.path)) replacements.emplace_back(entry.path).write(entry.bytes);
  for (const Replacement& replacement : replacements) replacement.take_place();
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

MemoryFile::MemoryFile(std::string_view bytes) {
  Descriptor file(memfd_create("kgen", MFD_CLOEXEC));
  write_all(file.get(), bytes, "a file in memory");
  descriptor_ = file.release();
}

MemoryFile::~MemoryFile() { close(descriptor_); }

std::string MemoryFile::path() const { return strf("/proc/self/fd/{}", descriptor_); }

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
