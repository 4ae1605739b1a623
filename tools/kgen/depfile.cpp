#include "tools/kgen/depfile.h"

#include <algorithm>
#include <filesystem>

#include "support/error.h"

namespace kgen {
namespace {

namespace fs = std::filesystem;

/// With or without a backslash, each of these ends or changes a name for GNU Make 4.3 or for Ninja 1.11.
bool is_unspellable(char c) {
  return static_cast<unsigned char>(c) < ' ' || std::string_view(";=*?\"'`|&<>^\\").find(c) != std::string_view::npos;
}

std::string spell(const std::string& path) {
  const fs::path absolute = fs::absolute(path).lexically_normal();
  std::string name = absolute;
  // A path from the working folder leaves out the folders that the two share, and so perhaps the character.
  if (std::ranges::any_of(name, is_unspellable)) name = fs::proximate(absolute);
  if (const auto bad = std::ranges::find_if(name, is_unspellable); bad != name.end())
    refuse("--depfile cannot list '{}', since Make or Ninja misreads the {} in it. Rename it, or leave --depfile out",
           printable(path, 400), printable({&*bad, 1}));
  std::string text;
  for (const char c : name) {
    if (c == ' ' || c == '#' || c == ':') text += '\\';
    if (c == '$') text += '$';
    text += c;
  }
  return text;
}

}  // namespace

std::string depfile_text(const std::string& output, const std::vector<std::string>& inputs) {
  return strf("{}: {}\n", spell(output), join(inputs, " \\\n  ", spell));
}

}  // namespace kgen
