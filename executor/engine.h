// Runs sequences of tokens through a network: chunked prefill and batched decode, replayed as graphs.
#pragma once

#include <deque>

#include "executor/model/network.h"
#include "executor/pages.h"

namespace kgen {

class Engine {
 public:
  Engine(const Model& model, const ModelOptions& options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  const Model& model() const { return model_; }
  const Network& network() const { return network_; }
  const Pages& pages() const { return pages_; }
  int64_t sequences() const { return options_.sequences; }
  int64_t vocabulary() const { return network_.vocabulary(); }
  /// Forgets all but the first `length` tokens, or all of them where the model's states cannot go back that far.
  void truncate(SequenceId sequence, int64_t length) { pages_.truncate(sequence, length); }
  /// Refuses an id that is out of range, and says where it is.
  void check_tokens(std::span<const Token> tokens) const;

  struct Feed {
    SequenceId sequence;
    std::span<const Token> tokens;
    bool picks;  ///< Whether its last token gets a row of logits.
  };
  /// Appends up to one chunk of tokens in all. Returns at once; with any row of logits, `collect` follows.
  void start_prefill(std::span<const Feed> feeds);
  /// Appends one token to each sequence. With no `tokens` they are the last pass's picks, which then never leave the
  /// card, and the host need not have seen them. At most two passes may wait to be collected.
  void start_decode(std::span<const SequenceId> sequences, std::span<const Token> tokens);
  /// The likeliest token of each row of the oldest pass. Refuses logits that are not finite.
  std::vector<Token> collect();
  /// Waits for the passes that have not been collected, and drops their results.
  void discard();
  /// Of the latest pass.
  void read_logits(int64_t row, int64_t count, float* to) const;

  /// Appends any number of tokens, and returns the pick after the last.
  Token prefill(SequenceId sequence, std::span<const Token> tokens);
  /// Runs a sequence of its own, and gives `take` the logits after each token.
  void score(std::span<const Token> tokens, const std::function<void(int64_t index, std::span<const float>)>& take);

  /// The passes so far that were launched kernel by kernel, or that first captured their graph.
  uint64_t cold_passes() const { return cold_passes_; }

  /// For the profiler: the latest pass, and a way to run anything after it.
  const PassShape& last_shape() const { return shape_; }
  const std::vector<int64_t>& last_lengths() const { return lengths_; }
  void restore_table();

 private:
  void check_room(std::span<const Feed> feeds) const;
  void start(std::span<const Feed> feeds, bool decode);
  void fill_table(std::span<const Feed> feeds);
  void upload_table(const std::vector<int32_t>& table);
  void score_rows(int64_t first, int64_t count, float* logits);
  void run();
  void hand_over(const Card& from, const Card& to);
  const Card& last_card() const { return network_.cards().back(); }
  void await_picks(const PassShape& shape);

  const Model& model_;
  ModelOptions options_;
  Network network_;
  Pages pages_;
  Stream reader_;
  std::array<Event, 2> picked_;
  PassShape shape_;
  std::vector<int64_t> lengths_;  ///< Of its sequences.
  std::deque<PassShape> uncollected_;
  std::vector<int32_t> table_, table_on_card_;
  std::vector<char> staging_;  ///< For what goes from one card to the next.

  struct Replay {
    std::vector<Graph> graphs;  ///< One for each card, once they are captured.
    uint64_t used = 0;
  };
  std::map<PassShape, Replay> replays_;
  uint64_t passes_ = 0;
  uint64_t cold_passes_ = 0;
};

}  // namespace kgen
