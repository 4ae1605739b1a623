// Parses a module. Each entry point gets its own copy of the device functions that it calls, whose parameters and
// return addresses have fixed places; so recursion is refused.
#include <algorithm>
#include <cstring>
#include <deque>

#include "sim/ptx_tokens.h"
#include "support/text.h"

namespace kgen::sim {
namespace {

constexpr size_t kDeepestScope = 64;
constexpr size_t kMostOps = 1 << 21;
constexpr auto kSpecialNames = std::to_array<std::string_view>(
    {"%tid.x", "%tid.y", "%tid.z", "%ntid.x", "%ntid.y", "%ntid.z", "%ctaid.x", "%ctaid.y", "%ctaid.z", "%nctaid.x",
     "%nctaid.y", "%nctaid.z", "%laneid", "%warpid", "%lanemask_lt", "%lanemask_le", "%dynamic_smem_size"});

/// What a module declares outside its functions.
struct Globals {
  std::map<std::string_view, uint64_t> addresses;
  std::map<std::string_view, Declaration> shared;
  std::map<std::string_view, size_t> functions;  ///< The position after `.func`.
};

struct Variable {
  Space space;
  uint64_t address;
  uint32_t bytes;
};

struct Scope {
  std::map<std::string_view, Register> registers;
  std::map<std::string_view, std::pair<Scalar, uint64_t>>
      ranges;  ///< %r<100>; its registers are made as they are used.
  std::map<std::string_view, Variable> variables;
  std::map<std::string_view, uint32_t> labels;
  std::vector<std::pair<uint32_t, std::string_view>> branches;
  /// For each .branchtargets list: the first of its plain branches, one for each label, and their count.
  std::map<std::string_view, std::pair<uint32_t, uint32_t>> jump_tables;
};

struct Callee {
  std::vector<Variable> results, parameters;
  Register return_to;
  uint32_t start = 0;
  bool complete = false;
};

class EntryParser {
 public:
  EntryParser(Tokens& in, const Globals& globals, const Pair& header, Function& function)
      : in_(in), globals_(globals), header_(header), function_(function), registers_(function) {}

  void parse() {
    scopes_.emplace_back();
    for (const Variable& p : parameters(Space::kParameter)) function_.parameters.emplace_back(p.address, p.bytes);
    while (!in_.accept("{")) {
      const std::string_view word = in_.next();
      if (word == ".reqnctapercluster") function_.cluster = std::max<uint32_t>(in_.count(kMaxCluster), 1);
      if (word != ".maxntid" && word != ".reqntid") continue;
      uint64_t threads = 1;
      do threads = std::min<uint64_t>(threads * in_.count(kMaxBlockThreads), kMaxBlockThreads);
      while (in_.accept(","));
      function_.max_threads = static_cast<int>(threads);
    }
    body();
  }

 private:
  uint32_t here() const { return static_cast<uint32_t>(function_.ops.size()); }

  void add(Op op) {
    if (here() == kMostOps) Tokens::reject("the function is longer than the simulator holds");
    op.guarded = guard_.has_value();
    if (guard_) op.guard = guard_->reg, op.guard_negated = guard_->negated;
    op.line = line_;
    function_.ops.push_back(std::move(op));
  }

  Variable declare(Space space) {
    const Declaration d(in_);
    uint32_t& used = space == Space::kParameter ? function_.parameter_bytes
                     : space == Space::kShared  ? function_.static_shared_bytes
                                                : function_.local_bytes;
    return scopes_.back().variables[d.name] = {space, d.place(used), d.bytes};
  }

  std::vector<Variable> parameters(Space space) {
    std::vector<Variable> all;
    for (bool more = in_.accept("("); more && !in_.accept(")"); in_.accept(",")) {
      in_.expect(".param");
      all.push_back(declare(space));
    }
    return all;
  }

  void declare_registers() {
    const std::optional<Scalar> type = Scalar::parse(in_.next().substr(1));
    if (!type) Tokens::reject("the simulator does not know this register type");
    do {
      const std::string_view name = in_.next();
      if (in_.accept("<")) {
        scopes_.back().ranges[name] = {*type, in_.count(UINT32_MAX)};
        in_.expect(">");
      } else {
        scopes_.back().registers[name] = registers_.fresh(type->register_bytes());
      }
    } while (in_.accept(","));
  }

  /// After its opening brace, up to and with its closing one.
  void block() {
    if (scopes_.size() > kDeepestScope) Tokens::reject("scopes are nested too deeply");
    scopes_.emplace_back();
    while (!in_.accept("}")) statement();
    Scope closed = std::move(scopes_.back());
    scopes_.pop_back();
    for (const auto& [op, label] : closed.branches) {
      const auto target = closed.labels.find(label);
      if (target == closed.labels.end()) scopes_.back().branches.emplace_back(op, label);
      if (target != closed.labels.end()) function_.ops[op].target = target->second;
    }
  }

  void body() {
    block();
    if (!scopes_.back().branches.empty())
      Tokens::reject(strf("unknown label '{}'", printable(scopes_.back().branches[0].second)));
    guard_.reset();
    leave(false);
  }

  void leave(bool whole_thread) {
    if (whole_thread || !return_to_) {
      add({.run = [](Warp& w, Mask mask) { w.exit(mask); }, .flow = Op::kSteering});
    } else {
      add({.run = [to = *return_to_](
                      Warp& w, Mask mask) { for_each_lane(mask, [&](int lane) { w.jump(lane, w.get(to, lane)); }); },
           .flow = Op::kSteering});
    }
  }

  void statement() {
    line_ = in_.line();
    guard_.reset();
    if (in_.accept("{")) {
      block();
    } else if (in_.peek() == ".loc") {
      in_.skip_line();
    } else if (in_.peek(1) == ":" && in_.peek(2) == ".branchtargets") {
      jump_table();
    } else if (in_.peek(1) == ":") {
      scopes_.back().labels[in_.next()] = here();
      in_.next();
    } else {
      terminated_statement();
      in_.expect(";");
    }
  }

  void branch_to(std::string_view label) {
    scopes_.back().branches.emplace_back(here(), label);
    add({.flow = Op::kBranch});
  }

  /// The list becomes a row of plain branches, behind a jump, so that its labels are resolved like any others.
  void jump_table() {
    const std::string_view name = in_.next();
    in_.expect(":");
    in_.expect(".branchtargets");
    const uint32_t jump = here();
    add({.flow = Op::kBranch});
    do branch_to(in_.next());
    while (in_.accept(","));
    in_.expect(";");
    function_.ops[jump].target = here();
    scopes_.back().jump_tables[name] = {jump + 1, here() - jump - 1};
  }

  void indexed_branch() {
    constexpr Version kFirstPtx = {6, 0};
    Statement s("brx.idx", {atom()}, registers_, header_);
    s.require(kFirstPtx);
    in_.expect(",");
    const std::string_view name = in_.next();
    const auto scope = std::ranges::find_if(scopes_.rbegin(), scopes_.rend(),
                                            [&](const Scope& each) { return each.jump_tables.contains(name); });
    if (scope == scopes_.rend()) Tokens::reject(strf("'{}' is not a list of branch targets", printable(name)));
    const auto jump = [index = s.source(0, kU32), table = scope->jump_tables.at(name)](Warp& w, Mask mask) {
      for_each_lane(mask, [&](int lane) {
        const auto [first, count] = table;
        if (w.get(index, lane) >= count)
          w.fault(cu::kIllegalInstruction, lane, strf("brx.idx has the index {} of {}", w.get(index, lane), count));
        w.jump(lane, first + w.get(index, lane));
      });
    };
    add({.run = jump, .flow = Op::kSteering});
  }

  void terminated_statement() {
    if (in_.accept("@")) guard_ = atom();
    if (guard_ && (guard_->kind != Syntax::kRegister || guard_->reg.bytes != 0))
      Tokens::reject("a guard must be a predicate");
    const std::string_view word = in_.next();
    const std::string_view name = word.substr(0, word.find('.', 1));
    if (name == ".reg") {
      if (word != name) Tokens::reject("write a space after .reg");
      declare_registers();
    } else if (name == ".local" || name == ".param" || name == ".shared") {
      declare(name == ".shared" ? Space::kShared : Space::kLocal);
    } else if (name == ".pragma") {
      in_.next();
    } else if (name == "bra") {
      branch_to(in_.next());
    } else if (word == "brx.idx" || word == "brx.idx.uni") {
      indexed_branch();
    } else if (name == "ret" || name == "exit") {
      leave(name == "exit");
    } else if (name == "call") {
      call();
    } else {
      std::vector<Syntax> operands;
      for (bool more = in_.peek() != ";"; more; more = in_.accept(",")) operands.push_back(operand());
      Statement s(word, std::move(operands), registers_, header_);
      s.decode();
      for (Op& op : s.ops) add(std::move(op));
    }
  }

  std::optional<Variable> find_variable(std::string_view name) {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope)
      if (const auto found = scope->variables.find(name); found != scope->variables.end()) return found->second;
    if (const auto global = globals_.addresses.find(name); global != globals_.addresses.end())
      return Variable{Space::kGlobal, global->second, 0};
    const auto shared = globals_.shared.find(name);
    if (shared == globals_.shared.end()) return std::nullopt;
    const Declaration& d = shared->second;
    return scopes_.front().variables[name] = {
               Space::kShared, d.bytes == 0 ? kDynamicSharedBase : d.place(function_.static_shared_bytes), d.bytes};
  }

  std::optional<Register> find_register(std::string_view name) {
    const size_t digits = name.find_last_not_of("0123456789") + 1;
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->registers.find(name); found != scope->registers.end()) return found->second;
      const auto range = scope->ranges.find(name.substr(0, digits));
      if (range != scope->ranges.end() &&
          static_cast<uint64_t>(parse_integer(name.substr(digits)).value_or(-1)) < range->second.second)
        return scope->registers[name] = registers_.fresh(range->second.first.register_bytes());
    }
    const auto* const special = std::ranges::find(kSpecialNames, name);
    if (special == kSpecialNames.end()) return std::nullopt;
    return registers_.special(static_cast<Special>(special - kSpecialNames.begin()));
  }

  Syntax atom() {
    if (const std::optional<Syntax> number = in_.number()) return *number;
    const bool negated = in_.accept("!");
    const std::string_view name = in_.next();
    if (name == "_") return {.kind = Syntax::kSink};
    if (name == "%globaltimer" || name == "%clock64") return {.kind = Syntax::kClock};
    if (name == "WARP_SZ") return {.bits = kWarpSize};
    if (const std::optional<Register> r = find_register(name))
      return {.kind = Syntax::kRegister, .reg = *r, .negated = negated};
    if (const std::optional<Variable> v = find_variable(name)) return {.bits = v->address, .space = v->space};
    Tokens::reject(strf("unknown name '{}'", printable(name)));
  }

  Syntax operand() {
    Syntax result{.kind = Syntax::kList};
    if (in_.accept("{")) {
      do result.items.push_back(atom());
      while (in_.accept(","));
      in_.expect("}");
    } else if (in_.accept("[")) {
      const Syntax base = atom();
      result = {.kind = Syntax::kAddress, .bits = base.bits, .space = base.space};
      if (base.kind != Syntax::kInteger) result.items = {base};
      if (in_.accept("+") || in_.peek() == "-") result.bits += in_.count(UINT64_MAX);
      if (in_.accept(",")) {  // A tensor map's coordinates follow its address.
        in_.expect("{");
        do result.items.push_back(atom());
        while (in_.accept(","));
        in_.expect("}");
      }
      in_.expect("]");
    } else {
      const Syntax first = atom();
      if (!in_.accept("|")) return first;
      result.items = {first, atom()};
    }
    return result;
  }

  std::vector<Variable> call_variables() {
    std::vector<Variable> all;
    for (bool more = in_.accept("("); more && !in_.accept(")"); in_.accept(",")) {
      const std::optional<Variable> v = find_variable(in_.next());
      if (!v || v->space != Space::kLocal) Tokens::reject("the simulator passes only .param variables to a call");
      all.push_back(*v);
    }
    return all;
  }

  void copy_variables(const std::vector<Variable>& to, const std::vector<Variable>& from) {
    if (!std::ranges::equal(to, from, {}, &Variable::bytes, &Variable::bytes))
      Tokens::reject("a call does not match its function");
    add({.run = [=](Warp& w, Mask mask) {
      for_each_lane(mask, [&](int lane) {
        for (size_t i = 0; i < to.size(); i++)
          for (uint32_t byte = 0; byte < to[i].bytes; byte++)
            *w.memory(Space::kLocal, to[i].address + byte, 1, lane, RaceDetector::kWrite) =
                *w.memory(Space::kLocal, from[i].address + byte, 1, lane, RaceDetector::kRead);
      });
    }});
  }

  /// Parses the function at its first call, behind a jump.
  const Callee& callee(std::string_view name) {
    const auto [entry, fresh] = callees_.try_emplace(name);
    Callee& c = entry->second;
    if (!fresh && !c.complete)
      Tokens::reject(strf("the simulator does not run recursive calls, as of '{}'", printable(name)));
    if (!fresh) return c;
    const auto definition = globals_.functions.find(name);
    if (definition == globals_.functions.end())
      Tokens::reject(strf("the simulator lacks the external function '{}'", printable(name)));
    const auto saved = std::tuple(in_.position, guard_, line_, return_to_);
    const uint32_t jump = here();
    guard_.reset();
    add({.flow = Op::kBranch});
    in_.position = definition->second;
    scopes_.emplace_back();
    c.results = parameters(Space::kLocal);
    in_.next();
    c.parameters = parameters(Space::kLocal);
    return_to_ = c.return_to = registers_.fresh(4);
    c.start = here();
    while (in_.next() != "{") {
    }
    body();
    scopes_.pop_back();
    function_.ops[jump].target = here();
    std::tie(in_.position, guard_, line_, return_to_) = saved;
    c.complete = true;
    return c;
  }

  void call() {
    const std::vector<Variable> results = call_variables();
    in_.accept(",");
    const std::string_view name = in_.next();
    in_.accept(",");
    const std::vector<Variable> arguments = call_variables();
    if (name == "__assertfail") {
      add({.run = [](Warp& w, Mask mask) { w.fault(cu::kAssert, std::countr_zero(mask), "an assertion failed"); }});
      return;
    }
    const Callee& c = callee(name);
    copy_variables(c.parameters, arguments);
    add({.run =
             [to = c.return_to, start = c.start](Warp& w, Mask mask) {
               for_each_lane(mask, [&](int lane) { w.set(to, lane, w.pc + 1), w.jump(lane, start); });
             },
         .flow = Op::kSteering});
    copy_variables(results, results.empty() ? results : c.results);
  }

  Tokens& in_;
  const Globals& globals_;
  const Pair& header_;
  Function& function_;
  RegisterFile registers_;
  std::deque<Scope> scopes_;
  std::map<std::string_view, Callee> callees_;
  std::optional<Register> return_to_;
  std::optional<Syntax> guard_;
  uint32_t line_ = 0;
};

void global_variable(Tokens& in, Globals& globals, const Allocator& allocate) {
  const Declaration d(in);
  std::string contents;
  for (bool more = in.accept("="); more && in.peek() != ";";) {
    if (in.accept("{") || in.accept("}") || in.accept(",")) continue;
    const std::optional<Syntax> value = in.number();
    if (!value) Tokens::reject("the simulator takes only numbers as initial values");
    const uint64_t bits =
        value->kind == Syntax::kReal ? d.type.encode(std::bit_cast<double>(value->bits)) : value->bits;
    contents.append(reinterpret_cast<const char*>(&bits), d.type.total_bits() / 8);
  }
  contents.resize(std::max<size_t>({contents.size(), d.bytes, 1}));
  globals.addresses[d.name] = allocate(contents);
}

/// Reads the declarations, and returns the position after each `.entry`.
std::vector<size_t> scan_module(Tokens& in, Globals& globals, const Allocator& allocate) {
  std::vector<size_t> entries;
  while (!in.peek().empty()) {
    const std::string_view word = in.peek();
    if (word == ".version" || word == ".target" || word == ".address_size" || word == ".file") {
      in.skip_line();
      continue;
    }
    in.next();
    if (word == ".global" || word == ".const") {
      global_variable(in, globals, allocate);
    } else if (word == ".shared") {
      const Declaration d(in);
      globals.shared.emplace(d.name, d);
    } else if (word == ".entry" || word == ".func" || word == ".section") {
      const size_t start = in.position;
      for (bool results = in.accept("("); results && in.next() != ")";) {
      }
      const std::string_view name = in.peek();
      while (in.peek() != "{" && in.peek() != ";") in.next();
      if (!in.accept("{")) continue;
      in.skip_braces();
      if (word == ".entry") entries.push_back(start);
      if (word == ".func") globals.functions[name] = start;
    } else if (word != ".visible" && word != ".extern" && word != ".weak" && word != ";") {
      Tokens::reject(strf("unexpected '{}'", printable(word)));
    }
  }
  return entries;
}

/// The rings of kgen 0.1.0 free their stages with no proxy fence, and the bundles that it wrote must still run.
bool is_from_first_release(std::string_view text) {
  constexpr std::string_view kItsSharedMemory = ".extern .shared .align 1024 .b8 shared[];";
  return text.find(kItsSharedMemory) != std::string_view::npos && text.find(kWriterNote) == std::string_view::npos;
}

}  // namespace

std::map<std::string, Function, std::less<>> parse_ptx(std::string_view text, const Pair& header,
                                                       const Allocator& allocate) {
  Tokens in(text);
  const bool first_release = is_from_first_release(text);
  std::map<std::string, Function, std::less<>> functions;
  try {
    Globals globals;
    for (const size_t start : scan_module(in, globals, allocate)) {
      in.position = start;
      const std::string name(in.next());
      const auto [entry, fresh] =
          functions.try_emplace(name, Function{.name = name, .checks_proxy_fences = !first_release});
      if (!fresh) Tokens::reject(strf("'{}' is defined twice", printable(name)));
      EntryParser(in, globals, header, entry->second).parse();
    }
  } catch (const Failure& failure) {
    throw Failure(failure.result, strf("line {}: {}", in.line(), failure.what()));
  }
  return functions;
}

}  // namespace kgen::sim
