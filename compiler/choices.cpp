#include "compiler/choices.h"

#include <algorithm>
#include <array>

#include "support/error.h"

namespace kgen {
namespace {

constexpr auto kKnobs = std::to_array<Knob>({
    {"portable", 0, 1, "1 uses only the portable schedules"},
    {"dependent", 0, 1, "0 turns dependent launch off"},
    {"ring", 0, 1, "0 reads a GEMV's weights straight from global memory"},
    {"ring.kib", 16, 227, "shared memory of a block that streams weights"},
    {"ring.in_flight", 1, 16, "stages that are being copied at once"},
    {"ring.evict_first", 0, 1, "1 marks streamed weights as the first to leave L2"},
    {"gemv.warps", 1, 30, "warps that compute, at one row of activations"},
    {"gemv.stage_kib", 1, 64, "size of a stage, at one row of activations"},
    {"mma.warps", 1, 16, "warps that compute, at up to eight rows of activations"},
    {"mma.tiles", 1, 16, "tiles of 16 weight rows that a block may own"},
    {"mma.from", 1, 9, "fewest rows of activations that use the tensor cores"},
    {"rows.values", 1, 64, "elements that a thread of a row op holds"},
});

}  // namespace

std::span<const Knob> knobs() { return kKnobs; }

Choices::Choices(const std::vector<std::string>& flags) {
  for (const std::string& flag : flags) {
    const size_t equals = flag.find('=');
    const std::string key = flag.substr(0, equals);
    const auto* const knob = std::ranges::find(kKnobs, key, &Knob::name);
    if (knob == kKnobs.end()) {
      std::vector<std::string> names(kKnobs.size());
      std::ranges::transform(kKnobs, names.begin(), [](const Knob& k) { return std::string(k.name); });
      refuse("unknown schedule key '{}'; {}", printable(key), suggest(key, names, "the keys are"));
    }
    const int64_t value = equals == std::string::npos ? -1 : parse_integer(flag.substr(equals + 1)).value_or(-1);
    if (value < knob->lowest || value > knob->highest)
      refuse("--schedule {}: write {}=N with N from {} to {} ({})", printable(flag), key, knob->lowest, knob->highest, knob->meaning);
    pinned_[key] = static_cast<int>(value);
  }
}

int Choices::get(std::string_view knob, int fallback) const {
  ensure(std::ranges::count(kKnobs, knob, &Knob::name) == 1, "a schedule asks for a knob that is not in the table");
  const auto found = pinned_.find(knob);
  return found == pinned_.end() ? fallback : found->second;
}

std::string Choices::text() const {
  return join(pinned_, ",", [](const auto& entry) { return strf("{}={}", entry.first, entry.second); });
}

}  // namespace kgen
