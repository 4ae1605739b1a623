// The pages and the prefix tree, against a model of what the card's memory would hold.
#include "executor/cache/pages.h"

#include <gtest/gtest.h>

#include <random>
#include <ranges>

namespace kgen::test {
namespace {

/// Each place of the memory holds a hash of all the tokens up to its own, so a wrong page or state shows.
class Memory {
 public:
  explicit Memory(const Capacity& capacity) : capacity_(capacity), pages(capacity) {}

  void run(const std::vector<Pages::Growth>& pass, const std::map<SequenceId, std::vector<Token>>& texts) {
    const std::vector<Pages::Move> moves = pages.extend(pass);
    for (size_t i = 0; i < pass.size(); i++) {
      const SequenceId id = pass[i].sequence;
      const std::vector<uint64_t> hashes = hashes_of(texts.at(id));
      const int64_t end = pages.length(id);
      const int64_t first = end - pass[i].tokens;
      for (size_t pool = 0; pool < capacity_.windows.size(); pool++) {
        const int64_t window = capacity_.windows[pool];
        for (int64_t at = window == 0 ? 0 : std::max<int64_t>(first - window + 1, 0); at < end; at++) {
          const int32_t page = pages.table(id, static_cast<int64_t>(pool)).at(at / kPageTokens);
          ASSERT_GE(page, 0);
          uint64_t& place = caches_[{pool, page * kPageTokens + at % kPageTokens}];
          if (at >= first) place = hashes[at + 1];
          ASSERT_EQ(place, hashes[at + 1]);
        }
      }
      if (!capacity_.recurrent) continue;
      ASSERT_EQ(moves[i].from < 0 ? 0 : states_.at(moves[i].from), hashes[first]);
      for (size_t j = 0; j < pass.size(); j++)
        ASSERT_TRUE(i == j || (moves[i].to != moves[j].from && moves[i].to != moves[j].to));
      states_[moves[i].to] = hashes[end];
    }
  }

 private:
  static std::vector<uint64_t> hashes_of(const std::vector<Token>& tokens) {
    std::vector<uint64_t> hashes = {0};
    for (const Token token : tokens) hashes.push_back(hashes.back() * 1000003 + token + 1);
    return hashes;
  }

  const Capacity& capacity_;
  std::map<std::pair<size_t, int64_t>, uint64_t> caches_;
  std::map<int32_t, uint64_t> states_;

 public:
  Pages pages;
};

/// The same capacity for a model with full attention, for one with windows, and for a recurrent one.
std::vector<Capacity> of_each_kind(const Capacity& paged, int64_t checkpoints) {
  Capacity windowed = paged;
  windowed.windows = {0, 8, 100};
  Capacity recurrent = paged;
  recurrent.recurrent = true;
  recurrent.checkpoints = checkpoints;
  return {paged, windowed, recurrent};
}

/// Sequences come, grow and go at random. Their pages are of two kinds, so many start alike.
int64_t resumed_in_a_crowd(const Capacity& capacity) {
  Memory memory(capacity);
  Pages& pages = memory.pages;
  std::mt19937 random(1);
  std::map<SequenceId, std::vector<Token>> texts;
  int64_t resumed = 0;
  for (SequenceId step = 1; step <= 800 && !testing::Test::HasFatalFailure(); step++) {
    if (std::ssize(texts) < capacity.sequences) {
      std::vector<Token>& text = texts[step];
      for (size_t page = 0, count = 1 + random() % 7; page < count; page++)
        text.insert(text.end(), kPageTokens, random() % 4 == 0 ? 1 : 0);
      text.resize(text.size() + 1 + random() % 9, 2);
      pages.resume(step, text);
      resumed += pages.length(step);
    }
    std::vector<Pages::Growth> pass;
    std::vector<SequenceId> leaving;
    int64_t room = pages.whole().available();
    for (const auto& [id, text] : texts) {
      const int64_t length = pages.length(id);
      const int64_t to_page_end = kPageTokens - length % kPageTokens;
      const int64_t count =
          std::min({std::ssize(text) - length, to_page_end, static_cast<int64_t>(1 + random() % 200)});
      if (count == 0 || pages.needed(id, count) > room || random() % 30 == 0) {
        leaving.push_back(id);
        continue;
      }
      room -= pages.needed(id, count);
      const auto checkpoint = static_cast<Checkpoint>(length % kPageTokens == 0 ? random() % 3 : 0);
      if (random() % 4 != 0) pass.push_back({.sequence = id, .tokens = count, .checkpoint = checkpoint});
    }
    memory.run(pass, texts);
    for (const auto& [id, text] : texts)
      if (random() % 2 == 0) pages.share(id, std::span(text).first(pages.length(id)));
    for (const SequenceId id : leaving) {
      pages.release(id);
      texts.erase(id);
    }
  }
  for (const SequenceId id : std::views::keys(texts)) pages.release(id);
  EXPECT_EQ(pages.whole().available(), pages.whole().size());
  pages.clear();
  EXPECT_EQ(pages.whole().free_count(), pages.whole().size());
  return resumed;
}

TEST(Pages, EverySequenceSeesItsOwnPastInATightCache) {
  for (const int64_t context : {20 * kPageTokens, 60 * kPageTokens}) {
    const Capacity paged{.context = context, .chunk = 4 * kPageTokens, .sequences = 4};
    for (const Capacity& capacity : of_each_kind(paged, /*checkpoints=*/3))
      EXPECT_GT(resumed_in_a_crowd(capacity), 1000);
  }
}

/// Each sequence reads what it lacks and some guesses, in one pass or two, and then keeps some of the guesses.
int64_t rejected_in_a_crowd(const Capacity& capacity) {
  Memory memory(capacity);
  Pages& pages = memory.pages;
  std::mt19937 random(1);
  std::map<SequenceId, std::vector<Token>> texts;
  int64_t rejected = 0;
  for (SequenceId step = 1; step <= 600 && !testing::Test::HasFatalFailure(); step++) {
    if (std::ssize(texts) < capacity.sequences) {
      texts[step].assign(1 + random() % 130, 0);
      pages.resume(step, std::span(texts[step]).first(texts[step].size() - 1));
    }
    std::map<SequenceId, std::vector<Token>> guessed = texts;
    std::array<std::vector<Pages::Growth>, 2> passes;
    for (auto& [id, text] : guessed) {
      const int64_t length = pages.length(id);
      const auto guesses = static_cast<int64_t>(std::ssize(text) - length > 30 ? 0 : random() % 30);
      const int64_t later = guesses * static_cast<int64_t>(random() % 3) / 2;
      text.insert(text.end(), guesses, random() % 8 == 0 ? 1 : 0);
      passes[0].push_back({.sequence = id,
                           .tokens = std::ssize(text) - length - later,
                           .checkpoint = length % kPageTokens == 0 ? Checkpoint::kPassing : Checkpoint::kNone,
                           .tentative = guesses > 0});
      if (later > 0) passes[1].push_back({.sequence = id, .tokens = later, .tentative = true});
    }
    for (const std::vector<Pages::Growth>& pass : passes) memory.run(pass, guessed);
    for (auto& [id, text] : texts) {
      const size_t guesses = guessed.at(id).size() - text.size();
      const size_t kept = std::min<size_t>(random() % 20, guesses);
      rejected += static_cast<int64_t>(guesses - kept);
      text.insert(text.end(), kept, guessed.at(id).back());
      pages.settle(id, std::ssize(text));
      pages.share(id, std::span(text).first(pages.length(id)));
      text.push_back(0);
    }
    std::erase_if(texts, [&](const auto& entry) {
      const bool leaves = entry.second.size() > 500 || random() % 60 == 0;
      if (leaves) pages.release(entry.first);
      return leaves;
    });
  }
  pages.clear();
  EXPECT_EQ(pages.whole().free_count(), pages.whole().size());
  EXPECT_EQ(pages.spare_states(), capacity.state_slots() - capacity.sequences);
  return rejected;
}

TEST(Pages, RejectedTokensLeaveNoTrace) {
  const Capacity paged{.context = 20 * kPageTokens, .chunk = 5 * kPageTokens, .sequences = 2};
  for (const Capacity& capacity : of_each_kind(paged, /*checkpoints=*/5))
    EXPECT_GT(rejected_in_a_crowd(capacity), 1000);
}

TEST(Pages, TheStalestPrefixGoesFirstAndFromItsEnd) {
  const Capacity capacity{.context = 4 * kPageTokens, .chunk = 4 * kPageTokens};
  Pages pages(capacity);
  const auto read = [&](Token token, int64_t count) {
    const std::vector<Token> text(count * kPageTokens, token);
    const int64_t cached = pages.resume(1, text);
    pages.extend({{{.sequence = 1, .tokens = std::ssize(text) - cached}}});
    pages.share(1, text);
    pages.release(1);
    return cached / kPageTokens;
  };
  read(7, 2);
  read(8, 2);
  EXPECT_EQ(read(7, 2), 2);
  read(9, 1);
  EXPECT_EQ(read(7, 2), 2);
  EXPECT_EQ(read(8, 2), 1);
}

}  // namespace
}  // namespace kgen::test
