// What a template can call: Jinja's filters, tests and functions, and Python's methods.
#pragma once

#include "executor/text/jinja/value.h"

namespace kgen::jinja {

using Filter = Value (*)(const Value& subject, const Arguments& arguments);
using Filters = std::map<std::string_view, Filter>;

// Each of these two rejects a name that kgen lacks.
Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments);

/// Null if the subject has no such method.
Filter find_method(const Value& subject, std::string_view name);
/// Undefined if there is no such function.
Value find_function(std::string_view name);

// The tables behind them, each in the file of its name.
const Filters& string_methods();
const Filters& scalar_filters();
const Filters& sequence_filters();

}  // namespace kgen::jinja
