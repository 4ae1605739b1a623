// A simulated card with its driver: what it is, what it loads, and what it holds.
#pragma once

#include <set>

#include "sim/machine.h"

namespace kgen::sim {

/// The options after "sim:". docs/simulator.md describes them.
struct CardOptions {
  Version capability = {9, 0};
  Version cuda = {13, 0};
  int sms = 4;
  uint64_t memory_mib = 16 << 10;
  bool checks = true;
  bool integrated = false;
  uint64_t seed = 0;
  uint64_t steps = uint64_t{1} << 31;
  cu::Result cubin_answer = cu::kSuccess;
  cu::Result ptx_answer = cu::kSuccess;
  std::string failing_function;
  cu::Result failure = cu::kSuccess;
  int64_t calls_before_failure = 0;

  static CardOptions parse(std::string_view text);
};

class Card;

struct Module {
  Card* card;
  std::map<std::string, Function, std::less<>> functions;
  std::vector<uint64_t> variables;
};

class Card {
 public:
  Card(int ordinal, std::string description);

  int attribute(int which) const;
  int shared_per_block() const { return limits_.shared_kib_per_block << 10; }

  /// Takes or refuses an image as this card's driver would. A cubin runs as `source`, the PTX that it came from.
  std::shared_ptr<Module> load(const char* image, const std::string& source);
  void unload(const Module& module);

  /// Refuses a launch that the driver would refuse.
  void validate(const Launch& launch) const;
  /// A fault is kept for the next call to report, as on a real card.
  void run(const Launch& launch);
  /// Whatever comes next follows all launches so far.
  void drain() { first_in_flight_ = serial_ + 1; }
  char* host_view(uint64_t address, uint64_t bytes) const;

  const int ordinal;
  const std::string description;
  CardOptions options;
  Memory memory;
  int references = 0;
  std::optional<Failure> fault;

 private:
  Pair check_ptx(std::string_view ptx) const;
  Pair check_cubin(const char* image, const std::string& source) const;

  const Target& limits_;
  uint32_t serial_ = 0;
  uint32_t first_in_flight_ = 1;
};

}  // namespace kgen::sim
