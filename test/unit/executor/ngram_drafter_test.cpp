// Drafts from n-grams, replayed against texts whose next tokens are known.
#include "executor/speculation/ngram_drafter.h"

#include <gmock/gmock.h>

#include <random>

namespace kgen::test {
namespace {

using testing::ElementsAre;

std::vector<Token> random_text(size_t size, unsigned seed, unsigned vocabulary = 50000) {
  std::mt19937 random(seed);
  std::vector<Token> text(size);
  for (Token& token : text) token = static_cast<Token>(random() % vocabulary);
  return text;
}

struct Replay {
  int64_t plain_passes = 0;
  std::vector<int64_t> lengths;  ///< Of the drafts.
};

Replay replay(const std::vector<Token>& prompt, std::span<const Token> reply) {
  NgramDrafter drafter(31);
  Request request{.prompt = prompt};
  Replay result;
  while (!reply.empty()) {
    const int64_t count = std::min(drafter.offer(1, request, std::ssize(request.prompt)), std::ssize(reply) - 1);
    int64_t accepted = 0;
    if (count > 0) {
      const std::vector<Token> draft = drafter.draft({{{.id = 1, .request = &request, .count = count}}})[0];
      accepted = std::ranges::mismatch(draft, reply).in1 - draft.begin();
      drafter.learn(1, {.drafted = count, .accepted = accepted});
      result.lengths.push_back(count);
    } else {
      result.plain_passes++;
    }
    std::ranges::copy(reply.first(accepted + 1), std::back_inserter(request.prompt));
    reply = reply.subspan(accepted + 1);
  }
  return result;
}

TEST(NgramIndex, TheLongerMatchWinsOverTheLaterOne) {
  const std::vector<Token> text = {1, 2, 3, 4, 50, 51, 9, 3, 4, 60, 1, 2, 3, 4};
  NgramIndex index;
  index.extend(text);
  EXPECT_EQ(index.matched(), 4);
  EXPECT_THAT(index.guess(text, 2), ElementsAre(50, 51));
}

TEST(NgramIndex, ALoopIsGuessedPastTheEnd) {
  const std::vector<Token> text = {9, 1, 2, 3, 1, 2};
  NgramIndex index;
  index.extend(text);
  EXPECT_THAT(index.guess(text, 5), ElementsAre(3, 1, 2, 3, 1));
}

TEST(NgramIndex, ItFindsTheStartOfALongTextThatGrewTokenByToken) {
  std::vector<Token> text = random_text(100000, 1);
  const std::vector<Token> start(text.begin(), text.begin() + 24);
  text.insert(text.end(), start.begin(), start.begin() + 20);
  NgramIndex index;
  for (size_t size = 1; size <= text.size(); size++) index.extend(std::span(text).first(size));
  EXPECT_EQ(index.matched(), 20);
  EXPECT_THAT(index.guess(text, 4), testing::ElementsAreArray(std::span(start).last(4)));
}

TEST(NgramDrafter, DraftsGrowWhileTheyHit) {
  const std::vector<Token> page = random_text(128, 1);
  const Replay copy = replay(page, page);
  EXPECT_LE(copy.plain_passes, 9);
  ASSERT_GE(copy.lengths.size(), 4);
  EXPECT_THAT(std::span(copy.lengths).first(4), ElementsAre(7, 15, 31, 31));
}

TEST(NgramDrafter, AnEditCostsAFewPasses) {
  const std::vector<Token> page = random_text(400, 1);
  std::vector<Token> edited = page;
  for (size_t place = 39; place < edited.size(); place += 40) edited[place]++;
  const Replay rewrite = replay(page, edited);
  EXPECT_LE(rewrite.plain_passes + std::ssize(rewrite.lengths), 400 / 6);
}

TEST(NgramDrafter, ANewTextGetsNoDrafts) {
  EXPECT_THAT(replay(random_text(400, 1), random_text(400, 2)).lengths, testing::IsEmpty());
}

TEST(NgramDrafter, MatchesThatProveNothingAreSoonIgnored) {
  // With two tokens, a match of 8 or more is always there, and half of all guesses are wrong.
  EXPECT_LE(replay(random_text(4000, 1, 2), random_text(2000, 2, 2)).lengths.size(), 20);
}

}  // namespace
}  // namespace kgen::test
