// Ops that make a row of results from a row. A block owns a row.
#pragma once

#include "compiler/plan/selection.h"

namespace kgen {

constexpr std::string_view kCumsum = "cumsum";
constexpr std::string_view kTopk = "topk";
constexpr std::string_view kNucleus = "nucleus";

Offer running_sums(const Case& c, const Step& step);
Offer largest_ids(const Case& c, const Step& step);
Offer likeliest_elements(const Case& c, const Step& step);

/// The threads of a block, so that each has about `each` elements of a row.
int threads_for_row(const Case& c, const Dim& columns, int each);

}  // namespace kgen
