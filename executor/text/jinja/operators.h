// Python's operators on a template's values.
#pragma once

#include "executor/text/jinja/value.h"

namespace kgen::jinja {

bool equal(const Value& a, const Value& b);
bool less(const Value& a, const Value& b);
bool contains(const Value& whole, const Value& part);
/// `op` is one of == != < <= > >= in, or "not" for `not in`.
bool compare(std::string_view op, const Value& a, const Value& b);
/// `op` is one of + - * / // % ** ~.
Value calculate(std::string_view op, const Value& a, const Value& b);

/// What a loop over it visits.
Values elements(const Value& value);
int64_t length(const Value& value);

/// `subject[key]`, which also finds a method, and `subject.name`, which prefers one.
Value item(const Value& subject, const Value& key);
Value attribute(const Value& subject, std::string_view name);
Value slice(const Value& subject, const Value& from, const Value& to, const Value& step);

}  // namespace kgen::jinja
