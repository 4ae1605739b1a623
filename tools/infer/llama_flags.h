// llama.cpp spells many long flags with one dash, which the parser would read as a letter and its value.
#pragma once

#include <string>
#include <vector>

namespace kgen {

/// The arguments with those flags in their long form. Refuses, by name, the ones that kgen lacks.
std::vector<std::string> with_long_flags(std::vector<std::string> arguments);

}  // namespace kgen
