#include "ir/thread/builder.h"

#include <utility>

namespace kgen {
namespace {

std::string access_name(std::string_view verb, Space space, int narrow_bytes = 0) {
  const char* where = space == Space::kGlobal ? "global" : space == Space::kConst ? "const" : "shared";
  return narrow_bytes == 0 ? strf("{}.{}", verb, where) : strf("{}.{}.u{}", verb, where, narrow_bytes * 8);
}

}  // namespace

Var::operator Value() const { return slot_.builder()->op("get", {slot_}); }

Var& Var::operator=(const Value& value) {
  slot_.builder()->run("set", {slot_, value});
  return *this;
}

Builder::Builder(std::string name, int threads) {
  function_.entry = {.name = std::move(name), .block = {threads, 1, 1}};
}

Value Builder::parameter(Type type, ThreadParameter::Kind kind) {
  function_.parameters.push_back({{type, function_.value_count++}, kind});
  return {this, function_.parameters.back().value};
}

int Builder::shared(int64_t bytes, int alignment) {
  const int64_t address = round_up(function_.entry.shared_bytes, alignment);
  function_.entry.shared_bytes = static_cast<int>(address + bytes);
  return static_cast<int>(address);
}

Values Builder::emit(std::string_view name, const Values& operands, const std::vector<Type>& results) {
  std::vector<std::optional<Type>> in(operands.size());
  for (const Opcode& row : find_opcodes(name)) {
    std::vector<std::optional<Type>> out(results.begin(), results.end());
    if (results.empty()) out.resize(row.results.size());
    for (size_t i = 0; i < in.size(); i++)
      in[i] = operands[i].typed() ? std::optional(operands[i].type()) : std::nullopt;
    if (!unify(row, out, in)) continue;
    Instruction instruction{.opcode = &row, .line = line_};
    Values values;
    for (size_t i = 0; i < in.size(); i++)
      instruction.operands.push_back(operands[i].to(in[i].value_or(Type::kU32)).operand());
    for (const std::optional<Type>& type : out)
      values.emplace_back(
          this, instruction.results.emplace_back(Operand{type.value_or(Type::kU32), function_.value_count++}));
    region_->push_back(std::move(instruction));
    return values;
  }
  bug(strf("in {}, no form of {} takes ({})", function_.entry.name, name, join(operands, ", ", [](const Value& v) {
             return std::string(v.typed() ? name_of(v.type()) : "a number");
           })));
}

Vars Builder::variables(size_t count, const Value& initial) {
  Vars result;
  result.reserve(count);
  for (size_t i = 0; i < count; i++) result.push_back(variable(initial));
  return result;
}

Region Builder::nested(const Body& body) {
  Region inner;
  Region* outer = std::exchange(region_, &inner);
  const int outer_number = std::exchange(region_number_, ++region_count_);
  if (body) body();
  region_ = outer;
  region_number_ = outer_number;
  return inner;
}

void Builder::when(const Value& condition, const Body& then, const Body& otherwise) {
  if (const std::optional<int64_t> known = condition.constant()) {
    if (const Body& taken = *known != 0 ? then : otherwise) taken();
    return;
  }
  std::vector<Region> regions;
  regions.push_back(nested(then));
  regions.push_back(nested(otherwise));
  run("if", {condition});
  region_->back().regions = std::move(regions);
}

Values Builder::guarded(const Value& condition, const Value& fallback, size_t count,
                        const std::function<Values()>& compute) {
  if (condition.constant()) return condition.constant() != 0 ? compute() : Values(count, fallback);
  Vars result = variables(count, fallback);
  when(condition, [&] {
    const Values values = compute();
    for (size_t i = 0; i < count; i++) result[i] = values[i];
  });
  return read_all(result);
}

void Builder::repeat(const Body& body) {
  Region inner = nested(body);
  run("loop");
  region_->back().regions.push_back(std::move(inner));
}

void Builder::loop(const Value& from, const Value& to, const Value& step, const std::function<void(Value)>& body) {
  const auto wide = [](const Value& v) { return v.typed() ? is_wide(v.type()) : v.constant() >= int64_t{1} << 31; };
  const Type type = wide(from) || wide(to) || wide(step) ? Type::kU64 : Type::kU32;
  const Value first = from.to(type);
  if ((first + step >= to).constant() == 1) {
    when(first < to, [&] { body(first); });
    return;
  }
  when(first < to, [&] { sure_loop(first, to, step, body); });
}

void Builder::sure_loop(const Value& from, const Value& to, const Value& step, const std::function<void(Value)>& body) {
  Var index = variable(from.typed() ? from : from.to(Type::kU32));
  repeat([&] {
    const Value i = index;
    body(i);
    index = i + step;
    break_if(index >= to);
  });
}

Values Builder::load(Space space, Type type, const Value& address, int count) {
  return emit(access_name("load", space), {address}, std::vector(count, type));
}

Value Builder::load_narrow(Space space, int bytes, const Value& address) {
  return op(access_name("load", space, bytes), {address});
}

void Builder::store(Space space, const Value& address, const Values& values) {
  Values operands = values;
  operands.insert(operands.begin(), address);
  run(access_name("store", space), operands);
}

void Builder::store_narrow(Space space, int bytes, const Value& address, const Value& value) {
  run(access_name("store", space, bytes), {address, value});
}

Value Builder::shuffle(std::string_view mode, const Value& value, const Value& lane) {
  if (!is_wide(value.type())) return op(strf("shuffle.{}", mode), {value, lane});
  const Value bits = value.as(Type::kU64);
  const Value low = shuffle(mode, bits.to(Type::kU32), lane);
  const Value high = shuffle(mode, (bits >> 32).to(Type::kU32), lane);
  return (high.to(Type::kU64) << 32 | low).as(value.type());
}

}  // namespace kgen
