#include "executor/stop_strings.h"

#include <gtest/gtest.h>

namespace kgen::test {
namespace {

TEST(StopStrings, EndTheTextWhereverItIsCut) {
  const std::string text = "a aab aaab tail";
  for (size_t cut = 0; cut <= text.size(); cut++) {
    StopStrings stops({"tail", "aaab"});
    std::string shown = stops.add(text.substr(0, cut));
    shown += stops.add(text.substr(cut));
    EXPECT_EQ(shown + stops.finish(), "a aab ");
    EXPECT_TRUE(stops.found());
  }
}

TEST(StopStrings, HoldBackOnlyWhatMayStartOne) {
  StopStrings stops({"</s>"});
  EXPECT_EQ(stops.add("1 </"), "1 ");
  EXPECT_EQ(stops.add("b> <"), "</b> ");
  EXPECT_FALSE(stops.found());
  EXPECT_EQ(stops.finish(), "<");
}

}  // namespace
}  // namespace kgen::test
