// Guesses the next tokens of replies, and learns from how its guesses fare when to make them. It counts tokens and
// reads no clock, so that the same requests always get the same passes.
#pragma once

#include "executor/engine.h"

namespace kgen {

/// A request's `prompt` has all its tokens so far, and only grows.
class Drafter {
 public:
  Drafter() = default;
  Drafter(const Drafter&) = delete;
  Drafter& operator=(const Drafter&) = delete;
  virtual ~Drafter() = default;

  /// How many tokens it would guess once the request has `size`, which may count one that is still being drawn. It is
  /// asked at every token, so it is quick.
  virtual int64_t offer(RequestId id, const Request& request, int64_t size) = 0;

  struct Order {
    RequestId id;
    const Request* request;
    int64_t count;  ///< From 1 to what was offered.
  };
  /// For each order, up to its count of tokens.
  virtual std::vector<std::vector<Token>> draft(std::span<const Order> orders) = 0;
  /// Hears how the request's latest draft fared.
  virtual void learn(RequestId id, const DraftCounts& counts) = 0;

  virtual void forget(RequestId id) = 0;
  virtual void clear() = 0;
};

/// The one that the engine's options ask for, or null.
std::unique_ptr<Drafter> drafter_for(const Engine& engine);

}  // namespace kgen
