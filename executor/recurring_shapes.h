// Which shapes of passes get a graph. Each takes megabytes, and a busy server has hundreds of shapes, so few get one.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "executor/model/table.h"

namespace kgen {

class RecurringShapes {
 public:
  /// Beside the expected ones.
  static constexpr size_t kMostChosen = 64;
  /// A shape gives up its place only after this many passes without it, and to one that has come this often.
  static constexpr uint64_t kStaleAfter = 1024;
  static constexpr int kUsesToReplace = 16;

  struct Change {
    bool chosen = false;  ///< By this use.
    std::optional<PassShape> dropped;
  };

  Change use(const PassShape& shape);
  /// Chooses it for good, before its first use. False if it is already expected.
  bool expect(const PassShape& shape) { return expected_.insert(shape).second; }
  bool contains(const PassShape& shape) const { return expected_.contains(shape) || last_uses_.contains(shape); }

 private:
  std::set<PassShape> expected_;
  std::map<PassShape, uint64_t> last_uses_;  ///< Of the other chosen shapes.
  std::map<PassShape, int> uses_;            ///< Of the shapes that are not chosen.
  uint64_t clock_ = 0;
};

}  // namespace kgen
