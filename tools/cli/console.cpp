#include "tools/cli/console.h"

#include <unistd.h>

#include <mutex>
#include <set>

#include "support/files.h"
#include "support/text.h"

namespace kgen {
namespace {

std::mutex mutex;
bool progress_shown = false;

void to_stderr(const std::string& text) {
  std::fputs(((std::exchange(progress_shown, false) ? "\r\033[K" : "") + text).c_str(), stderr);
}

}  // namespace

void output(std::string_view text) { write_file("-", text); }

void output_json(const Json& value, int indent) {
  output(value.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n");
}

void output_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); i++) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); i++) text += i + 1 == row.size() ? row[i] : strf("{:{}}  ", row[i], widths[i]);
    text += '\n';
  }
  output(text);
}

void note(const std::string& line) {
  const std::scoped_lock lock(mutex);
  to_stderr(line.ends_with('\n') ? line : line + "\n");
}

void warn(const std::string& text) {
  static std::set<std::string> said;
  const std::scoped_lock lock(mutex);
  if (said.insert(text).second) to_stderr(strf("kgen: warning: {}\n", text));
}

void show_progress(std::string_view doing, size_t done, size_t total) {
  if (isatty(STDERR_FILENO) == 0) return;
  const std::scoped_lock lock(mutex);
  to_stderr(done < total ? strf("{} {}/{}", doing, done, total) : "");
  progress_shown = done < total;
}

}  // namespace kgen
