#include "tools/serve/api_keys.h"

#include "support/files.h"
#include "support/text.h"
#include "tools/cli/command.h"

namespace kgen {
namespace {

constexpr size_t kMostFileBytes = size_t{1} << 20;

/// Its time depends only on the length of what the client gave, so it tells the client nothing of the key.
bool equal_in_constant_time(std::string_view given, std::string_view key) {
  // As it is volatile, the compiler cannot leave the loop at the first difference.
  volatile size_t difference = given.size() ^ key.size();
  for (size_t i = 0; i < given.size(); i++)
    difference = difference | static_cast<unsigned char>(given[i] ^ key[i % key.size()]);
  return difference == 0;
}

}  // namespace

ApiKeys::ApiKeys(const std::vector<std::string>& lists, const std::vector<std::string>& files) {
  for (const std::string& list : lists) add(list, ", ", "--api-key");
  for (const std::string& file : files) add(read_file(file, kMostFileBytes), " \t\r\n", strf("'{}'", file));
}

void ApiKeys::add(std::string_view text, std::string_view separators, const std::string& source) {
  const std::vector<std::string> keys = split(text, separators);
  // This is what a shell's variable that is not set looks like, and it must not leave the server open.
  if (keys.empty()) throw Exit{kBadUsage, strf("{} has no key. Give one, or leave the flag out", source)};
  keys_.insert(keys_.end(), keys.begin(), keys.end());
}

bool ApiKeys::admits(std::string_view authorization) const {
  constexpr std::string_view kScheme = "bearer ";
  if (keys_.empty()) return true;
  if (lower_case(authorization.substr(0, kScheme.size())) != kScheme) return false;
  bool found = false;
  for (const std::string& key : keys_) found |= equal_in_constant_time(authorization.substr(kScheme.size()), key);
  return found;
}

}  // namespace kgen
