// The thread IR: what one GPU thread does, as SSA with structured control flow and mutable variables.
//
// Registers hold 32 or 64 bits. Narrower types exist only in memory, and vectors are instructions with several
// results. A global address is a u64; a shared address is a u32 offset from the start of the block's shared memory.
#pragma once

#include "formats/plan.h"
#include "ir/source.h"
#include "targets/targets.h"

namespace kgen {

enum class Type : uint8_t { kI1, kI32, kU32, kI64, kU64, kF32, kF64 };

std::string_view name_of(Type type);
std::optional<Type> find_register_type(std::string_view name);
constexpr bool is_float(Type t) { return t == Type::kF32 || t == Type::kF64; }
constexpr bool is_signed(Type t) { return t == Type::kI32 || t == Type::kI64; }
constexpr bool is_wide(Type t) { return t == Type::kI64 || t == Type::kU64 || t == Type::kF64; }
/// The register type that holds values of an element type.
Type register_type(DType type);

struct Operand {
  Type type = Type::kU32;
  int id = -1;        ///< The value's number, or -1 for a constant.
  uint64_t bits = 0;  ///< A constant's bits, zero-extended.

  bool is_constant() const { return id < 0; }
  static Operand integer(Type type, int64_t value);
  static Operand real(Type type, double value);
  /// A constant's value.
  int64_t as_integer() const;
  double as_real() const;
};

/// One row for each instruction. It feeds the builder, the parser, the verifier and the emitter.
struct Opcode {
  enum Effect : uint8_t {
    kPure,
    kWarpWide,     ///< Pure, but every lane of the warp must take part.
    kOrdered,      ///< Touches shared memory or synchronises.
    kReadsGlobal,  ///< At the address in its u64 operand.
    kReadsConst,   ///< The same, where no work in flight writes.
    kWritesGlobal,
    kControl,  ///< Has no form: the emitter knows it by name.
  };

  std::string name;
  /// One letter for each result and operand. Fixed types: p i1, i i32, u u32, l i64, q u64, f f32, d f64; s is a shared
  /// address, and # a u32 constant. A capital stands for one type throughout the row: A any, V any but i1, N integer,
  /// B integer or i1, S signed, U unsigned, F float, W any of 32 bits, X any of 64 bits.
  std::string results;
  std::string operands;
  /// LLVM IR, with $0.. for operands, $r0.. for results, $a to $e for temporaries, $t for the capital's type and $s for
  /// its intrinsic suffix. Or, after "ptx:", one PTX instruction with %0.. for the results and then the operands.
  std::string form;
  Effect effect = kPure;
  Feature feature = Feature::kBase;
  bool in_place = false;  ///< Its first operands are in the registers of its results.

  /// A better spelling of a "ptx:" form, for modules that declare `since` or later anyway.
  struct LaterForm {
    Version since;
    std::string form;
  };
  std::optional<LaterForm> later;

  /// Constant data in global memory, whose address is the result. It is a global with the name of the row.
  std::span<const uint32_t> data = {};

  const std::string& form_for(Version ptx) const { return later && ptx >= later->since ? later->form : form; }
};

/// The rows with this name; they differ in their types.
std::span<const Opcode> find_opcodes(std::string_view name);
std::vector<std::string> opcode_names();

/// Fills in the unknown types by the row's letters. False if the known ones do not fit it.
bool unify(const Opcode& opcode, std::span<std::optional<Type>> results, std::span<std::optional<Type>> operands);

struct Instruction;
using Region = std::vector<Instruction>;

struct Instruction {
  const Opcode* opcode = nullptr;
  std::vector<Operand> results;
  std::vector<Operand> operands;
  std::vector<Region> regions;  ///< Two for `if`, one for `loop`.
  Location at;
  int line = 0;  ///< Of the source that it comes from, or 0.

  bool is(std::string_view name) const { return opcode->name == name; }
};

struct ThreadParameter {
  /// A map is the address of a tensor map, which tile copies take.
  enum Kind : uint8_t { kValue, kPointer, kConstPointer, kMap, kConstMap };

  Operand value;
  Kind kind = kValue;

  bool is_const() const { return kind == kConstPointer || kind == kConstMap; }
  bool is_map() const { return kind == kMap || kind == kConstMap; }
};

struct ThreadFunction {
  EntryPoint entry;
  int resident_blocks = 0;  ///< Registers are limited so that this many blocks fit an SM; 0 leaves it open.
  int cluster = 1;          ///< Consecutive blocks along x that run together and can reach one another's shared memory.
  std::vector<ThreadParameter> parameters;
  Region body;
  int value_count = 0;
  Location at;
};

/// A kernel after scheduling, or as a user wrote it at this level. Launch::entry indexes `functions`.
struct ThreadKernel {
  Signature signature;
  std::vector<ThreadFunction> functions;
  std::vector<Launch> launches;
  Expr workspace_bytes = 0;
  std::string source;  ///< The name of the file that its instructions' lines are in.

  /// The name of a function's `.entry`. The double underscore keeps it clear of PTX's own words.
  std::string symbol(const ThreadFunction& function) const;
  /// What each parameter of a function is given, as an identifier. It is empty for a value that the plan computes, and
  /// where the function's launches give different things.
  std::vector<std::string> parameter_names(size_t function) const;
  Plan plan() const;
  Features features() const;
};

/// Visits every instruction, outer ones first.
void walk(const Region& region, const std::function<void(const Instruction&)>& visit);

std::string print(const ThreadFunction& function);
std::string print(const ThreadKernel& kernel);

/// Throws a RuleError for a wrong type, a value used outside its scope, a breach of the rules of dependent launch, or
/// the sums of a wgmma read before their wait.
void verify(const ThreadFunction& function);

}  // namespace kgen
