#include "ir/thread/sums_in_flight.h"

#include <map>

namespace kgen {
namespace {

/// For each value or variable in flight, the number of commits since its wgmma. `wgmma.wait N` leaves the newest N
/// groups in flight, so it frees those with more than N.
using Flights = std::map<int, int64_t>;

/// Where two paths meet, a value is in flight for as long as it is on either. Returns whether `into` has changed.
bool merge(Flights& into, const Flights& other) {
  bool changed = false;
  for (const auto& [id, commits] : other) {
    const auto [entry, fresh] = into.try_emplace(id, commits);
    changed |= fresh || commits < entry->second;
    entry->second = std::min(entry->second, commits);
  }
  return changed;
}

void copy(Flights& flights, const Operand& to, const Operand& from) {
  if (const auto found = flights.find(from.id); found != flights.end()) {
    flights[to.id] = found->second;
  } else {
    flights.erase(to.id);
  }
}

void check_operands(const Instruction& instruction, const Flights& flights, size_t first) {
  for (size_t i = first; i < instruction.operands.size(); i++)
    if (flights.contains(instruction.operands[i].id))
      throw RuleError(
          strf("operand {} of {} is a sum of a wgmma that may still be running", i + 1, instruction.opcode->name),
          "put wgmma.commit, and a wgmma.wait that covers its group, before this", instruction.at);
}

class Tracker {
 public:
  void follow(const Region& region, Flights& flights) {
    for (const Instruction& instruction : region) {
      if (instruction.opcode->effect == Opcode::kControl) {
        control(instruction, flights);
      } else {
        operate(instruction, flights);
      }
    }
  }

 private:
  void control(const Instruction& instruction, Flights& flights) {
    if (instruction.is("if")) {
      Flights otherwise = flights;
      follow(instruction.regions[0], flights);
      follow(instruction.regions[1], otherwise);
      merge(flights, otherwise);
    } else if (instruction.is("loop")) {
      loop(instruction.regions[0], flights);
    } else if (instruction.is("break_if")) {
      merge(exits_.back(), flights);
    } else if (instruction.is("set")) {
      copy(flights, instruction.operands[0], instruction.operands[1]);
    } else {
      copy(flights, instruction.results[0], instruction.operands[0]);
    }
  }

  /// Follows the body until another turn brings nothing new to its start.
  void loop(const Region& body, Flights& flights) {
    exits_.emplace_back();
    for (bool changed = true; changed;) {
      Flights at_end = flights;
      follow(body, at_end);
      changed = merge(flights, at_end);
    }
    flights = std::move(exits_.back());
    exits_.pop_back();
  }

  static void operate(const Instruction& instruction, Flights& flights) {
    const bool multiplies = instruction.opcode->feature == Feature::kWgmma && instruction.opcode->in_place;
    check_operands(instruction, flights, multiplies ? instruction.results.size() : 0);
    if (multiplies)
      for (const Operand& result : instruction.results) flights[result.id] = 0;
    if (instruction.is("wgmma.commit"))
      for (auto& flight : flights) flight.second++;
    if (instruction.is("wgmma.wait"))
      std::erase_if(flights, [&](const auto& flight) { return flight.second > instruction.operands[0].as_integer(); });
  }

  std::vector<Flights> exits_;  ///< For each loop around the instruction, what its breaks leave in flight.
};

}  // namespace

void verify_sums_in_flight(const ThreadFunction& function) {
  Flights none;
  Tracker().follow(function.body, none);
}

}  // namespace kgen
