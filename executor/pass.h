// From the sequences of a pass to its shape and its table.
#pragma once

#include "executor/cache/pages.h"
#include "executor/draw.h"
#include "executor/model/table.h"

namespace kgen {

/// A guess of a sequence's next token.
struct Draft {
  Token token;
  Draw draw;  ///< Of the token after it.
};

/// One sequence's part of a pass.
struct Feed {
  SequenceId sequence;
  std::span<const Token> tokens;
  /// In place of `tokens`: one token, the pick of this row of the pass before. The host need not have seen it.
  std::optional<int64_t> earlier_row;
  std::optional<Draw> draw;  ///< With this, its last token gets a row of logits and a pick.
  Checkpoint checkpoint = Checkpoint::kNone;
  /// They follow `tokens`, which must have a draw, and each gets a row too.
  std::vector<Draft> drafts;
  bool tentative = false;  ///< As in Pages::Growth.

  int64_t count() const { return (earlier_row ? 1 : std::ssize(tokens)) + std::ssize(drafts); }
  int64_t rows() const { return draw ? 1 + std::ssize(drafts) : 0; }
  const Draw& draw_of(int64_t row) const { return row == 0 ? *draw : drafts[row - 1].draw; }
};

/// Passes of up to this many tokens are padded, so that a few graphs serve them all. A longer one keeps the card busy
/// for longer than the host takes to launch it.
constexpr int64_t kMostPaddedTokens = 512;

/// Pads the counts of a pass whose longest sequence will have `length` tokens.
PassShape padded(PassShape shape, int64_t length, const Capacity& capacity);

/// Of feeds that `pages` has not been extended by. With no `sampling_stages`, every row is taken as greedy.
PassShape shape_of(std::span<const Feed> feeds, const Pages& pages, const Capacity& capacity, bool sampling_stages);

class Table {
 public:
  Table() = default;
  /// Of feeds that `pages` has been extended by.
  Table(const PassShape& shape, std::span<const Feed> feeds, std::span<const Pages::Move> moves, const Pages& pages,
        const Capacity& capacity);
  /// For more rows of the latest pass: those of its tokens from `first` on.
  Table(const PassShape& shape, int64_t first, const Capacity& capacity);

  const std::vector<int32_t>& words() const { return words_; }
  /// As the plan's `advance` does. It leaves the padding, which on the card goes up too, and stays negative.
  void advance();

 private:
  Table(const PassShape& shape, const Capacity& capacity);
  template <class T>
  void put(std::string_view field, int64_t index, T value);
  std::span<int32_t> list(std::string_view field, int64_t pool = 0);
  void put_row(int64_t row, int64_t token, const Draw& draw);
  void put_edit(int64_t index, int32_t row, const Edit& edit);

  TableLayout layout_{{}, 0};
  int64_t vocabulary_ = 0;
  std::vector<int32_t> words_;
};

}  // namespace kgen
