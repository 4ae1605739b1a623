#include "targets/pairing.h"
#include "test/common/tool.h"

namespace kgen::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

std::string names(const std::vector<const Target*>& list) {
  return join(list, " ", [](const Target* t) { return t->name(); });
}

// tile-ai/tilelang#2891
TEST(Targets, ReadTheSpellingsThatPeopleType) {
  for (const char* text : {"sm_86", "SM86", "86", "8.6", "compute_86", "8.6+PTX", "86-real", "86-virtual"})
    EXPECT_EQ(parse_target(text).name(), "sm_86") << text;
  EXPECT_EQ(names(parse_targets("120, 12.0;9.0a  SM_100F")), "sm_120 sm_90a sm_100f");
  EXPECT_EQ(names(parse_targets("ALL")), "sm_60 sm_61 sm_75 sm_80 sm_86 sm_89 sm_90 sm_90a sm_100 sm_120");
  for (const char* text : {"sm_80a", "sm_90f", "sm_52", "8", "", "sm_86x", "1.20"})
    EXPECT_THAT(failure_of([&] { parse_target(text); }), HasSubstr("unknown target")) << text;
}

TEST(Targets, PairWithTheLowestVersion) {
  for (const auto& [list, version] :
       std::map<std::string, std::string>{{"60 61 62", "5.0"},
                                          {"70", "6.0"},
                                          {"72", "6.1"},
                                          {"75", "6.3"},
                                          {"80", "7.0"},
                                          {"86", "7.1"},
                                          {"87", "7.4"},
                                          {"89 90", "7.8"},
                                          {"90a", "8.0"},
                                          {"100 100a 101 101a", "8.6"},
                                          {"120 120a", "8.7"},
                                          {"100f 103 103a 103f 120f 121 121a 121f", "8.8"},
                                          {"88 110 110a 110f", "9.0"}})
    for (const Target* target : parse_targets(list)) EXPECT_EQ(pair_for(*target).ptx.text(), version) << target->name();
  EXPECT_EQ(pair_for(parse_target("90"), {Feature::kBulkCopy}).ptx.text(), "8.0");
}

// paiml/trueno#188
TEST(Targets, APinnedVersionNeverChangesTheTarget) {
  EXPECT_THAT(failure_of([] { pair_for(parse_target("121"), {}, {.pinned = Version{8, 0}}); }),
              AllOf(HasSubstr("sm_121 needs PTX 8.8"), HasSubstr("8.0")));
  EXPECT_THAT(failure_of([] { parse_ptx_version("8.9"); }), HasSubstr("8.9"));
}

TEST(Targets, MinDriverCapsAtTheFirstDriverThatKnowsTheCard) {
  const PtxPolicy policy{.min_driver = parse_driver("520.61.05")};
  EXPECT_FALSE(usable_features(parse_target("90"), policy).has(Feature::kBulkCopy));
  EXPECT_EQ(pair_for(parse_target("120"), {Feature::kBulkCopy}, policy).ptx.text(), "8.7");
  EXPECT_EQ(parse_driver("12.6").ptx.text(), "8.5");
}

TEST(Targets, WhatRunsWhere) {
  EXPECT_THAT(names(candidates_for({10, 3})), testing::StartsWith("sm_103a sm_103f sm_103 "));
  EXPECT_TRUE(parse_target("100f").ptx_runs_on({10, 3}));
  EXPECT_FALSE(parse_target("100f").ptx_runs_on({12, 0}));
  EXPECT_FALSE(parse_target("90a").ptx_runs_on({10, 0}));
  EXPECT_TRUE(parse_target("80").cubin_runs_on({8, 9}));
  EXPECT_FALSE(parse_target("80").cubin_runs_on({8, 7}));
  EXPECT_EQ(names(with_exact_variants(parse_targets("90 120"))), "sm_90 sm_120 sm_90a");
}

}  // namespace
}  // namespace kgen::test
