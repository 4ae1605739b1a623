// Parsing a `.kg` file.
#pragma once

#include <map>
#include <set>
#include <variant>

#include "ir/op/op.h"
#include "ir/thread/thread.h"

namespace kgen {

class Library;

/// The -D flags: each fixes a named dimension, a named type or a number.
class Defines {
 public:
  Defines() = default;
  /// From "NAME=VALUE" words.
  explicit Defines(const std::vector<std::string>& flags);

  /// The value of `name`, or null. Remembers that a source has such a name.
  const std::string* find(std::string_view name);
  /// Refuses a define that no source had a name for, since it is probably misspelt.
  void refuse_unused() const;

 private:
  std::map<std::string, std::string, std::less<>> values_;
  std::set<std::string, std::less<>> asked_;
};

using ParsedKernel = std::variant<OpKernel, ThreadKernel>;

const Signature& signature_of(const ParsedKernel& kernel);

/// Every kernel in the source, verified.
std::vector<ParsedKernel> parse(const Source& source, Defines& defines, Library& library);
std::vector<ParsedKernel> parse(const Source& source, Defines& defines);

}  // namespace kgen
