// An op's definition, lowering and reference are found by its name, so only a test can tell that one is missing.
#include "compiler/schedules/schedules.h"
#include "ir/reference/reference.h"
#include "test/common/tool.h"

namespace kgen::test {
namespace {

TEST(Definitions, EveryOpHasALoweringOrExpands) {
  for (const OpDef& op : all_ops()) EXPECT_TRUE(has_lowering(op) || op.expand) << op.name;
}

TEST(Definitions, EveryOpHasAReference) {
  for (const OpDef& op : all_ops()) EXPECT_TRUE(has_reference(op)) << op.name;
}

TEST(Definitions, EveryOpIsInTheManual) {
  const std::vector<std::string> words = split(read_file(source_path("docs/language.md"), SIZE_MAX), " \n`(),\\");
  for (const OpDef& op : all_ops())
    EXPECT_TRUE(op.access == Access::kLeaf || std::ranges::count(words, op.name) > 0) << op.name;
}

TEST(Definitions, SchedulesNameRealKnobs) {
  for (const Schedule& schedule : schedule_table().rows)
    for (const std::string_view knob : schedule.knobs)
      EXPECT_EQ(std::ranges::count(knobs(), knob, &Knob::name), 1) << schedule.name << ": " << knob;
}

}  // namespace
}  // namespace kgen::test
