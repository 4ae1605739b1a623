// Results go to standard output; notes, warnings and progress to standard error.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace kgen {

using Json = nlohmann::ordered_json;

void output(std::string_view text);
/// Bytes that are not UTF-8 become U+FFFD.
void output_json(const Json& value, int indent = 2);
/// Columns as wide as their widest cell.
void output_table(const std::vector<std::vector<std::string>>& rows);

void note(const std::string& line);
/// Says each text once, however often it comes.
void warn(const std::string& text);
/// One line that rewrites itself, on a terminal only. It goes away when `done` reaches `total`.
void show_progress(std::string_view doing, size_t done, size_t total);

}  // namespace kgen
