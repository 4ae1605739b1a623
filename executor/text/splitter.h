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

  /// Gives `take` each word, until it returns false. The text must be UTF-8.
  using Take = std::function<bool(std::string_view)>;
  void split(std::string_view text, const Take& take) const { cut(text, 0, take); }

  // These go by the splitter's name too.
  bool keeps_whole_words = false;  ///< A word that is a token needs no merging.
  bool usually_adds_bos = false;   ///< For a file that does not say.

 private:
  bool cut(std::string_view text, size_t pattern, const Take& take) const;

  std::vector<Pattern> patterns_;  ///< Each cuts the last one's words further.
};

}  // namespace kgen
