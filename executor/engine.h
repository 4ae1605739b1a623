// Runs passes through a network, up to one ahead of the host, and reads their picks.
#pragma once

#include "executor/graphs.h"
#include "executor/pass.h"

namespace kgen {

struct DraftModel;

class Engine {
 public:
  Engine(const Model& model, const ModelOptions& options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  const Model& model() const { return model_; }
  const ModelOptions& options() const { return options_; }
  const Network& network() const { return network_; }
  Pages& pages() { return pages_; }
  const Pages& pages() const { return pages_; }
  /// That of the model that drafts for this one, or null.
  Engine* draft_engine() const;
  int64_t vocabulary() const { return network_.vocabulary(); }
  /// Refuses an id that is out of range, and says where it is.
  void check_tokens(std::span<const Token> tokens) const;

  /// Appends up to one chunk of tokens in all, and returns at once. At most two passes may wait to be collected.
  void start(std::span<const Feed> feeds);
  /// Whether a pass may start before the latest one is collected. It may not while the host has yet to draw from the
  /// logits, which it would replace, nor while it does not know which drafts are accepted.
  bool can_run_ahead() const;
  /// Waits for the oldest pass, and gives a pick for each row of its feeds.
  std::vector<RowPick> collect();
  /// What to say of a pick whose logit is not finite; empty for any other.
  std::string fault_of(const RowPick& pick) const;
  /// Waits for the passes that have not been collected, and drops their results.
  void discard();
  /// Of the latest pass.
  void read_logits(int64_t row, int64_t count, float* to) const;

  /// Appends any number of tokens, and returns the likeliest after the last.
  Token prefill(SequenceId sequence, std::span<const Token> tokens);
  /// Runs a sequence of its own, and gives `take` the logits after each token.
  void score(std::span<const Token> tokens, const std::function<void(int64_t index, std::span<const float>)>& take);
  /// `collect`, which refuses logits that are not finite.
  std::vector<RowPick> collect_finite();

  /// The passes so far that were launched kernel by kernel.
  uint64_t cold_passes() const { return cold_passes_; }
  /// Waits for the graphs that are being captured.
  void finish_captures() { graphs_.finish(); }
  int64_t graph_count() const { return graphs_.count(); }

  /// For the profiler: the latest pass, and a way to run anything after it.
  const PassShape& last_shape() const { return shape_; }
  const std::vector<int64_t>& last_lengths() const { return lengths_; }
  void restore_table();

 private:
  struct Row {
    Draw draw;
    int64_t position = 0;
    Token newest = -1;  ///< Its own token. The host has seen that wherever it must draw.
  };
  struct Flight {
    PassShape shape;
    std::vector<Row> rows;
  };

  bool samples_on_card() const { return network_.plan().sampling.has_value(); }
  const Card& last_card() const { return network_.cards().back(); }
  void expect_short_prompts();
  void expect_verification();
  void check_room(std::span<const Feed> feeds) const;
  void place_ids(std::span<const Feed> feeds, const PassShape& shape);
  void upload(const Table& table);
  void run();
  void hand_over(const Card& from, const Card& to);
  void await(Flight flight);
  RowPick pick_of(const Flight& flight, size_t index) const;
  void score_rows(int64_t first, int64_t count, float* logits);

  const Model& model_;
  ModelOptions options_;
  std::unique_ptr<DraftModel> draft_model_;  ///< It is loaded first, since the network may take all that is left.
  Network network_;
  Pages pages_;
  Graphs graphs_;
  Stream reader_;
  std::array<Event, 2> picked_;
  std::unique_ptr<PickRecord> record_ = std::make_unique<PickRecord>();  ///< Of the pass that was collected last.
  PassShape shape_;
  std::vector<int64_t> lengths_;  ///< Of its sequences.
  std::deque<Flight> flights_;
  Table table_;
  Table table_on_card_;        ///< Empty if the next pass must write it in any case.
  std::vector<char> staging_;  ///< For what goes from one card to the next.
  uint64_t cold_passes_ = 0;
};

}  // namespace kgen
