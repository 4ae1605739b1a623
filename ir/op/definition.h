// The record that defines an op. The parser, the printer, the verifier, fusion and `kgen check` all read it.
//
// The records are in defs/. A primitive op also has a lowering and a reference, which are found by its name.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace kgen {

struct Node;
class OpBuilder;
class Typing;

using NodeId = int;
constexpr NodeId kAbsent = -1;

/// Which elements of its operands one element of an op's result needs.
enum class Access : uint8_t {
  kLeaf,         ///< None: it is a parameter or a number.
  kPointwise,    ///< The same element of each, after broadcasting.
  kView,         ///< One, by an index map. The result stands for its operand's memory.
  kGather,       ///< A few, from anywhere.
  kReduction,    ///< A whole row, for one result.
  kRow,          ///< A whole row, for a row of results.
  kContraction,  ///< A row of one operand, and a row or a column of the other.
  kAttention,
  kRecurrence,  ///< The earlier tokens of its sequence, and a state, which it also writes.
  kEffect,      ///< It has no result, and writes its first operand.
};

/// How a call gives an argument. Any argument may also be given by its name.
enum class Given : uint8_t { kRequired, kOptional, kByName };

/// What an operand stands for. That decides the type of a number there, and the values that `kgen check` tries.
enum class Meaning : uint8_t {
  kAny,
  kCondition,
  kPositive,
  kGain,  ///< Near 1.
  kEpsilon,
  kWeights,
  kUnitRows,  ///< Rows with a length near 1.
  kFraction,
  kLogDecay,
  kRowId,  ///< Along the first axis of the first operand.
  kColumnId,
  kExpertId,
  kSlot,
  kPosition,
  kKeyCount,
  kPage,
  kStart,
  kSlotBefore,  ///< Of a sequence's state.
  kSlotAfter,
};

struct OperandDef {
  std::string_view name;
  Given given = Given::kRequired;
  Meaning meaning = Meaning::kAny;

  bool is_index() const { return meaning >= Meaning::kRowId; }
};

struct AttributeDef {
  enum Kind : uint8_t { kInteger, kDim, kList, kType, kWord };

  std::string_view name;
  Kind kind;
  Given given = Given::kRequired;
  std::vector<std::string_view> words = {};  ///< What a kWord may be. Its value is the index in this list.
  std::optional<int64_t> fallback = {};

  static AttributeDef flag(std::string_view name, bool fallback) {
    return {.name = name, .kind = kWord, .given = Given::kByName, .words = {"false", "true"}, .fallback = fallback};
  }
};

/// How an op passes on the rounding errors of its operands.
enum class Errors : uint8_t {
  kSmooth,
  kCopies,  ///< It moves elements and computes nothing.
  kSums,    ///< Its error follows the size of its terms, and not its own.
  kSteps,   ///< A small error may move its result to the next step.
  kPicks,   ///< A small error may make it pick another element.
};

/// What an op gives for numbers and dimensions alone.
enum class OfNumbers : uint8_t { kTensor, kReal, kWhole };

struct OpDef {
  /// An identifier is written as a call, and anything else as an operator.
  std::string_view name;
  Access access;
  std::vector<OperandDef> operands = {};
  std::vector<AttributeDef> attributes = {};
  /// One row for each result. A call makes one node for each.
  struct Result {
    std::string_view name = "result";
    Errors errors = Errors::kSmooth;
  };
  std::vector<Result> results = {Result{}};
  OfNumbers of_numbers = OfNumbers::kTensor;

  /// Checks the operands and the attributes, and gives the result its type and shape.
  void (*rule)(Typing&) = nullptr;

  /// Both give a value that replaces the node, or kAbsent to keep it. `simplify` runs as the node is added. `expand`
  /// runs before fusion, and leaves only forms that have a lowering.
  using Rewrite = NodeId (*)(OpBuilder&, const Node&);
  Rewrite simplify = nullptr;
  Rewrite expand = nullptr;
};

std::span<const OpDef> all_ops();
/// Null if there is none with this name.
const OpDef* find_op(std::string_view name);

/// The ops that code outside their own definition, lowering and reference has to know.
namespace ops {
constexpr std::string_view kParameter = "<parameter>";
constexpr std::string_view kNumber = "<number>";
constexpr std::string_view kExtent = "<extent>";
constexpr std::string_view kAdd = "+";
constexpr std::string_view kSubtract = "-";
constexpr std::string_view kMultiply = "*";
constexpr std::string_view kDivide = "/";
constexpr std::string_view kCast = "cast";
constexpr std::string_view kReshape = "reshape";
constexpr std::string_view kSlice = "slice";
constexpr std::string_view kTranspose = "transpose";
constexpr std::string_view kRope = "rope";
constexpr std::string_view kStore = "store";
constexpr std::string_view kAssign = "assign";
constexpr std::string_view kLinear = "linear";
constexpr std::string_view kSum = "sum";
constexpr std::string_view kCausalConv = "causal_conv";
constexpr std::string_view kDeltaRule = "delta_rule";
}  // namespace ops

// Positions in Node::operands.
struct RopeOperand {
  enum Index : uint8_t { kX, kPositions, kTheta, kFactors, kScale };
};
struct NucleusOperand {
  enum Index : uint8_t { kX, kTopK, kTopP, kMinP };
};
struct ProductOperand {
  enum Index : uint8_t { kInput, kWeights, kScaleA, kScaleB, kExperts };
};
struct AttentionOperand {
  enum Index : uint8_t { kQ, kK, kV, kScale, kWindow, kLengths, kPages, kStarts, kSoftcap, kBias, kMask, kSinks };
};
struct ConvOperand {
  enum Index : uint8_t { kX, kTaps, kState, kFrom, kTo, kStarts };
};
struct DeltaOperand {
  enum Index : uint8_t { kQ, kK, kV, kDecay, kBeta, kState, kFrom, kTo, kStarts, kNormEps };
};

constexpr double kDefaultEpsilon = 1e-5;
constexpr double kDefaultTheta = 10000;

}  // namespace kgen
