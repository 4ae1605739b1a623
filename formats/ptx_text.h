// What can be read from PTX and cubins without compiling them.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace kgen {

/// The size in bytes of each parameter of each `.entry`.
std::map<std::string, std::vector<size_t>, std::less<>> entry_parameters(std::string_view ptx);

inline bool is_elf(std::string_view image) { return image.starts_with("\177ELF"); }

/// Whether an ELF file has all the bytes that its tables name. The driver takes no size, and would read past the end.
bool is_whole_elf(std::string_view image);

}  // namespace kgen
