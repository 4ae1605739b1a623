// Drafts from a small model. It draws with the request's own settings and noise, so where its logits are near the
// target's it draws the same token, at any temperature.
#pragma once

#include "executor/speculation/drafter.h"

namespace kgen {

class ModelDrafter : public Drafter {
 public:
  /// `engine` is the small model's, and `most` the longest draft.
  ModelDrafter(Engine& engine, int64_t target_vocabulary, int64_t most)
      : engine_(engine), pages_(engine.pages()), target_vocabulary_(target_vocabulary), most_(most) {}

  int64_t offer(RequestId id, const Request& request, int64_t size) override;
  std::vector<std::vector<Token>> draft(std::span<const Order> orders) override;
  void learn(RequestId id, const DraftCounts& counts) override;
  void forget(RequestId id) override;
  void clear() override;

 private:
  /// A request's sequence has its id in the small model too.
  struct Reply {
    int64_t size = 0;          ///< Of the request, at its latest draft.
    std::vector<Token> draft;  ///< The sequence holds all but the last of these, tentatively.
    bool is_sound = true;      ///< Whether the logits of that draft were all finite.

    int64_t length = 3;   ///< Of the next draft.
    int64_t balance = 6;  ///< What its drafts have lately gained, in thirds of a plain pass.
    int64_t pause = 0;    ///< In tokens; the latest one.
    int64_t resumes_at = 0;
  };

  void settle(const Order& order);
  std::vector<Order> with_room(std::span<const Order> orders);
  Draw draw_after(const Request& request, std::span<const Token> earlier_drafts, int64_t position) const;
  void read_requests(std::span<const Order> orders);
  void collect(std::span<const Order> orders);

  Engine& engine_;
  Pages& pages_;
  int64_t target_vocabulary_;
  int64_t most_;
  std::map<RequestId, Reply> replies_;
};

}  // namespace kgen
