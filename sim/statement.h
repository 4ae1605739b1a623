// One PTX instruction on its way from text to an Op.
#pragma once

#include <optional>

#include "sim/machine.h"

namespace kgen::sim {

/// A PTX type, such as .s32 or .f16x2.
struct Scalar {
  char kind = 'b';  ///< b, s, u, f, p for .pred, h for .bf16, t for .tf32 and e for .e4m3.
  int bits = 32;
  bool pair = false;

  static std::optional<Scalar> parse(std::string_view word);
  int total_bits() const { return pair ? 2 * bits : bits; }
  uint8_t register_bytes() const { return kind == 'p' ? 0 : total_bits() > 32 ? 8 : 4; }
  bool is_float() const { return kind != 'b' && kind != 's' && kind != 'u' && kind != 'p'; }
  bool is(char k, int b) const { return kind == k && bits == b && !pair; }
  /// The low bits of `value`, sign-extended if the type is signed.
  uint64_t extend(uint64_t value) const {
    const int spare = 64 - std::min(total_bits(), 64);
    return kind == 's' ? static_cast<uint64_t>(static_cast<int64_t>(value << spare) >> spare) : value << spare >> spare;
  }
  /// One element of a float type, to and from its bits.
  double decode(uint64_t value) const;
  uint64_t encode(double value) const;
};

constexpr Scalar kU32{'u', 32};
constexpr Scalar kU64{'u', 64};
constexpr Scalar kPredicate{'p', 1};

/// The tensor cores of sm_89 and sm_90 keep 13 bits of the mantissa of a sum of fp8 products, and drop the rest.
constexpr uint32_t kFp8SumBits = ~uint32_t{0} << (23 - 13);

struct Syntax {
  enum Kind : uint8_t { kRegister, kInteger, kReal, kSink, kList, kAddress, kClock };

  Kind kind = kInteger;
  Register reg;
  bool negated = false;
  uint64_t bits = 0;              ///< An integer, a variable's address, the bits of an f64, or an address's offset.
  Space space = Space::kGeneric;  ///< Of a variable.
  std::vector<Syntax> items;      ///< Of a list; an address's register, if it has one, and any coordinates.
};

struct Address {
  Register base;
  uint64_t offset;
  uint64_t mask;

  uint64_t at(Warp& warp, int lane) const { return (warp.get(base, lane) + offset) & mask; }
};

/// Hands out a function's registers.
class RegisterFile {
 public:
  explicit RegisterFile(Function& function) : function_(function) {}
  Register fresh(uint8_t bytes);
  Register constant(uint8_t bytes, uint64_t value);
  Register special(Special which);

 private:
  Function& function_;
  std::map<std::pair<uint8_t, uint64_t>, Register> constants_;
};

class Statement {
 public:
  using Run = std::function<void(Warp&, Mask)>;

  Statement(std::string_view mnemonic, std::vector<Syntax> operands, RegisterFile& registers, const Pair& header);

  std::string_view name() const { return name_; }
  /// Whether it has this modifier. Every modifier must be asked about, or the instruction counts as unknown.
  bool take(std::string_view modifier);
  /// The first of these that it has, or nothing.
  std::string_view take_any(std::initializer_list<std::string_view> modifiers);
  /// The next type among the modifiers.
  Scalar take_type();
  Space take_space();
  /// Rejects the instruction if the module's target or version lacks it.
  void require(Feature feature) const;
  void require(Version ptx) const;
  /// Whether a bulk or tile copy names shared memory as its destination, in a way that the module's version has.
  bool take_copy_destination();

  size_t count() const { return operands_.size(); }
  const Syntax& operand(size_t i) const;
  /// The operand's items, or the operand alone.
  std::vector<Syntax> list(size_t i, size_t expected) const;

  /// With `wider`, a register larger than the type will do, as for loads, stores and conversions.
  Register source(const Syntax& operand, Scalar type, bool wider = false);
  Register destination(const Syntax& operand, Scalar type, bool wider = false);
  Register source(size_t i, Scalar type) { return source(operand(i), type); }
  Register destination(size_t i, Scalar type) { return destination(operand(i), type); }
  std::vector<Register> sources(size_t i, size_t expected, Scalar type, bool wider = false);
  std::vector<Register> destinations(size_t i, size_t expected, Scalar type, bool wider = false);
  Address address(size_t i);

  void emit(Run run, Op::Flow flow = Op::kPlain) { ops.push_back({.run = std::move(run), .flow = flow}); }
  /// For the lanes in an operand, or for the whole warp.
  void emit_collective(std::optional<size_t> members, Run run);
  /// A function of up to four operands' bits, applied lane by lane. Simple, and several times slower than a vector
  /// loop.
  using LaneFunction = std::function<uint64_t(uint64_t, uint64_t, uint64_t, uint64_t)>;
  void emit_lanewise(Scalar result, std::initializer_list<Scalar> inputs, LaneFunction function);

  [[noreturn]] void reject(const std::string& why) const;
  [[noreturn]] void unknown() const;
  /// Fills `ops`.
  void decode();

  std::vector<Op> ops;

 private:
  std::string_view mnemonic_;
  std::string_view name_;
  std::vector<std::string_view> modifiers_;
  std::vector<Syntax> operands_;
  RegisterFile& registers_;
  const Pair& header_;
};

// Each returns false for an instruction that is not of its family.
bool decode_clock(Statement& s);
bool decode_vector_arithmetic(Statement& s);
bool decode_integer(Statement& s);
bool decode_float(Statement& s);
bool decode_move(Statement& s);
bool decode_memory(Statement& s);
bool decode_collective(Statement& s);
bool decode_synchronisation(Statement& s);
bool decode_warpgroup(Statement& s);
/// After `cp.async.bulk.tensor`.
void decode_tile_copy(Statement& s);

}  // namespace kgen::sim
