// Reads JSON that a user wrote. Each refusal names the field, what it holds, and what it should hold.
#pragma once

#include <nlohmann/json.hpp>

#include "support/error.h"

namespace kgen {

using Json = nlohmann::ordered_json;

constexpr size_t kMostRequestBytes = size_t{16} << 20;

/// A refusal that one field is to blame for.
class FieldError : public Error {
 public:
  FieldError(std::string field, const std::string& message)
      : Error(Fault::kInvalidArgument, message), field_(std::move(field)) {}
  /// Such as "messages[2].content".
  const std::string& field() const { return field_; }

 private:
  std::string field_;
};

/// Refuses text that is too long, too deep or too wide to be quick.
Json parse_json(std::string_view text);

/// `wanted` finishes the sentence "Give ...".
[[noreturn]] void wrong(const std::string& key, const Json& value, std::string_view wanted);

int64_t whole_number(const std::string& key, const Json& value, int64_t lowest, int64_t highest);
double real_number(const std::string& key, const Json& value, double lowest, double highest);
bool truth_value(const std::string& key, const Json& value);
const std::string& string_value(const std::string& key, const Json& value);
void expect_objects(const std::string& key, const Json& value);

}  // namespace kgen
