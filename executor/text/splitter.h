// Cuts text into the words within which byte-level BPE merges.
#pragma once

#include <vector>

#include "executor/text/pattern.h"

namespace kgen {

class Splitter {
 public:
  /// By the value of 'tokenizer.ggml.pre'. Null for one that kgen lacks.
  static std::unique_ptr<Splitter> named(const std::string& name);
  static std::vector<std::string> names();

  /// Gives `take` each word, until it returns false. A byte that is not UTF-8 is a word of its own.
  using Take = std::function<bool(std::string_view)>;
  bool split(std::string_view text, const Take& take) const;

  bool like_llama3 = false;  ///< A word that is a token needs no merging, and texts start with BOS.

 private:
  bool cut(std::string_view text, size_t pattern, const Take& take) const;

  std::vector<Pattern> patterns_;  ///< Each cuts the last one's words further.
};

}  // namespace kgen
