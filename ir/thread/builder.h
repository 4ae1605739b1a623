// Builds thread IR from C++ that reads like the kernel it stands for.
//
//   Var sum = k.variable(Value::f32(0));
//   k.loop(k.thread(), n, 256, [&](Value i) { sum += k.load(Space::kGlobal, Type::kF32, x + i * 4); });
//
// A C++ loop unrolls; `k.loop` is a loop on the device. A C++ number takes the type of the value that it meets, and a
// 32-bit integer widens when it meets a 64-bit one. Arithmetic on integer constants is done at once, so a fixed shape
// costs nothing.
#pragma once

#include <concepts>
#include <utility>

#include "ir/thread/thread.h"

namespace kgen {

class Builder;

class Value {
 public:
  Value() = default;
  template <std::integral T>
  Value(T number)  // NOLINT(google-explicit-constructor)
      : operand_(Operand::integer(std::same_as<T, bool> ? Type::kI1 : Type::kI64, static_cast<int64_t>(number))),
        typed_(std::same_as<T, bool>) {}
  Value(double number)  // NOLINT(google-explicit-constructor)
      : operand_(Operand::real(Type::kF64, number)), typed_(false) {}
  Value(Builder* builder, Operand operand) : builder_(builder), operand_(operand) {}

  static Value of(Type type, const Value& number) { return number.to(type); }
  static Value u32(int64_t number) { return of(Type::kU32, number); }
  static Value i32(int64_t number) { return of(Type::kI32, number); }
  static Value f32(double number) { return of(Type::kF32, number); }

  Type type() const { return operand_.type; }
  bool typed() const { return typed_; }
  Builder* builder() const { return builder_; }
  const Operand& operand() const { return operand_; }
  /// The value of an integer constant.
  std::optional<int64_t> constant() const;

  /// Converts by value.
  Value to(Type type) const;
  /// The same bits as another type of the same size.
  Value as(Type type) const;

 private:
  Builder* builder_ = nullptr;  ///< Null for a constant.
  Operand operand_;
  bool typed_ = true;
};

using Values = std::vector<Value>;
inline void extend(Values& values, const Values& more) { values.insert(values.end(), more.begin(), more.end()); }
inline Values part(const Values& values, int first, int count) {
  return {values.begin() + first, values.begin() + first + count};
}

Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);
Value operator%(const Value& a, const Value& b);
Value operator&(const Value& a, const Value& b);
Value operator|(const Value& a, const Value& b);
Value operator^(const Value& a, const Value& b);
Value operator<<(const Value& a, const Value& b);
Value operator>>(const Value& a, const Value& b);
Value operator<(const Value& a, const Value& b);
Value operator<=(const Value& a, const Value& b);
Value operator>(const Value& a, const Value& b);
Value operator>=(const Value& a, const Value& b);
Value operator==(const Value& a, const Value& b);
Value operator!=(const Value& a, const Value& b);
Value operator-(const Value& a);
Value operator!(const Value& a);
/// For floats, a NaN loses to a number.
Value min(const Value& a, const Value& b);
Value max(const Value& a, const Value& b);
Value select(const Value& condition, const Value& a, const Value& b);
/// a × b + c, with one rounding for floats.
Value fma(const Value& a, const Value& b, const Value& c);
inline Value ceil_div(const Value& a, const Value& b) { return (a + (b - 1)) / b; }

/// A mutable variable. Copies of a Var are the same variable.
class Var {
 public:
  explicit Var(const Value& slot) : slot_(slot) {}
  Var(const Var&) = default;
  ~Var() = default;

  operator Value() const;  // NOLINT(google-explicit-constructor): reading is what a variable is for.
  Value get() const { return *this; }
  Var& operator=(const Value& value);
  Var& operator=(const Var& other) { return *this = other.get(); }  // NOLINT(*-unhandled-self-assignment): harmless.
  Var& operator+=(const Value& value) { return *this = get() + value; }

 private:
  Value slot_;
};

using Vars = std::vector<Var>;
inline Values read_all(const Vars& variables) { return {variables.begin(), variables.end()}; }
inline void assign_all(Vars& variables, const Values& values) {
  for (size_t i = 0; i < values.size(); i++) variables[i] = values[i];
}

enum class Space : uint8_t { kGlobal, kConst, kShared };

class Builder {
 public:
  using Body = std::function<void()>;

  Builder(std::string name, int threads);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder() = default;

  ThreadFunction& function() { return function_; }
  int threads() const { return function_.entry.threads(); }
  /// A number for the region that instructions go to now, which no other region has.
  int region_number() const { return region_number_; }
  /// The source line of the instructions from now on. Returns the one before.
  int set_line(int line) { return std::exchange(line_, line); }
  Value parameter(Type type, ThreadParameter::Kind kind = ThreadParameter::kValue);
  /// Reserves shared memory and returns its address.
  int shared(int64_t bytes, int alignment = 16);

  /// Reserves `count` consecutive numbers for `barrier.group`, and returns the first.
  int barrier_numbers(int count) { return std::exchange(next_barrier_, next_barrier_ + count); }

  /// Any instruction, by the first row that fits. `results` may be left out where the operands settle them.
  Values emit(std::string_view name, const Values& operands, const std::vector<Type>& results = {});
  Value op(std::string_view name, const Values& operands = {}) { return emit(name, operands).at(0); }
  void run(std::string_view name, const Values& operands = {}) { emit(name, operands); }

  /// A float constant that can take part in arithmetic with other constants.
  Value real(Type type, double number) { return {this, Operand::real(type, number)}; }

  Value thread() { return op("thread.x"); }
  Value block() { return op("block.x"); }
  Value blocks() { return op("blocks.x"); }
  Value lane() { return thread() % kWarpSize; }
  Value warp() { return thread() / kWarpSize; }

  Var variable(const Value& initial) { return Var(op("variable", {initial})); }
  Vars variables(size_t count, const Value& initial);

  void when(const Value& condition, const Body& then, const Body& otherwise = {});
  /// The values that `compute` gives where the condition holds; elsewhere `fallback`, and `compute` does not run.
  Values guarded(const Value& condition, const Value& fallback, size_t count, const std::function<Values()>& compute);
  /// Runs until `break_if`.
  void repeat(const Body& body);
  void break_if(const Value& condition) { run("break_if", {condition}); }
  /// for (i = from; i < to; i += step)
  void loop(const Value& from, const Value& to, const Value& step, const std::function<void(Value)>& body);
  /// The same where `from` is known to be below `to`, so that nothing after it is reached without it.
  void sure_loop(const Value& from, const Value& to, const Value& step, const std::function<void(Value)>& body);

  /// `count` consecutive registers, at most 16 bytes, from an address aligned to their whole size.
  Values load(Space space, Type type, const Value& address, int count);
  Value load(Space space, Type type, const Value& address) { return load(space, type, address, 1)[0]; }
  /// One or two bytes, zero-extended to u32.
  Value load_narrow(Space space, int bytes, const Value& address);
  void store(Space space, const Value& address, const Values& values);
  void store_narrow(Space space, int bytes, const Value& address, const Value& value);

  /// `mode` is xor, from, up or down. Takes values of any width.
  Value shuffle(std::string_view mode, const Value& value, const Value& lane);

  /// A place between two instructions of the current region.
  struct Mark {
    int region = 0;
    size_t instruction = 0;
  };
  Mark mark() const { return {.region = region_number_, .instruction = region_->size()}; }
  /// `when`, but the loads of `body` start early, together with the arithmetic on their results: those of const
  /// memory at `constants`, and the others at `others`, each as far as the data flow allows. They then run whatever
  /// the condition, so their addresses must be valid in every thread. The marks move on past what is put there.
  void when_with_early_loads(const Value& condition, Mark& constants, Mark& others, const Body& body);

 private:
  Region nested(const Body& body);

  ThreadFunction function_;
  Region* region_ = &function_.body;
  int region_number_ = 0;
  int region_count_ = 0;
  int line_ = 0;
  int next_barrier_ = 1;  ///< 0 is that of the whole block.
};

}  // namespace kgen
