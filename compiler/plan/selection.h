// Chooses a schedule for each class of calls of a step, from a table.
#pragma once

#include "compiler/plan/case.h"

namespace kgen {

/// The classes of work that schedules are written for.
enum class Work : uint8_t {
  kElements,
  kReductions,
  kScan,
  kConvolution,
  kDeltaRule,
  kOneToken,  ///< With a batch or experts, up to a few: each row of the result is then a product of its own.
  kFewTokens,
  kManyTokens,
  kFewQueries,
  kManyQueries,
  kOddProduct,  ///< Calls that are empty or past the tuned schedules' limits.
  kOddAttention,
};

/// A step, within the calls of one class.
struct Task {
  Work work;
  Case calls;
  bool large = false;  ///< Its speed is worth a warning.
};

/// A schedule's answer to a task.
struct Offer {
  Expr when = 0;  ///< The calls that it takes.
  std::function<void(const Case&)> build;
  std::string why_not;  ///< Of the other calls.
  std::string remedy;

  static Offer take(std::function<void(const Case&)> build) { return {.when = 1, .build = std::move(build)}; }
  static Offer decline(std::string why, std::string remedy = "") {
    return {.why_not = std::move(why), .remedy = std::move(remedy)};
  }
};

struct Schedule {
  std::string_view name;
  std::vector<Work> works;
  Feature needs = Feature::kBase;
  bool tuned = true;  ///< `--schedule portable=1` passes over it.
  Reach gives = Reach::kElement;
  std::vector<std::string_view> knobs = {};  ///< For `kgen explain`.
  Offer (*offer)(const Case&, const Step&);
};

struct ScheduleTable {
  std::vector<Schedule> rows;  ///< The fastest first. The last for each class of work takes all that is left.
  std::vector<Task> (*tasks_of)(const Case&, const Step&);
};

struct Selection {
  const Schedule* schedule;
  Case calls;
  std::function<void(const Case&)> build;
  LaunchNote note;
};

/// Between them they serve each call of `c` once. Nothing is built yet.
std::vector<Selection> select_schedules(const ScheduleTable& table, const Case& c, const Step& step);

}  // namespace kgen
