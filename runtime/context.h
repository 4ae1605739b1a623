// One card's primary context, and the translation of its driver's results into errors.
#pragma once

#include <kgen.h>

#include <atomic>
#include <mutex>

#include "runtime/driver.h"
#include "targets/versions.h"

namespace kgen::rt {

class Context {
 public:
  Context(const Driver& driver, int ordinal);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  const Driver& driver;
  cu::Context native() const { return native_; }
  const kgen_device_info& info() const { return info_; }
  Version capability() const { return {info_.capability_major, info_.capability_minor}; }
  Version cuda() const { return {info_.cuda_major, info_.cuda_minor}; }
  /// Such as "NVIDIA H100 (capability 9.0, CUDA 13.0 driver)".
  std::string describe() const;

  struct Memory {
    size_t free = 0;
    size_t total = 0;
  };
  /// The context must be current.
  Memory memory() const;

  /// Throws unless the result is success. `doing` completes "failed while ...".
  void check(cu::Result result, std::string_view doing, Fault fault = Fault::kLaunchFailed) const {
    if (result != cu::kSuccess) raise(result, doing, fault);
  }
  [[noreturn]] void raise(cu::Result result, std::string_view doing, Fault fault) const;

  /// For destructors: runs `release` with the context current, unless that is impossible, and ignores what it returns.
  template <class Release>
  void clean_up(Release release) const noexcept;

 private:
  friend class Scope;
  void read_info(int ordinal);

  int device_ = 0;
  int integrated_ = 0;
  cu::Context native_ = nullptr;
  kgen_device_info info_{};
  mutable std::atomic<bool> lost_ = false;
  mutable std::once_flag loss_;
  mutable std::string cause_;
};

/// Makes a context current for as long as it lives. Fails at once on a lost device.
class Scope {
 public:
  explicit Scope(const Context& context);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

 private:
  const Driver& driver_;
  bool pushed_ = false;
};

/// Lets this thread allocate, free, load and query while a capture is under way, without spoiling it.
class Relaxed {
 public:
  explicit Relaxed(const Driver& driver)
      : driver_(driver), exchanged_(driver.exchange_capture_mode(&mode_) == cu::kSuccess) {}
  Relaxed(const Relaxed&) = delete;
  Relaxed& operator=(const Relaxed&) = delete;
  ~Relaxed() {
    if (exchanged_) driver_.exchange_capture_mode(&mode_);
  }

 private:
  const Driver& driver_;
  int mode_ = cu::kCaptureRelaxed;
  bool exchanged_;
};

template <class Release>
void Context::clean_up(Release release) const noexcept {
  if (in_forked_child()) return;
  const bool pushed = driver.context_push(native_) == cu::kSuccess;
  {
    const Relaxed relaxed(driver);
    release();
  }
  cu::Context popped = nullptr;
  if (pushed) driver.context_pop(&popped);
}

}  // namespace kgen::rt
