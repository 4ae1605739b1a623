// What /metrics tells, in Prometheus' text format. Only the server's thread uses it.
#pragma once

#include <map>

#include "executor/generator.h"

namespace kgen {

class Histogram {
 public:
  void add(double seconds);
  std::string text(std::string_view name, std::string_view help) const;

 private:
  static constexpr std::array kBounds = {0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,  0.25,
                                         0.5,    1.0,   2.5,  5.0,   10.0, 30.0, 120.0};

  std::array<int64_t, kBounds.size()> within_{};  ///< For each bound, the values that are at most that.
  int64_t count_ = 0;
  double sum_ = 0;
};

struct Metrics {
  std::map<int, int64_t> requests;  ///< By status.
  Histogram first_token;
  Histogram whole_reply;

  std::string text(const Generator::Counts& counts, size_t connections) const;
};

}  // namespace kgen
