#include "test/common/tool.h"

namespace kgen::test {

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "kgen-test-XXXXXX";
  if (!mkdtemp(pattern.data())) refuse("cannot make '{}': {}", pattern, system_message(errno));
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

ProcessResult run_kgen(std::vector<std::string> arguments) {
  const std::string named = environment("KGEN_EXECUTABLE");
  arguments.insert(
      arguments.begin(),
      named.empty() ? std::filesystem::canonical("/proc/self/exe").replace_filename("kgen").string() : named);
  return run_process(arguments);
}

std::string compile(const std::string& source, const std::string& flags, const std::string& file) {
  const TemporaryFolder folder;
  write_file(folder.path(file), source);
  std::vector<std::string> arguments = split(flags, " ");
  arguments.insert(arguments.begin(), {"compile", folder.path(file), "-o", folder.path("test.kgb")});
  if (const ProcessResult result = run_kgen(arguments); result.status != 0) refuse("{}", result.output);
  return read_file(folder.path("test.kgb"), SIZE_MAX);
}

bool on_card() { return !environment("KGEN_TEST_DEVICE").empty(); }

bool is_exhaustive() { return on_card() || !environment("KGEN_TEST_EXHAUSTIVE").empty(); }

Device test_device() { return Device(on_card() ? environment("KGEN_TEST_DEVICE").c_str() : "sim"); }

std::string source_path(const std::string& relative) {
  return (environment("KGEN_SOURCE_DIR").empty() ? KGEN_SOURCE_DIR : environment("KGEN_SOURCE_DIR")) + "/" + relative;
}

std::string failure_of(const std::function<void()>& body) {
  try {
    body();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

kgen_status status_of(const std::function<void()>& body) {
  try {
    body();
  } catch (const Exception& error) {
    return error.status();
  }
  return KGEN_OK;
}

}  // namespace kgen::test
