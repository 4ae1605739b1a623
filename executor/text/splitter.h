// Cuts text into the words within which byte-level BPE merges.
#pragma once

#include <memory>
#include <string>
#include <vector>

namespace kgen {

class Splitter {
 public:
  /// By the value of 'tokenizer.ggml.pre'. Null for one that kgen lacks.
  static std::unique_ptr<Splitter> named(const std::string& name);

  /// A byte that is not UTF-8 is a word of its own.
  std::vector<std::string_view> split(std::string_view text) const;

  bool like_llama3 = false;  ///< A word that is a token needs no merging, and texts start with BOS.

 private:
  struct Pattern;
  std::vector<std::shared_ptr<const Pattern>> patterns_;  ///< Each cuts the last one's words further.
};

}  // namespace kgen
