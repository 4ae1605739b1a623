// A team of threads that goes over one row several times, and keeps what it needs again in registers if that fits.
#pragma once

#include "compiler/kernel/frame.h"
#include "compiler/kernel/reduction.h"

namespace kgen {

struct RowLayout {
  static constexpr int kMostVectors = 8;

  int width;    ///< Elements of a vector.
  int team;     ///< Threads of a row.
  int vectors;  ///< That a thread holds; 0 if the row is read again for each pass.

  /// For a given team. A thread holds its share of the row if that is at most `most_held` elements.
  static RowLayout for_team(int width, int team, int64_t columns, int most_held);
};

/// A team's view of its row, or of the columns from `begin` to `end`.
class Row {
 public:
  Row(Frame& k, const RowLayout& layout, const Value& row, const Value& begin, const Value& end);

  /// Elements that are loaded once if the layout holds them, and otherwise for each pass.
  using Load = std::function<Values(const Index& at)>;
  struct Source {
    Load load;
    std::vector<Values> held;
  };
  Source source(Type type, Load load);
  /// Visits each of the thread's vectors.
  void for_each(const Source& source, const std::function<void(const Index& at, const Values& elements)>& visit);
  /// The same for a visit that reads values itself. Those that the row holds cost nothing there.
  /// It is skipped where the team is not `live`.
  void for_each(const std::function<void(const Index& at)>& visit, const Value& live = true);
  /// Waits for the last launch. If the thread's share is small, the loads of later visits of that kind start here, so
  /// that they overlap the reductions, and those of const values start before the wait.
  void await_previous();

  /// The whole team's state of a reduction over these columns.
  Values reduce(NodeId reduction);
  /// Takes the reductions in their order, and runs `body` with their results given. `last` is the value that `body`
  /// goes over the row for, or kAbsent.
  void with_statistics(std::span<const NodeId> statistics, NodeId last, const Builder::Body& body);

 private:
  int step() const { return layout_.team * layout_.width; }
  Value holds(int vector) const;
  void visit_vectors(const std::function<void(const Index& at, int vector)>& visit);
  void share_held(const Index& at, int vector, const Builder::Body& body);
  void hold(NodeId id);
  void collect(NodeId id, std::set<NodeId>& reached, const std::set<NodeId>& stops) const;

  Frame& k_;
  RowLayout layout_;
  Value row_, first_, end_;
  std::map<NodeId, std::vector<Values>> held_;
  std::optional<std::array<Builder::Mark, 2>> around_wait_;
};

Reducer reducer_of(const Frame& k, const Node& reduction);

}  // namespace kgen
