#include "tools/infer/input_lines.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "support/error.h"
#include "support/files.h"

namespace kgen {
namespace {

constexpr size_t kReadBytes = 64 << 10;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

}  // namespace

std::optional<InputLines::Line> InputLines::next(bool waits) {
  while (!has_ended_) {
    if (taken_ == buffer_.size() && !read_more(waits)) break;
    if (!extend_line() && !has_ended_) continue;
    Line line = take_line();
    if (line.is_too_long || line.text.find_first_not_of(" \t") != std::string::npos) return line;
  }
  return std::nullopt;
}

bool InputLines::extend_line() {
  const size_t end = std::min(buffer_.find('\n', taken_), buffer_.size());
  if (!line_.is_too_long) line_.text.append(buffer_, taken_, end - taken_);
  // The mark and the CR that `take_line` removes do not count.
  if (line_.text.size() > longest_ + kByteOrderMark.size() + 1) line_ = {.number = line_.number, .is_too_long = true};
  taken_ = std::min(end + 1, buffer_.size());
  return end < buffer_.size();
}

InputLines::Line InputLines::take_line() {
  Line line = std::exchange(line_, {.number = line_.number + 1});
  if (line.number == 1 && (line.text.starts_with("\xff\xfe") || line.text.starts_with("\xfe\xff")))
    refuse("standard input is in UTF-16. Send it as UTF-8");
  if (line.number == 1 && line.text.starts_with(kByteOrderMark)) line.text.erase(0, kByteOrderMark.size());
  if (line.text.ends_with('\r')) line.text.pop_back();
  return line;
}

bool InputLines::read_more(bool waits) {
  for (;;) {
    pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    const int ready = poll(&input, 1, waits ? -1 : 0);
    if (ready == 0) return false;
    if (ready > 0) {
      std::string bytes(kReadBytes, '\0');
      if (const ssize_t size = read(STDIN_FILENO, bytes.data(), bytes.size()); size >= 0) {
        buffer_.assign(bytes, 0, size);
        taken_ = 0;
        has_ended_ = size == 0;
        return true;
      }
    }
    if (errno != EINTR && errno != EAGAIN)
      refuse("cannot read standard input: {}. Give the lines through a pipe or a file", system_message(errno));
  }
}

}  // namespace kgen
