// The part of the reference's block codec that serves the formats which kgen only reads.
#pragma once

#include "formats/types.h"

namespace kgen::reference {

void decode_read_only_block(DType type, const char* block, double* out);
/// As near as the format's type of scale allows.
void set_read_only_scale(DType type, char* block, double scale);

}  // namespace kgen::reference
