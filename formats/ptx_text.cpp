#include "formats/ptx_text.h"

#include <elf.h>

#include "support/bytes.h"

namespace kgen {
namespace {

std::string without_comments(std::string_view text) {
  std::string result;
  for (size_t i = 0; i < text.size(); i++) {
    if (text.substr(i).starts_with("//")) i = std::min(text.find('\n', i), text.size() - 1);
    if (text.substr(i).starts_with("/*"))
      i = std::min(text.find("*/", i), text.size() - 2) + 1, result += ' ';
    else
      result += text[i];
  }
  return result;
}

/// From ".param .align 8 .b8 name[24]" or ".param .u64 name".
size_t parameter_bytes(const std::string& declaration) {
  size_t bytes = 0;
  for (const std::string& word : split(declaration, " \t\r\n.["))
    if (const int64_t bits = parse_integer(std::string_view(word).substr(1)).value_or(0);
        bytes == 0 && word.find_first_of("bsuf") == 0)
      bytes = bits / 8;
  const std::vector<std::string> parts = split(declaration, "[]");
  return parts.size() > 1 ? bytes * parse_integer(parts[1]).value_or(1) : bytes;
}

}  // namespace

std::map<std::string, std::vector<size_t>, std::less<>> entry_parameters(std::string_view ptx) {
  constexpr std::string_view kEntry = ".entry";
  const std::string text = without_comments(ptx);
  std::map<std::string, std::vector<size_t>, std::less<>> entries;
  for (size_t at = text.find(kEntry); at != std::string::npos;) {
    const size_t open = text.find_first_of("({", at);
    const size_t close = open == std::string::npos || text[open] == '{' ? open : text.find(')', open);
    if (close == std::string::npos) break;
    const std::vector<std::string> words = split(std::string_view(text).substr(at, open - at), " \t\r\n");
    std::vector<size_t>& sizes = entries[words.size() > 1 ? words[1] : ""];
    for (const std::string& declaration : split(std::string_view(text).substr(open, close - open), "(,"))
      if (declaration.find(".param") != std::string::npos) sizes.push_back(parameter_bytes(declaration));
    at = text.find(kEntry, close);
  }
  return entries;
}

bool is_whole_elf(std::string_view image) {
  const auto holds = [&](uint64_t offset, uint64_t bytes) {
    return offset <= image.size() && bytes <= image.size() - offset;
  };
  if (!holds(0, sizeof(Elf64_Ehdr))) return false;
  const auto header = read_as<Elf64_Ehdr>(image.data());
  if (!holds(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr)) ||
      !holds(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr)))
    return false;
  for (size_t i = 0; i < header.e_shnum; i++) {
    const auto section = read_as<Elf64_Shdr>(image.data() + header.e_shoff + i * sizeof(Elf64_Shdr));
    if (section.sh_type == SHT_PROGBITS && !holds(section.sh_offset, section.sh_size)) return false;
  }
  return true;
}

}  // namespace kgen
