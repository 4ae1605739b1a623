#include "formats/ptx_text.h"
#include "sim/program.h"
#include "test/fuzz/fuzz.h"

void kgen::exercise(std::string_view input) {
  read_header(input);
  entry_parameters(input);
  try {
    sim::parse_ptx(input, pair_for(parse_target("sm_90a"), {Feature::kFp8}),
                   [](const std::string&) { return uint64_t{1} << 40; });
  } catch (const sim::Failure&) {  // NOLINT(bugprone-empty-catch): a refusal.
  }
}
