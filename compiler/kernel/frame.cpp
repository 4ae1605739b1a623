// Arguments, grids and dependent launch.
#include "compiler/kernel/frame.h"

namespace kgen {
namespace {

/// One bit short of u32, so that a counter can step past its end without wrapping.
constexpr int64_t kNarrowLimit = int64_t{1} << 31;

bool uses_dependent_launch(const Case& c) { return c.has(Feature::kDependentLaunch) && c.choose("dependent", 1) == 1; }

}  // namespace

Frame::Frame(const Case& c, std::string name, int threads) : Builder(std::move(name), threads), case_(c) {
  set_line(c.lowering().output.current.line);
}

Value Frame::argument(const Expr& expr, Type type, ThreadParameter::Kind kind) {
  if (const std::optional<int64_t> number = expr.number()) return {this, Operand::integer(type, *number)};
  for (size_t i = 0; i < arguments_.size(); i++)
    if (arguments_[i] == expr && function().parameters[i].value.type == type && function().parameters[i].kind == kind)
      return {this, function().parameters[i].value};
  arguments_.push_back(expr);
  return parameter(type, kind);
}

Address Frame::pointer(const Expr& address, bool constant) {
  return {constant ? Space::kConst : Space::kGlobal,
          argument(address, Type::kU64, constant ? ThreadParameter::kConstPointer : ThreadParameter::kPointer), 16};
}

Value Frame::tensor_map(const Expr& address, bool constant, TensorMap map) {
  map.argument = static_cast<uint32_t>(arguments_.size());
  arguments_.push_back(address);
  maps_.push_back(std::move(map));
  const Value value = parameter(Type::kU64, constant ? ThreadParameter::kConstMap : ThreadParameter::kMap);
  when(thread() == 0, [&] { run("prefetch.map", {value}); });
  return value;
}

Value Frame::count(const Expr& expr, int64_t bound) {
  return argument(expr, expr.number().value_or(bound) < kNarrowLimit ? Type::kU32 : Type::kU64);
}

Value Frame::widened(const Value& value, int64_t bound) const {
  return value.to(bound < kNarrowLimit ? Type::kU32 : Type::kU64);
}

void Frame::release_next() {
  if (uses_dependent_launch(case_)) run("grid.release");
}

void Frame::await_previous() {
  function().entry.dependent = uses_dependent_launch(case_);
  if (function().entry.dependent) run("grid.wait");
}

void Frame::mark_stream(const Value& condition) {
  if (case_.lowering().options.phases) when(condition, [&] { run("phase.stream"); });
}

void Frame::mark_epilogue() {
  if (case_.lowering().options.phases) run("phase.epilogue");
}

Expr Frame::for_each_block(const Expr& items, int64_t bound, const std::function<void(Value)>& body) {
  if (bound < kNarrowLimit) {
    body(block());
    return items;
  }
  loop(block(), count(items, bound), blocks(), [&](const Value& item) {
    body(item);
    if (function().entry.shared_bytes > 0) run("barrier");
  });
  return min(items, kMaxGridX);
}

void Frame::unrolled_loop(const Value& from, const Value& to, int step, int factor,
                          const std::function<void(Value)>& body) {
  const int reach = step * (factor - 1);
  Var next = variable(from.to(to.type()));
  if (factor > 1) {
    loop(from + reach, to, step * factor, [&](const Value& last) {
      for (int offset = 0; offset <= reach; offset += step) body(last - reach + offset);
      next = last + step;
    });
  }
  const std::optional<int64_t> end = to.constant();
  if (factor == 1 || !end || *end % (reach + step) != 0) loop(next, to, step, body);
}

void Frame::launch(const Expr& grid, const Expr& reserved_bytes) {
  case_.lowering().output.add(std::move(function()), {.when = case_.when(),
                                                      .grid = {grid, 1, 1},
                                                      .arguments = arguments_,
                                                      .maps = maps_,
                                                      .reserved_bytes = reserved_bytes});
}

void Frame::prefetch_constants(const Step& step) {
  constexpr int kLine = 128;
  constexpr int64_t kSmall = 256 << 10;
  if (!uses_dependent_launch(case_)) return;
  const Lowering& lowering = case_.lowering();
  std::map<NodeId, int64_t> sizes;
  for (const Group& group : step)
    for (const Read& read : reads_of(lowering.kernel, lowering.fusion, group))
      if (const Parameter* p = lowering.storage.at(read.node).parameter;
          p && p->role == Parameter::kConst && p->shape.size() == 1)
        sizes[read.node] = bytes_of(p->type, p->shape).number().value_or(kUnbounded);
  const Value offset = (thread() * blocks() + block()).to(Type::kU64) * kLine;
  for (const auto& [id, bytes] : sizes) {
    const Value base = bytes <= kSmall ? row_address(id, Value::u32(0)).value : Value();
    when(bytes <= kSmall ? offset < bytes : Value(false), [&] { run("prefetch", {base + offset}); });
  }
}

}  // namespace kgen
