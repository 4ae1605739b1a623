#include "emit_ptx/cuda_source.h"

#include <algorithm>
#include <filesystem>

#include "ir/source.h"

namespace kgen {
namespace {

namespace fs = std::filesystem;

constexpr std::array kLaunchDims = {"grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z", "shared_bytes"};

void add_headers(CudaSource& source, const fs::path& file, const std::string& text,
                 const std::vector<std::string>& folders) {
  for (const std::string& line : split(text, "\n")) {
    const size_t start = line.find_first_not_of(" \t");
    if (start == std::string::npos || line[start] != '#') continue;
    const size_t word = line.find_first_not_of(" \t", start + 1);
    if (word == std::string::npos || line.compare(word, 7, "include") != 0) continue;
    const size_t open = line.find_first_not_of(" \t", word + 7);
    if (open == std::string::npos || (line[open] != '"' && line[open] != '<')) {
      source.cacheable = false;
      continue;
    }
    std::vector<std::string> places = folders;
    places.push_back(file.parent_path());
    for (const std::string& place : places) {
      std::error_code ignored;
      const fs::path header = fs::canonical(
          fs::path(place) / line.substr(open + 1, line.find_first_of("\">", open + 1) - open - 1), ignored);
      if (!fs::is_regular_file(header, ignored) || source.headers.contains(header)) continue;
      add_headers(source, header, source.headers[header] = Source::from_file(header).text(), folders);
    }
  }
}

/// The items of the bracketed list that opens at `open`.
std::vector<std::string> list_at(const std::string& text, size_t open) {
  std::vector<std::string> items(1);
  int depth = 0;
  for (size_t i = open + 1; i < text.size() && (depth > 0 || text[i] != ')'); i++) {
    if (text.compare(i, 2, "//") == 0) i = std::min(text.find('\n', i), text.size() - 1);
    if (text.compare(i, 2, "/*") == 0) i = std::min(text.find("*/", i) + 2, text.size() - 1);
    if (depth == 0 && text[i] == ')') break;
    depth += text[i] == '(' || text[i] == '<' ? 1 : text[i] == ')' || text[i] == '>' ? -1 : 0;
    if (depth == 0 && text[i] == ',') {
      items.emplace_back();
    } else {
      items.back() += text[i];
    }
  }
  if (items.size() == 1 && items[0].empty()) items.clear();
  return items;
}

std::vector<std::string> words_of(std::string text) {
  std::ranges::replace_if(
      text, [](char c) { return std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '_'; }, ' ');
  return split(text, " ");
}

/// The compiler's output has types but no names, so these are read from the source where it plainly has them.
std::vector<std::string> parameter_names(const std::string& text, const std::string& function, size_t count) {
  for (size_t at = text.find("__global__"); at != std::string::npos; at = text.find("__global__", at + 1)) {
    const size_t end = text.find_first_of("{;", at);
    for (size_t open = text.find('(', at); open < end; open = text.find('(', open + 1)) {
      const std::vector<std::string> before = words_of(text.substr(at, open - at));
      std::vector<std::string> names = list_at(text, open);
      if (before.back() != function || names.size() != count) continue;
      for (std::string& name : names) {
        const std::vector<std::string> words = words_of(name.substr(0, name.find_first_of("=[")));
        name = words.size() > 1 ? words.back() : "";
      }
      return names;
    }
  }
  return std::vector<std::string>(count);
}

std::optional<DType> element_type(const std::string& name) {
  using enum DType;
  static const std::map<std::string, DType> kTypes = {{"float", kF32},
                                                      {"double", kF64},
                                                      {"__half", kF16},
                                                      {"__nv_bfloat16", kBf16},
                                                      {"__nv_fp8_e4m3", kF8e4m3},
                                                      {"bool", kI1},
                                                      {"char", kI8},
                                                      {"signed char", kI8},
                                                      {"short", kI16},
                                                      {"int", kI32},
                                                      {"long", kI64},
                                                      {"long long", kI64},
                                                      {"unsigned char", kU8},
                                                      {"unsigned short", kU16},
                                                      {"unsigned int", kU32},
                                                      {"unsigned long", kU64},
                                                      {"unsigned long long", kU64}};
  const auto found = kTypes.find(name);
  return found == kTypes.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

CudaSource CudaSource::read(const std::string& path, const std::vector<std::string>& defines,
                            const std::vector<std::string>& include_folders) {
  CudaSource source{.path = path, .text = Source::from_file(path).text()};
  source.flags.push_back("-I" + fs::absolute(path).parent_path().string());
  for (const std::string& folder : include_folders) source.flags.push_back("-I" + folder);
  for (const std::string& define : defines) source.flags.push_back("-D" + define);
  add_headers(source, fs::absolute(path), source.text, include_folders);
  return source;
}

std::string CudaSource::identity() const {
  std::string all = strf("{}\n{}\n{}\n{}", path, join(flags, "\n"), text.size(), text);
  for (const auto& [name, contents] : headers) all += strf("{}\n{}\n{}", name, contents.size(), contents);
  return all;
}

Signature CudaSource::signature_of(const std::string& declaration) const {
  size_t open = declaration.size();
  for (int depth = 0; open-- > 0 && (depth += declaration[open] == ')' ? 1 : declaration[open] == '(' ? -1 : 0) > 0;) {
  }
  const std::string function = declaration.substr(0, open).substr(declaration.starts_with("void ") ? 5 : 0);
  Signature signature{.name = join(words_of(function), "_")};
  for (const char* name : kLaunchDims) signature.symbols.push_back({name});
  const std::vector<std::string> types = list_at(declaration, open);
  const std::vector<std::string> names =
      parameter_names(text, words_of(function.substr(0, function.find('<'))).back(), types.size());
  if (types.size() > kMaxLaunchArguments)
    refuse("{}: kernel '{}' has more than {} parameters. Pass some through memory", path, function,
           kMaxLaunchArguments);
  for (size_t i = 0; i < types.size(); i++) {
    std::vector<std::string> words = words_of(types[i]);
    const bool read_only = std::erase(words, "const") > 0;
    std::erase(words, "volatile"), std::erase(words, "restrict");
    const auto stars = std::ranges::count(types[i], '*');
    const std::optional<DType> type =
        stars > 1 || types[i].find('&') != std::string::npos ? std::nullopt : element_type(join(words, " "));
    const bool named =
        is_identifier(names[i]) && !signature.find_symbol(names[i]) && !signature.find_parameter(names[i]);
    if (stars == 0 && !type)
      refuse(
          "{}: parameter {} of kernel '{}' has the type {}, which a launch cannot check. Pass its members one by one, "
          "or a pointer to it",
          path, i + 1, function, join(split(types[i], " "), " "));
    signature.parameters.push_back({.name = named ? names[i] : strf("argument_{}", i + 1),
                                    .type = type.value_or(DType::kU8),
                                    .role = stars == 0 || read_only ? Parameter::kInput : Parameter::kInout,
                                    .scalar = stars == 0,
                                    .unshaped = stars > 0});
  }
  return signature;
}

Plan cuda_plan(const Signature& signature, const std::string& entry) {
  Launch launch;
  for (size_t i = 0; i < kLaunchDims.size(); i++)
    (i < 3 ? launch.grid[i] : launch.block.emplace_back()) = Expr::named(kLaunchDims[i]);
  for (const Parameter& parameter : signature.parameters) launch.arguments.push_back(Expr::named(parameter.name));
  Plan plan{.entries = {{.name = entry}}, .launches = {launch}};
  plan.bind(signature);
  return plan;
}

}  // namespace kgen
