#include "tools/harness/compare.h"

#include <cmath>

#include "ir/reference/reference.h"
#include "support/text.h"

namespace kgen {
namespace {

/// How many times the typical error one element may be off.
constexpr double kWorstElementFactor = 12;

/// Tolerances are for averages. Over fewer elements than this, the tensor may be small by chance while its error is
/// not.
constexpr double kFewElements = 64;

/// The size of what a call ought to write.
struct Size {
  double squares = 0;  ///< Of the finite elements.
  double count = 0;
  double finite = 0;
};

Size size_of(const std::vector<double>& wanted, const HostTensor* before) {
  const std::vector<double> old = before ? decode(*before) : std::vector<double>();
  Size size;
  for (size_t i = 0; i < wanted.size(); i++) {
    if (before && (old[i] == wanted[i] || (std::isnan(old[i]) && std::isnan(wanted[i])))) continue;
    size.count++;
    if (!std::isfinite(wanted[i])) continue;
    size.finite++;
    size.squares += wanted[i] * wanted[i];
  }
  return size;
}

}  // namespace

void Comparison::judge(double allowed_error, double allowed_worst) {
  tolerance = std::min(allowed_error, kLoosestTolerance);
  passed = error <= tolerance && worst <= std::max(kWorstElementFactor * std::sqrt(tolerance), allowed_worst);
}

std::string Comparison::text() const {
  if (passed && !conclusive) return name + ": matches, but nothing other than zeros is expected";
  const char* verdict = passed ? "ok" : conclusive ? "FAILED" : "INCONCLUSIVE";
  return strf("{}: {}, error {:.2g} (tolerance {:.2g}); worst at [{}]: {:.9g}, expected {:.9g}", name, verdict, error,
              tolerance, join(worst_at), worst_got, worst_wanted);
}

Comparison compare(const std::string& name, const HostTensor& got, const HostTensor& wanted, double tolerance,
                   const HostTensor* before) {
  const std::vector<double> a = decode(got);
  const std::vector<double> b = decode(wanted);
  const Size size = size_of(b, before);
  const double typical = std::sqrt(size.squares / std::max(size.count, 1.0));

  Comparison result{.name = name};
  int64_t at = 0;
  for (int64_t i = 0; i < std::ssize(a); i++) {
    const bool same = is_integer(got.type) && is_integer(wanted.type)
                          ? decode_integer(got.type, got.bytes, i) == decode_integer(wanted.type, wanted.bytes, i)
                          : a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]));
    if (same) continue;
    const double difference =
        !std::isfinite(a[i] - b[i]) ? HUGE_VAL : std::max(std::abs(a[i] - b[i]), is_integer(got.type) ? 1.0 : 0.0);
    const double relative = std::isfinite(difference) ? difference / (typical + std::abs(b[i])) : difference;
    result.error += difference * difference / size.squares;
    if (relative <= result.worst) continue;
    result.worst = relative;
    at = i;
  }
  if (!a.empty()) {
    result.worst_got = a[at];
    result.worst_wanted = b[at];
    for (size_t axis = got.shape.size(); axis-- > 0; at /= got.shape[axis])
      result.worst_at.insert(result.worst_at.begin(), at % got.shape[axis]);
  }
  result.judge(tolerance * std::max(1.0, kFewElements / std::max(size.count, 1.0)));
  if (result.passed && size.squares == 0) {
    result.conclusive = false;
    // Where every element overflows on both sides, none of the arithmetic has been compared.
    result.passed = size.finite == size.count;
  }
  return result;
}

}  // namespace kgen
