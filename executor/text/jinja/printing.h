// Values as text, as Python writes them. What a user typed stays marked as that.
#pragma once

#include "executor/text/jinja/value.h"

namespace kgen::jinja {

Text str(const Value& value);
Text repr(const Value& value);

/// The arguments of json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text between_items;
  Text after_key;
};
Text to_json(const Value& value, const JsonStyle& style);

/// `pattern % values`.
Text percent_format(TextView pattern, const Value& values);
/// `pattern.format(...)`, for fields that have no format of their own.
Text brace_format(TextView pattern, const Arguments& arguments);

}  // namespace kgen::jinja
