// What the test programs share. They reach the compiler as users do, through `kgen`, so they need no LLVM.
#pragma once

#include <gmock/gmock.h>

#include <kgen.hpp>

#include "support/error.h"
#include "support/files.h"
#include "support/process.h"

namespace kgen::test {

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

/// Runs $KGEN_EXECUTABLE, else the `kgen` beside this program.
ProcessResult run_kgen(std::vector<std::string> arguments);

/// A bundle's bytes. `flags` are split at spaces; `file` gives the source its kind.
std::string compile(const std::string& source, const std::string& flags, const std::string& file = "test.kg");

/// Whether $KGEN_TEST_DEVICE names a live card. Without it the tests run on the simulator.
bool on_card();
/// Whether to try every case on every family, where tests would share them out: with a card, or $KGEN_TEST_EXHAUSTIVE.
bool is_exhaustive();
/// The live card, else a simulated H100.
Device test_device();

/// A path in the source tree, which $KGEN_SOURCE_DIR may move.
std::string source_path(const std::string& relative);

/// The text of the exception that `body` throws; empty if it throws none.
std::string failure_of(const std::function<void()>& body);
/// The status of the Exception that `body` throws.
kgen_status status_of(const std::function<void()>& body);

template <class T>
Buffer upload(kgen_device device, const std::vector<T>& values) {
  Buffer buffer(device, values.size() * sizeof(T));
  buffer.write(values.data(), buffer.size());
  check(kgen_stream_synchronize(device, nullptr));
  return buffer;
}

template <class T>
std::vector<T> download(const Buffer& buffer, kgen_stream stream = nullptr) {
  std::vector<T> values(buffer.size() / sizeof(T));
  buffer.read(values.data(), buffer.size(), stream);
  return values;
}

}  // namespace kgen::test
