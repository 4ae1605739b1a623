// A team of threads that goes over one row several times, and keeps it in registers if it fits.
#pragma once

#include "compiler/kernel/frame.h"
#include "compiler/kernel/reduction.h"

namespace kgen {

struct RowLayout {
  int width;    ///< Elements of a vector.
  int team;     ///< Threads of a row.
  int vectors;  ///< That a thread holds; 0 if the row is read again for each pass.
};

/// A team's view of its row, or of the columns from `begin` to `end`.
class Row {
 public:
  using Visit = std::function<void(const Value& column, const Values& elements)>;

  using Load = std::function<Values(const Value& column)>;

  Row(Frame& k, const RowLayout& layout, Type type, const Value& begin, const Value& end, Load source)
      : k_(k),
        layout_(layout),
        source_(std::move(source)),
        first_(begin + k.thread() % layout.team * layout.width),
        end_(end) {
    for (int v = 0; v < layout.vectors; v++)
      held_.push_back(k.guarded(holds(v), Value::of(type, 0), layout.width, [&] { return load(column(v)); }));
  }

  void for_each(const Visit& visit) {
    for (int v = 0; v < layout_.vectors; v++) k_.when(holds(v), [&] { visit(column(v), held_[v]); });
    if (layout_.vectors == 0)
      k_.unrolled_loop(first_, end_, step(), kUnroll, [&](const Value& at) { visit(at, load(at)); });
  }

  /// Replaces each element from now on.
  void transform(const std::function<Value(const Value&)>& function) {
    transform_ = function;
    for (Values& vector : held_) std::ranges::transform(vector, vector.begin(), function);
  }

  Values reduce(const Reducer& reducer) {
    Vars state;
    for (const Value& value : reducer.identity) state.push_back(k_.variable(value));
    for_each([&](const Value& at, const Values& elements) {
      Values next = read_all(state);
      for (size_t i = 0; i < elements.size(); i++) next = reducer.combine(next, reducer.lift(elements[i], at + i));
      for (size_t i = 0; i < next.size(); i++) state[i] = next[i];
    });
    return reduce_across(k_, reducer, read_all(state), layout_.team);
  }

 private:
  static constexpr int kUnroll = 4;

  int step() const { return layout_.team * layout_.width; }
  Value column(int v) const { return first_ + v * step(); }
  Value holds(int v) const { return end_.constant() >= (v + 1) * step() ? Value(true) : column(v) < end_; }
  Values load(const Value& at) {
    Values elements = source_(at);
    if (transform_) std::ranges::transform(elements, elements.begin(), transform_);
    return elements;
  }

  Frame& k_;
  RowLayout layout_;
  Load source_;
  Value first_, end_;
  std::vector<Values> held_;
  std::function<Value(const Value&)> transform_;
};

}  // namespace kgen
