#include "tools/infer/llama_flags.h"

#include <algorithm>
#include <map>
#include <set>

#include "support/text.h"
#include "tools/cli/command.h"

namespace kgen {
namespace {

bool is_a_word_with_one_dash(const std::string& argument) {
  if (argument.size() < 3 || argument[0] != '-' || argument[1] == '-') return false;
  // A prompt or a file's name may follow its letter with no space.
  static const std::set<std::string> kLikeThose = {"-fa", "-fit", "-fitc", "-fitt", "-pg", "-pps", "-ptc"};
  if (argument[1] == 'p' || argument[1] == 'f') return kLikeThose.contains(argument);
  return argument.find_first_not_of("abcdefghijklmnopqrstuvwxyz-") == std::string::npos;
}

}  // namespace

std::vector<std::string> with_long_flags(std::vector<std::string> arguments) {
  static const std::map<std::string, std::string> kSpellings = {
      {"-sys", "--system-prompt"}, {"-ctk", "--cache-type-k"}, {"-ctv", "--cache-type-v"},
      {"-np", "--parallel"},       {"-ub", "--ubatch-size"},   {"-ngl", "--n-gpu-layers"},
      {"-ts", "--tensor-split"},   {"-to", "--timeout"},       {"-md", "--model-draft"}};
  static const std::set<std::string> kTakeAnyText = {"-p",     "--prompt", "--system-prompt",  "-f",
                                                     "--file", "-r",       "--reverse-prompt", "--stop"};
  for (size_t i = 0; i < arguments.size(); i++) {
    std::string& argument = arguments[i];
    if (kSpellings.contains(argument)) argument = kSpellings.at(argument);
    if (is_a_word_with_one_dash(argument))
      throw Exit{kBadUsage,
                 strf("there is no flag {}. Of llama.cpp's flags with one dash, kgen has {}", printable(argument),
                      join(kSpellings, ", ", [](const auto& entry) { return entry.first; }))};
    if (kTakeAnyText.contains(argument)) i++;
  }
  return arguments;
}

}  // namespace kgen
