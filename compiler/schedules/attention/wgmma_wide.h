// Flash attention by wgmma for heads above 256, whose sums need the registers of two warpgroups.
#pragma once

#include "compiler/schedules/attention/attention.h"

namespace kgen {

/// Whether each warpgroup gets some of the values' columns, and no more than it can hold.
bool suits_wide_attention(const AttentionShape& a);
void build_wide_attention(const Case& c, const AttentionShape& a);

}  // namespace kgen
