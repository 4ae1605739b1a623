#include "sim/statement.h"

#include <algorithm>

#include "support/small_floats.h"
#include "support/text.h"

namespace kgen::sim {
namespace {

const SmallFloat& small_format(const Scalar& type) {
  return type.kind == 'h' ? kBfloat : type.kind == 'e' ? kE4m3 : kHalf;
}

}  // namespace

std::optional<Scalar> Scalar::parse(std::string_view word) {
  const bool pair = word.ends_with("x2");
  if (pair) word.remove_suffix(2);
  if (word == "bf16") return Scalar{'h', 16, pair};
  if (word == "f16") return Scalar{'f', 16, pair};
  if (word == "e4m3") return Scalar{'e', 8, pair};
  if (pair || word.empty()) return std::nullopt;
  if (word == "pred") return kPredicate;
  if (word == "tf32") return Scalar{'t', 32};
  const int64_t bits = parse_integer(word.substr(1)).value_or(0);
  const bool integer = word.find_first_of("bsu") == 0;
  if ((integer && (bits == 8 || bits == 16)) || ((integer || word[0] == 'f') && (bits == 32 || bits == 64)))
    return Scalar{word[0], static_cast<int>(bits)};
  return std::nullopt;
}

double Scalar::decode(uint64_t value) const {
  if (bits == 64) return std::bit_cast<double>(value);
  return bits == 32 ? std::bit_cast<float>(static_cast<uint32_t>(value))
                    : small_format(*this).decode(value & ((1U << bits) - 1));
}

uint64_t Scalar::encode(double value) const {
  if (bits == 64) return std::bit_cast<uint64_t>(value);
  return bits == 32 ? std::bit_cast<uint32_t>(static_cast<float>(value)) : small_format(*this).encode(value);
}

Register RegisterFile::fresh(uint8_t bytes) {
  constexpr uint32_t kLargestFile = 64 << 20;
  const Register r{function_.register_bytes, bytes};
  function_.register_bytes += bytes == 0 ? 8 : bytes * kWarpSize;
  if (function_.register_bytes > kLargestFile)
    throw Failure(cu::kInvalidPtx, "the function has more registers than the simulator holds");
  return r;
}

Register RegisterFile::constant(uint8_t bytes, uint64_t value) {
  const auto [entry, is_new] = constants_.try_emplace({bytes, value});
  if (is_new) function_.constants.emplace_back(entry->second = fresh(bytes), value);
  return entry->second;
}

Register RegisterFile::special(Special which) {
  const auto known = std::ranges::find(function_.specials, which, &std::pair<Register, Special>::second);
  return known != function_.specials.end() ? known->first : function_.specials.emplace_back(fresh(4), which).first;
}

Statement::Statement(std::string_view mnemonic, std::vector<Syntax> operands, RegisterFile& registers,
                     const Pair& header)
    : mnemonic_(mnemonic),
      name_(mnemonic.substr(0, mnemonic.find('.'))),
      operands_(std::move(operands)),
      registers_(registers),
      header_(header) {
  for (size_t dot = name_.size(); dot < mnemonic.size(); dot += modifiers_.back().size() + 1)
    modifiers_.push_back(mnemonic.substr(dot + 1, mnemonic.find('.', dot + 1) - dot - 1));
}

bool Statement::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

std::string_view Statement::take_any(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view modifier : modifiers)
    if (take(modifier)) return modifier;
  return {};
}

Scalar Statement::take_type() {
  for (const std::string_view modifier : modifiers_) {
    if (const std::optional<Scalar> type = Scalar::parse(modifier)) {
      take(modifier);
      if (type->kind == 'h' || type->kind == 't') require(Feature::kBf16);
      return *type;
    }
  }
  unknown();
}

Space Statement::take_space() {
  if (take("global")) return take("nc") ? Space::kNonCoherent : Space::kGlobal;
  if (take("const")) return Space::kGlobal;
  if (!take_any({"shared", "shared::cta", "shared::cluster"}).empty()) return Space::kShared;
  if (!take_any({"param", "param::entry", "param::func"}).empty()) return Space::kParameter;
  return take("local") ? Space::kLocal : Space::kGeneric;
}

void Statement::require(Feature feature) const {
  if (!header_.target->features.has(feature)) reject(strf("it is not supported on {}", header_.target->name()));
  require(info(feature).ptx);
}

void Statement::require(Version ptx) const {
  if (header_.ptx < ptx) reject(strf("it requires PTX version {} or later", ptx.text()));
}

bool Statement::take_copy_destination() {
  if (!take("shared::cta")) return take("shared::cluster");
  require(kOwnBlockCopiesPtx);
  return true;
}

const Syntax& Statement::operand(size_t i) const {
  if (i >= operands_.size()) reject("it has too few operands");
  return operands_[i];
}

std::vector<Syntax> Statement::list(size_t i, size_t expected) const {
  std::vector<Syntax> items = operand(i).kind == Syntax::kList ? operand(i).items : std::vector{operand(i)};
  if (items.size() != expected) reject(strf("operand {} must have {} parts", i + 1, expected));
  return items;
}

Register Statement::source(const Syntax& operand, Scalar type, bool wider) {
  const uint8_t bytes = type.register_bytes();
  if (operand.kind == Syntax::kInteger) return registers_.constant(bytes, operand.bits);
  if (operand.kind == Syntax::kReal)
    return registers_.constant(
        bytes, Scalar{type.is_float() ? type.kind : 'f', type.bits}.encode(std::bit_cast<double>(operand.bits)));
  if (operand.kind != Syntax::kRegister ||
      (operand.reg.bytes != bytes && !(wider && bytes != 0 && operand.reg.bytes > bytes)))
    reject("an operand does not fit its type");
  return operand.reg;
}

Register Statement::destination(const Syntax& operand, Scalar type, bool wider) {
  if (operand.kind == Syntax::kSink) return registers_.fresh(type.register_bytes());
  if (operand.kind != Syntax::kRegister) reject("its result must be a register");
  return source(operand, type, wider);
}

std::vector<Register> Statement::sources(size_t i, size_t expected, Scalar type, bool wider) {
  std::vector<Register> all;
  for (const Syntax& item : list(i, expected)) all.push_back(source(item, type, wider));
  return all;
}

std::vector<Register> Statement::destinations(size_t i, size_t expected, Scalar type, bool wider) {
  std::vector<Register> all;
  for (const Syntax& item : list(i, expected)) all.push_back(destination(item, type, wider));
  return all;
}

Address Statement::address(size_t i) {
  const Syntax& a = operand(i);
  if (a.kind != Syntax::kAddress) reject(strf("operand {} must be an address", i + 1));
  const Register base = a.items.empty() ? registers_.constant(8, 0) : source(a.items[0], kU32, true);
  return {base, a.bits, base.bytes == 8 ? UINT64_MAX : UINT32_MAX};
}

void Statement::emit_collective(std::optional<size_t> members, Run run) {
  emit(std::move(run), Op::kCollective);
  ops.back().members = members ? source(*members, kU32) : registers_.constant(4, kAllLanes);
}

void Statement::emit_lanewise(Scalar result, std::initializer_list<Scalar> inputs, LaneFunction function) {
  if (count() != inputs.size() + 1) reject(strf("it takes {} operands", inputs.size() + 1));
  const bool converts = name_ == "cvt";
  const Register to = destination(operand(0), result, converts);
  std::array<Register, 4> from{};
  std::array<Scalar, 4> types{};
  std::array<uint64_t, 4> flips{};
  std::ranges::copy(inputs, types.begin());
  for (size_t i = 0; i < from.size(); i++) {
    from[i] = i < inputs.size() ? source(operand(i + 1), types[i], converts) : to;
    flips[i] = i < inputs.size() && operand(i + 1).negated ? 1 : 0;
  }
  emit([=, function = std::move(function)](Warp& w, Mask mask) {
    for_each_lane(mask, [&](int lane) {
      const auto in = [&](size_t i) { return types[i].extend(w.get(from[i], lane)) ^ flips[i]; };
      w.set(to, lane, result.extend(function(in(0), in(1), in(2), in(3))));
    });
  });
}

void Statement::reject(const std::string& why) const {
  throw Failure(cu::kInvalidPtx, strf("'{}': {}", printable(mnemonic_), why));
}

void Statement::unknown() const { reject("the simulator does not know this instruction"); }

void Statement::decode() {
  const std::vector<std::string_view> all = modifiers_;
  for (const auto family : {decode_clock, decode_vector_arithmetic, decode_move, decode_memory, decode_integer,
                            decode_float, decode_collective, decode_synchronisation, decode_warpgroup}) {
    modifiers_ = all;
    if (!family(*this)) continue;
    if (!modifiers_.empty()) reject(strf("the simulator does not know its modifier .{}", printable(modifiers_[0])));
    return;
  }
  unknown();
}

}  // namespace kgen::sim
