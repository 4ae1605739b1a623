// Bounds the time, the memory and the stack of one rendering, since a template comes with a downloaded file.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <vector>

namespace kgen::jinja {

/// What is wrong with a template. `render` adds the line and the advice.
struct Rejection {
  std::string why;
};
[[noreturn]] void reject(std::string why);

/// While it lives, it is the budget of its thread. It counts work and not time, so a verdict is the same everywhere.
class Budget {
 public:
  /// A larger conversation is allowed more of both time and memory.
  explicit Budget(int64_t input_bytes);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  /// A unit is about a nanosecond.
  static void spend(int64_t units);
  static void take_memory(size_t bytes);
  static void give_memory_back(size_t bytes) noexcept;

  /// One step of anything that recurses.
  class Level {
   public:
    Level();
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level();
  };

 private:
  int64_t work_;
  int64_t memory_;
  int levels_ = 0;
};

/// The allocator of all that a template can grow, so that too much is refused before it is allocated.
template <class T>
struct Metered {
  using value_type = T;

  Metered() = default;
  template <class U>
  Metered(const Metered<U>& /*other*/) {}  // NOLINT(google-explicit-constructor): containers convert allocators.

  T* allocate(size_t count) {
    Budget::take_memory(count * sizeof(T));  // NOLINT(bugprone-sizeof-expression): a container may hold pointers.
    return std::allocator<T>().allocate(count);
  }
  void deallocate(T* pointer, size_t count) noexcept {
    Budget::give_memory_back(count * sizeof(T));  // NOLINT(bugprone-sizeof-expression)
    std::allocator<T>().deallocate(pointer, count);
  }
  bool operator==(const Metered&) const = default;
};

template <class T>
using Vector = std::vector<T, Metered<T>>;

/// For sorting. Its sort is stable, and stays in bounds even where a NaN makes the order inconsistent.
template <class T>
using LinkedList = std::list<T, Metered<T>>;

}  // namespace kgen::jinja
