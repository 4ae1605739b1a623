#include "compiler/plan/choices.h"

#include <algorithm>

#include "support/error.h"

namespace kgen {

std::span<const Knob> knobs() {
  static const std::vector<Knob> kKnobs = {
      {"portable", 0, 1, "1 uses only the portable schedules"},
      {"dependent", 0, 1, "0 turns dependent launch off"},
      {"ring", 0, 1, "0 reads a GEMV's weights straight from global memory", {0, 1}},
      {"ring.kib", 16, 227, "shared memory of a block that streams weights", {75, 113, 227}},
      {"ring.in_flight", 1, 16, "stages that are being copied at once", {1, 2, 3, 4, 6, 16}},
      {"ring.evict_first", 0, 1, "1 marks streamed weights as the first to leave L2", {0, 1}},
      // These three depend on the calls before and after, which `kgen tune` does not see.
      {"ring.alone", 0, 1, "1 keeps two blocks that stream weights from sharing an SM"},
      {"gemv.spare", 0, 1, "1 makes such blocks leave a sixteenth of the SMs to other launches"},
      {"next.mib", 0, 64, "of the next launch's weights, which a GEMV asks L2 for after its own"},
      {"gemv.warps", 1, 30, "warps that compute, at one row of activations", {4, 8, 12, 14, 16}},
      {"gemv.stage_kib", 1, 64, "size of a stage, at one row of activations", {10, 20, 28, 48}},
      {"gemv.ahead", 0, 8, "first stages of block weights that are prefetched into L2, with no ring", {0, 1, 2}},
      {"gemv.rehearse", 0, 1, "1 starts the loads of a GEMV's epilogue early", {0, 1}},
      {"mma.warps", 1, 16, "warps that compute, at up to eight rows of activations", {4, 8, 16}},
      {"mma.tiles", 1, 16, "tiles of 16 weight rows that a block may own", {2, 4, 8, 16}},
      {"mma.from", 1, 9, "fewest rows of activations that use the tensor cores", {1, 2}},
      {"mma.unit", 32, 256, "columns of dense weights that a warp takes at a time", {64, 128, 256}},
      {"rows.values", 1, 64, "elements that a thread of a row op holds", {8, 16, 32, 64}},
      {"gemm.tile", 0, 2, "size of a GEMM's tile: 0 small, 1 medium, 2 large", {0, 1, 2}},
      {"gemm.tokens", 16, 256, "tokens of a dense 16-bit wgmma tile, with N and K fixed", {32, 64, 128, 192, 256}},
      {"gemm.outputs", 32, 256, "its columns of each matrix", {64, 128, 192, 256}},
      {"gemm.swap", 0, 1, "1 makes its tokens the columns of wgmma, and not the rows", {0, 1}},
      {"gemm.tail", 0, 1, "1 splits K for the tiles of its last wave, if that is thin", {0, 1}},
      {"gemm.share", 0, 1, "1 makes its cluster share the input, and not the weights", {0, 1}},
      {"gemm.unpack_from",
       9,
       1 << 30,
       "fewest tokens for which block weights are first decoded into the workspace",
       {1024, 1 << 30}},
      {"gemm.teams", 1, 2, "warpgroups that share 64 rows of block weights, with 33 to 64 tokens", {1, 2}},
      {"gemm.buffers", 1, 2, "buffers of the int8 GEMM for each operand", {1, 2}},
      {"gemm.blocks", 1, 8, "its blocks for each SM that K is split over", {1, 2, 3, 4}},
      {"int8", 0, 1, "0 decodes block weights to 16 bits for mma", {0, 1}},
      {"gemm.stages", 2, 16, "most stages of a GEMM's pipeline", {2, 3, 4, 6, 16}},
      {"gemm.cluster", 1, 2, "blocks that share a tile of one operand", {1, 2}},
      {"gemm.band", 1, 64, "rows of tiles that are walked together, for L2's sake", {2, 4, 8, 16, 32}},
      {"gemm.splits", 1, 32, "parts that K is split into, as far as the workspace allows", {1, 2, 3, 4, 6, 8}},
      {"gemm.store", 0, 1, "1 writes a GEMM's results by tile copies", {0, 1}},
      {"gemm.gather", 0, 1, "0 copies the rows of an expert's tokens together before the GEMM", {0, 1}},
      {"gemm.columns", 128, 256, "width of the large tile of the GEMM on the plain cores", {128, 256}},
      {"gemm.depth", 8, 16, "its depth", {8, 16}},
      {"wgmma", 0, 1, "0 uses mma where wgmma exists", {0, 1}},
      {"attention.keys", 16, 128, "keys of a step of attention over many queries", {32, 64, 96, 128}},
      {"attention.stages", 2, 8, "stages of attention's pipeline", {2, 3, 4, 6}},
      {"attention.registers", 0, 1, "1 keeps the queries of wgmma in registers, where they fit", {0, 1}},
      {"attention.turns", 0, 1, "1 makes two warpgroups take turns at the tensor cores", {0, 1}},
      {"attention.warps", 1, 8, "warps of a block of attention by mma", {1, 2, 4, 8}},
      {"attention.run", 16, 32, "keys that each of them takes in a step, with few queries", {16, 32}},
      {"attention.columns", 0, 1, "1 gives each warp its own columns of a head above 128", {0, 1}},
      {"attention.blocks", 1, 8, "blocks for each SM that the keys are split over", {1, 2, 3, 4}},
      {"attention.cluster", 0, 65536, "most keys that one cluster merges, with no second launch", {0, 65536}},
      {"conv.tokens", 1, 64, "tokens that a thread of causal_conv takes in a row", {8, 16, 32}},
      {"delta.lanes", 1, 32, "lanes that share a row of a delta rule's state, token by token", {8, 16, 32}},
      {"delta.rows", 1, 8, "rows of the state that each of them holds", {1, 2, 4}},
      {"delta.warps", 1, 32, "warps of a block that hold the state", {2, 4, 8, 16}},
      {"delta.stages", 1, 6, "warps that prepare chunks of tokens for them, each in its own stage", {2, 3, 4, 6}},
  };
  return kKnobs;
}

Choices::Choices(const std::vector<std::string>& flags) {
  for (const std::string& flag : flags) {
    const size_t equals = flag.find('=');
    const std::string key = flag.substr(0, equals);
    const auto knob = std::ranges::find(knobs(), key, &Knob::name);
    if (knob == knobs().end()) {
      std::vector<std::string> names(knobs().size());
      std::ranges::transform(knobs(), names.begin(), [](const Knob& k) { return std::string(k.name); });
      refuse("unknown schedule key '{}'; {}", printable(key), suggest(key, names, "the keys are"));
    }
    const int64_t value = equals == std::string::npos ? -1 : parse_integer(flag.substr(equals + 1)).value_or(-1);
    if (value < knob->lowest || value > knob->highest)
      refuse("--schedule {}: write {}=N with N from {} to {} ({})", printable(flag), key, knob->lowest, knob->highest,
             knob->meaning);
    if (const int first = pinned_.try_emplace(key, value).first->second; first != value)
      refuse("--schedule gives {} both {} and {}. Leave one out", key, first, value);
  }
}

int Choices::get(std::string_view knob, int fallback) const {
  ensure(std::ranges::count(knobs(), knob, &Knob::name) == 1, "a schedule asks for a knob that is not in the table");
  const auto found = pinned_.find(knob);
  return found == pinned_.end() ? fallback : found->second;
}

Choices Choices::over(const Choices& others) const {
  Choices both = *this;
  both.pinned_.insert(others.pinned_.begin(), others.pinned_.end());
  return both;
}

std::string Choices::text() const {
  return join(pinned_, ",", [](const auto& entry) { return strf("{}={}", entry.first, entry.second); });
}

}  // namespace kgen
