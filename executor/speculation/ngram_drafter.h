// Drafts from the request's own tokens: where a reply repeats an earlier passage, it guesses that it will go on so.
#pragma once

#include "executor/speculation/drafter.h"
#include "executor/speculation/ngram_index.h"

namespace kgen {

class NgramDrafter : public Drafter {
 public:
  /// `most` is the longest draft.
  explicit NgramDrafter(int64_t most) : most_(most) {}

  int64_t offer(RequestId id, const Request& request, int64_t size) override;
  std::vector<std::vector<Token>> draft(std::span<const Order> orders) override;
  void learn(RequestId id, const DraftCounts& counts) override;
  void forget(RequestId id) override { replies_.erase(id); }
  void clear() override { replies_.clear(); }

 private:
  struct Reply {
    NgramIndex index;
    int64_t needed = 8;  ///< The shortest match that is trusted.
    int64_t length = 7;  ///< Of the next draft.
  };

  int64_t most_;
  std::map<RequestId, Reply> replies_;
};

}  // namespace kgen
