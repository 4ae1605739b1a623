// The keys that let a client in.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kgen {

class ApiKeys {
 public:
  /// Each of `lists` has keys with commas between them, and each of `files` has one key a line.
  ApiKeys(const std::vector<std::string>& lists, const std::vector<std::string>& files);

  bool empty() const { return keys_.empty(); }
  /// Takes the value of an Authorization header. With no keys, any will do.
  bool admits(std::string_view authorization) const;

 private:
  void add(std::string_view text, std::string_view separators, const std::string& source);

  std::vector<std::string> keys_;
};

}  // namespace kgen
