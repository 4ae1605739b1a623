#include "executor/recurring_shapes.h"

#include <gtest/gtest.h>

namespace kgen {
namespace {

constexpr int64_t kMost = RecurringShapes::kMostChosen;

PassShape prompt(int64_t tokens) { return {.packed = true, .tokens = tokens, .sequences = 1}; }

/// What the last of so many uses changes. The others must choose nothing.
RecurringShapes::Change use_often(RecurringShapes& shapes, const PassShape& shape, int uses) {
  for (int use = 1; use < uses; use++) EXPECT_FALSE(shapes.use(shape).chosen);
  return shapes.use(shape);
}

TEST(RecurringShapes, DecodeIsChosenAtItsSecondUseAndAPromptAtItsThird) {
  RecurringShapes shapes;
  const PassShape decode{.tokens = 1, .sequences = 1, .rows = 1};
  EXPECT_FALSE(shapes.use(decode).chosen);
  EXPECT_TRUE(shapes.use(decode).chosen);
  EXPECT_FALSE(shapes.use(decode).chosen);
  EXPECT_TRUE(use_often(shapes, prompt(9), 3).chosen);
}

TEST(RecurringShapes, ASteadyLoadOfTooManyShapesDropsNone) {
  RecurringShapes shapes;
  int64_t chosen = 0;
  for (int64_t pass = 0; pass < 100'000; pass++) {
    const RecurringShapes::Change change = shapes.use(prompt(1 + pass % (kMost + 50)));
    ASSERT_FALSE(change.dropped);
    chosen += change.chosen ? 1 : 0;
  }
  EXPECT_EQ(chosen, kMost);
}

TEST(RecurringShapes, AStaleShapeGivesWayAndAnExpectedOneNever) {
  RecurringShapes shapes;
  EXPECT_TRUE(shapes.expect(prompt(1000)));
  EXPECT_FALSE(shapes.expect(prompt(1000)));
  for (int64_t tokens = 1; tokens <= kMost; tokens++) EXPECT_TRUE(use_often(shapes, prompt(tokens), 3).chosen);
  EXPECT_FALSE(use_often(shapes, prompt(2000), RecurringShapes::kUsesToReplace).chosen);

  for (uint64_t pass = 0; pass < RecurringShapes::kStaleAfter; pass++) shapes.use(prompt(1));
  EXPECT_EQ(use_often(shapes, prompt(2000), RecurringShapes::kUsesToReplace).dropped, prompt(2));
  EXPECT_TRUE(shapes.contains(prompt(2000)));
  EXPECT_TRUE(shapes.contains(prompt(1000)));
  EXPECT_FALSE(shapes.contains(prompt(2)));
}

}  // namespace
}  // namespace kgen
