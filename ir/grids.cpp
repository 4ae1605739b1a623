#include "ir/grids.h"

#include <algorithm>
#include <array>

namespace kgen {
namespace {

#include "ir/grid_entries.inc"

constexpr auto kGrids = std::to_array<Grid>({
    {.name = "iq1", .width = 8, .alphabet = kIq1Alphabet, .entries = kIq1Entries},
    {.name = "iq2_xxs", .width = 8, .alphabet = kIq2XxsAlphabet, .entries = kIq2XxsEntries},
    {.name = "iq2_xs", .width = 8, .alphabet = kIq2XsAlphabet, .entries = kIq2XsEntries},
    {.name = "iq2_s", .width = 8, .alphabet = kIq2SAlphabet, .entries = kIq2SEntries},
    {.name = "iq3_xxs", .width = 4, .alphabet = kIq3XxsAlphabet, .entries = kIq3XxsEntries},
    {.name = "iq3_s", .width = 4, .alphabet = kIq3SAlphabet, .entries = kIq3SEntries},
});

}  // namespace

std::span<const Grid> all_grids() { return kGrids; }

const Grid& grid_named(std::string_view name) { return *std::ranges::find(kGrids, name, &Grid::name); }

}  // namespace kgen
