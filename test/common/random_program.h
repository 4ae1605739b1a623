// Seeded programs over the whole op language, which fuse in ways that nobody thought of.
#pragma once

#include <cstdint>
#include <string>

namespace kgen::test {

/// The source of one kernel, `random_SEED`. Its rows are M or fixed, and its first width may be K.
std::string random_program(uint64_t seed);

}  // namespace kgen::test
