// What a launch of an instrumented kernel notes on the card, from which a profiler tells its phases.
#pragma once

#include <array>
#include <cstdint>

namespace kgen {

/// The times of one block, in nanoseconds of the card's clock. One that the block never reaches stays as it was.
struct BlockStamps {
  uint64_t started;
  uint64_t admitted;   ///< The launch before has ended, and its results can be read.
  uint64_t streaming;  ///< The prologue is over.
  uint64_t left;       ///< The first thread has ended.
  /// The SM's cycles at `admitted` and `left`, which give its clock rate.
  uint64_t admitted_cycles;
  uint64_t left_cycles;
  // Every block that shares this record raises these two.
  uint64_t finishing;  ///< The epilogue begins.
  uint64_t ended;
};

struct LaunchStamps {
  /// Later blocks share the records of these.
  static constexpr int kBlocks = 256;

  std::array<BlockStamps, kBlocks> blocks;
  /// The bits of an operand of its fastest tensor-core instruction, or 0 if it has none.
  uint64_t tensor_bits;
};

}  // namespace kgen
