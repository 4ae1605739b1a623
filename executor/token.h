// The two kinds of number that the whole executor speaks of.
#pragma once

#include <cstdint>

namespace kgen {

using Token = int32_t;
using SequenceId = int64_t;

}  // namespace kgen
