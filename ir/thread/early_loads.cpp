// Moves loads out of a conditional region, and up to where their latency is hidden.
//
// In a GEMV's epilogue `y = sum + bias[row] + x[row]`, the two loads do not depend on the sum. The const bias can be
// fetched before the wait for the previous launch, and x just after it, while the products still run.
#include <map>
#include <set>

#include "ir/thread/builder.h"

namespace kgen {
namespace {

/// Where an instruction can go at the earliest.
enum class Place : uint8_t { kConstants, kOthers, kStays };

Place earliest_for(const Opcode& opcode) {
  if (opcode.effect == Opcode::kPure || opcode.effect == Opcode::kReadsConst) return Place::kConstants;
  return opcode.name.starts_with("load.global") ? Place::kOthers : Place::kStays;
}

bool is_load(const Instruction& instruction) { return instruction.opcode->effect != Opcode::kPure; }

/// For each instruction of `body`, where it goes. `defined` holds the values made since the first place, with the
/// earliest place that each is known at.
std::vector<Place> choose_places(const Region& body, std::map<int, Place> defined) {
  std::vector<Place> places;
  std::vector<bool> worth;  // Whether it is a load, or computes on a loaded value.
  std::set<int> loaded;
  for (const Instruction& instruction : body) {
    Place& place = places.emplace_back(earliest_for(*instruction.opcode));
    bool waits = is_load(instruction);
    for (const Operand& operand : instruction.operands) {
      if (defined.contains(operand.id)) place = std::max(place, defined.at(operand.id));
      waits |= loaded.contains(operand.id);
    }
    worth.push_back(waits);
    for (const Operand& result : instruction.results) {
      defined[result.id] = place;
      if (waits) loaded.insert(result.id);
    }
  }
  // Other arithmetic moves only if one of those needs it, since its result would hold a register for nothing.
  std::set<int> needed;
  for (size_t i = body.size(); i-- > 0;) {
    const auto is_needed = [&](const Operand& result) { return needed.contains(result.id); };
    if (!worth[i] && std::ranges::none_of(body[i].results, is_needed)) places[i] = Place::kStays;
    if (places[i] == Place::kStays) continue;
    for (const Operand& operand : body[i].operands) needed.insert(operand.id);
  }
  return places;
}

/// LLVM would sink arithmetic back to its use. A pin on each value that `rest` reads keeps it where it is.
void pin_results(Region& moved, const std::set<int>& read_by_rest, int& value_count) {
  Region pinned;
  for (Instruction& instruction : moved) {
    Region pins;
    for (Operand& result : instruction.results) {
      if (!read_by_rest.contains(result.id) || is_wide(result.type) || result.type == Type::kI1) continue;
      const Operand original = std::exchange(result, {.type = result.type, .id = value_count++});
      pins.push_back({.opcode = find_opcodes("pin").data(),
                      .results = {original},
                      .operands = {result},
                      .line = instruction.line});
    }
    pinned.push_back(std::move(instruction));
    std::ranges::move(pins, std::back_inserter(pinned));
  }
  moved = std::move(pinned);
}

}  // namespace

void Builder::when_with_early_loads(const Value& condition, Mark& constants, Mark& others, const Body& body) {
  ensure(constants.region == region_number_ && others.region == region_number_, "loads move within one region");
  Region inner = nested(body);
  std::map<int, Place> defined;
  for (size_t i = constants.instruction; i < region_->size(); i++)
    for (const Operand& result : (*region_)[i].results)
      defined[result.id] = i < others.instruction ? Place::kOthers : Place::kStays;
  const std::vector<Place> places = choose_places(inner, std::move(defined));
  std::map<Place, Region> parts;
  for (size_t i = 0; i < inner.size(); i++) parts[places[i]].push_back(std::move(inner[i]));

  std::set<int> read_by_rest;
  walk(parts[Place::kStays], [&](const Instruction& instruction) {
    for (const Operand& operand : instruction.operands) read_by_rest.insert(operand.id);
  });
  const auto insert = [&](Place place, size_t at) {
    Region& moved = parts[place];
    pin_results(moved, read_by_rest, function_.value_count);
    region_->insert(region_->begin() + static_cast<ptrdiff_t>(at), moved.begin(), moved.end());
    return moved.size();
  };
  others.instruction += insert(Place::kOthers, others.instruction);
  const size_t count = insert(Place::kConstants, constants.instruction);
  constants.instruction += count;
  others.instruction += count;
  when(condition, [&] { std::ranges::move(parts[Place::kStays], std::back_inserter(*region_)); });
}

}  // namespace kgen
