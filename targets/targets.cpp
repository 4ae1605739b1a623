#include "targets/targets.h"

#include <algorithm>
#include <array>

#include "support/error.h"

namespace kgen {
namespace {

using enum Feature;
using enum Target::Kind;

constexpr std::array<FeatureInfo, static_cast<size_t>(kCount)> kFeatures = {{
    {"base", {5, 0}},
    {"warp-sync", {6, 0}},
    {"dp4a", {5, 0}},
    {"mma", {6, 5}},
    {"wide-mma", {7, 0}},
    {"async-copy", {7, 0}},
    {"bf16", {7, 0}},
    {"fp8", {8, 4}},
    {"dependent-launch", {7, 8}},
    {"bulk-copy", {8, 0}},
    {"wgmma", {8, 0}},
}};

constexpr Features kSm60 = {kBase, kWarpSync};
constexpr Features kSm61 = kSm60 | Features{kDp4a};
constexpr Features kSm75 = kSm61 | Features{kMma};
constexpr Features kSm80 = kSm75 | Features{kWideMma, kAsyncCopy, kBf16};
constexpr Features kSm89 = kSm80 | Features{kFp8};
constexpr Features kSm90 = kSm89 | Features{kDependentLaunch, kBulkCopy};
constexpr Features kSm90a = kSm90 | Features{kWgmma};

// clang-format off
constexpr auto kTargets = std::to_array<Target>({
  //               PTX     features  KiB/SM  KiB/block  SMs  threads/SM  all    Tegra  dropped
    {60,  kPlain,  {5, 0}, kSm60,    64,     48,        56,  2048,       true,  false, 13},
    {61,  kPlain,  {5, 0}, kSm61,    96,     48,        28,  2048,       true,  false, 13},
    {62,  kPlain,  {5, 0}, kSm61,    64,     48,        2,   2048,       false, true,  13},
    {70,  kPlain,  {6, 0}, kSm61,    96,     96,        80,  2048,       false, false, 13},
    {72,  kPlain,  {6, 1}, kSm61,    96,     96,        8,   2048,       false, true,  13},
    {75,  kPlain,  {6, 3}, kSm75,    64,     64,        40,  1024,       true},
    {80,  kPlain,  {7, 0}, kSm80,    164,    163,       108, 2048,       true},
    {86,  kPlain,  {7, 1}, kSm80,    100,    99,        68,  1536,       true},
    {87,  kPlain,  {7, 4}, kSm80,    164,    163,       16,  1536,       false, true},
    {88,  kPlain,  {9, 0}, kSm80,    100,    99,        12,  1536,       false, true},
    {89,  kPlain,  {7, 8}, kSm89,    100,    99,        76,  1536,       true},
    {90,  kPlain,  {7, 8}, kSm90,    228,    227,       132, 2048,       true},
    {90,  kExact,  {8, 0}, kSm90a,   228,    227,       132, 2048,       true},
    {100, kPlain,  {8, 6}, kSm90,    228,    227,       148, 2048,       true},
    {100, kFamily, {8, 8}, kSm90,    228,    227,       148, 2048},
    {100, kExact,  {8, 6}, kSm90,    228,    227,       148, 2048},
    {101, kPlain,  {8, 6}, kSm90,    228,    227,       20,  1536,       false, true,  13},
    {101, kFamily, {8, 8}, kSm90,    228,    227,       20,  1536,       false, true,  13},
    {101, kExact,  {8, 6}, kSm90,    228,    227,       20,  1536,       false, true,  13},
    {103, kPlain,  {8, 8}, kSm90,    228,    227,       148, 2048},
    {103, kFamily, {8, 8}, kSm90,    228,    227,       148, 2048},
    {103, kExact,  {8, 8}, kSm90,    228,    227,       148, 2048},
    {110, kPlain,  {9, 0}, kSm90,    228,    227,       20,  1536,       false, true},
    {110, kFamily, {9, 0}, kSm90,    228,    227,       20,  1536,       false, true},
    {110, kExact,  {9, 0}, kSm90,    228,    227,       20,  1536,       false, true},
    {120, kPlain,  {8, 7}, kSm90,    100,    99,        84,  1536,       true},
    {120, kFamily, {8, 8}, kSm90,    100,    99,        84,  1536},
    {120, kExact,  {8, 7}, kSm90,    100,    99,        84,  1536},
    {121, kPlain,  {8, 8}, kSm90,    100,    99,        48,  1536},
    {121, kFamily, {8, 8}, kSm90,    100,    99,        48,  1536},
    {121, kExact,  {8, 8}, kSm90,    100,    99,        48,  1536},
});
// clang-format on

const Target* find_row(Version capability, Target::Kind kind) {
  const auto found =
      std::ranges::find_if(kTargets, [&](const Target& t) { return t.capability() == capability && t.kind == kind; });
  return found == kTargets.end() ? nullptr : &*found;
}

bool is_tegra(Version card) {
  const Target* row = find_row(card, kPlain);
  return row && row->tegra;
}

/// "SM_8.6+PTX" becomes "sm_86".
std::string usual_spelling(std::string_view typed) {
  const std::string lower = lower_case(typed);
  std::string_view text = lower;
  for (const std::string_view prefix : {"compute_", "compute", "sm_", "sm-", "sm"})
    if (text.starts_with(prefix)) text.remove_prefix(prefix.size());
  for (const std::string_view suffix : {"+ptx", "-real", "-virtual"})
    if (text.ends_with(suffix)) text.remove_suffix(suffix.size());
  std::string name(text);
  const size_t digits_end = name.find_last_of("0123456789");
  if (digits_end != std::string::npos && digits_end >= 2 && name[digits_end - 1] == '.') name.erase(digits_end - 1, 1);
  return "sm_" + name;
}

void add_once(std::vector<const Target*>& list, const Target& target) {
  if (std::ranges::count(list, &target) == 0) list.push_back(&target);
}

}  // namespace

const FeatureInfo& info(Feature feature) { return kFeatures[static_cast<size_t>(feature)]; }

std::vector<Feature> Features::list() const {
  std::vector<Feature> result;
  for (size_t i = 0; i < kFeatures.size(); i++)
    if (has(static_cast<Feature>(i))) result.push_back(static_cast<Feature>(i));
  return result;
}

std::string Target::name() const { return strf("sm_{}{}", sm, kind == kExact ? "a" : kind == kFamily ? "f" : ""); }

bool Target::ptx_runs_on(Version card) const {
  if (kind == kPlain) return card >= capability();
  return cubin_runs_on(card);
}

bool Target::cubin_runs_on(Version card) const {
  if (card == capability()) return true;
  return kind != kExact && card.major == capability().major && card > capability() && !tegra && !is_tegra(card);
}

std::span<const Target> targets() { return kTargets; }

const Target* find_target(std::string_view name) {
  const auto found = std::ranges::find(kTargets, name, &Target::name);
  return found == kTargets.end() ? nullptr : &*found;
}

std::vector<const Target*> candidates_for(Version card) {
  std::vector<const Target*> list;
  for (const Target& target : kTargets)
    if (target.ptx_runs_on(card)) list.push_back(&target);
  std::ranges::reverse(list);
  return list;
}

int tensor_operations_per_cycle(Version card) {
  switch (card.major * 10 + card.minor) {
    case 75:
    case 86:
    case 89:
    case 120: return 1024;
    case 80: return 2048;
    case 90: return 4096;
    case 100: return 8192;
    default: return 0;
  }
}

const Target& parse_target(std::string_view text) {
  const std::string name = usual_spelling(text);
  if (const Target* target = find_target(name)) return *target;
  const Target* plain = find_target(name.substr(0, name.size() - 1));
  if (plain && (name.ends_with('a') || name.ends_with('f'))) {
    const std::vector<const Target*> siblings = candidates_for(plain->capability());
    std::vector<std::string> names;
    for (const Target* sibling : siblings)
      if (sibling->sm == plain->sm) names.push_back(sibling->name());
    refuse("unknown target '{}': {} has no '{}' variant. Use {}", printable(text), plain->name(), name.back(),
           join(names, " or "));
  }
  refuse("unknown target '{}'. Use one of {}, or 'all' or 'native'; `kgen targets` describes them", printable(text),
         join(kTargets, ", ", [](const Target& t) { return t.name(); }));
}

std::vector<const Target*> parse_targets(std::string_view list) {
  std::vector<const Target*> result;
  for (const std::string& word : split(list, ",; \t\r\n")) {
    const std::string lower = lower_case(word);
    if (lower != "all" && lower != "all-major") {
      add_once(result, parse_target(word));
      continue;
    }
    for (const Target& target : kTargets)
      if (target.in_all) add_once(result, target);
  }
  if (result.empty()) refuse("the list of targets is empty. Name one, such as sm_90, or 'all'");
  return result;
}

std::vector<const Target*> with_exact_variants(std::vector<const Target*> list) {
  for (size_t i = 0; i < list.size(); i++) {
    const Target* exact = find_row(list[i]->capability(), kExact);
    if (exact && exact->features.list() != list[i]->features.list()) add_once(list, *exact);
  }
  return list;
}

}  // namespace kgen
