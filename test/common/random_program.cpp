#include "test/common/random_program.h"

#include <algorithm>
#include <random>

#include "formats/dim.h"
#include "formats/types.h"
#include "support/text.h"

namespace kgen::test {
namespace {

/// A float value of the program. Each step keeps its elements near 1, so that errors stay comparable.
struct Matrix {
  std::string name;
  Dim rows;
  Dim width;
  bool blocks = false;

  /// A block format can be viewed only at the edges of its blocks, so views take its elements as floats.
  std::string elements() const { return blocks ? name + " * 1" : name; }
  std::string shape() const { return shape_text({rows, width}); }
  bool width_has(int64_t factor) const { return width.is_fixed() && width.number % factor == 0; }
};

/// An integer for each row.
struct Column {
  std::string name;
  Dim rows;
};

// The order in which C++ evaluates a call's arguments is open, so a statement here draws at most one thing.
class Writer {
 public:
  explicit Writer(uint64_t seed) : seed_(seed), random_(seed) {}

  std::string write() {
    const Dim open = Dim::named("M");
    const Dim rows = chance(2) ? pick<Dim>({open, open, open, open * Dim::named("B"), open + 1})
                               : Dim(pick({1, 1, 1, 1, 2, 5, 8, 9, 40}));
    const Dim width = chance(8) ? Dim::named("K") : Dim(pick({1, 7, 24, 64, 96, 128, 256, 256, 512}));
    // Each name must be a whole dimension of some parameter.
    for (const std::string& name : rows.is_name() ? std::vector<std::string>() : rows.names())
      declare("", strf("u8[{}]", name));
    const std::string x = input(pick({"f32", "f32", "f16", "bf16"}), {rows, width});
    matrices_.push_back({x, rows, width});
    for (int64_t steps = 2 + below(9); steps > 0; steps--) step();
    give_outputs();
    std::vector<std::string> conditions;
    if (!rows.is_fixed() && chance(2)) conditions.push_back(strf("M <= {}", pick({1, 8, 100})));
    if (!width.is_fixed() && chance(2)) conditions.emplace_back(pick({"K % 8 == 0", "K <= 64"}));
    return strf("import \"nn.kg\"\nkernel random_{}({})\n    -> ({}){}{} {{\n{}}}\n", seed_, join(parameters_),
                join(outputs_), conditions.empty() ? "" : " where ", join(conditions), body_);
  }

 private:
  using Step = void (Writer::*)(const Matrix&);

  int64_t below(size_t limit) { return static_cast<int64_t>(random_() % limit); }
  bool chance(int one_in) { return below(one_in) == 0; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  std::string float_type(const Dim& width, bool blocks, bool only_read = false) {
    std::vector<std::string> names = {"f32", "f32", "f16", "f16", "bf16"};
    if (chance(10)) names = {"f64", "f8e4m3"};
    if (blocks && width.is_fixed() && width.number % 32 == 0 && !chance(3)) {
      names.clear();
      for (const TypeInfo& type : all_types())
        if (is_block(type.type) && width.number % type.block == 0 && (type.writable || only_read))
          names.emplace_back(type.name);
    }
    return names[below(names.size())];
  }

  std::string declare(const std::string& role, const std::string& type) {
    const std::string name = strf("p{}", parameters_.size());
    parameters_.push_back(strf("{}{}: {}", role, name, type));
    return name;
  }

  /// It is const once in `const_one_in` times.
  std::string input(const std::string& type, const Shape& shape, int const_one_in = 3) {
    std::string role = chance(const_one_in) ? "const " : "";
    if (shape.size() > 1 && chance(7)) role += "strided ";
    return declare(role, type + shape_text(shape));
  }

  std::string floats(const Shape& shape, bool blocks = false) { return input(float_type(shape.back(), blocks), shape); }
  std::string indices(const Shape& shape) { return input(pick({"i32", "i32", "i32", "i64", "u32", "i16"}), shape); }
  std::string setting(const std::string& number) { return chance(3) ? declare("", "f32") : number; }

  std::string let(const std::string& expression) {
    const std::string name = strf("v{}", names_++);
    body_ += strf("  {} = {}\n", name, expression);
    return name;
  }

  Matrix define(const Dim& rows, const Dim& width, const std::string& expression) {
    return matrices_.emplace_back(Matrix{let(expression), rows, width});
  }
  Matrix define(const Matrix& like, const std::string& expression) { return define(like.rows, like.width, expression); }

  /// Anything that broadcasts to `x`.
  std::string partner(const Matrix& x) {
    switch (below(8)) {
      case 0: return floats({x.width});
      case 1: return floats({x.rows, 1});
      case 2:
      case 3: return floats({x.rows, x.width}, chance(5));
      case 4: return chance(2) ? setting("0.5") : strf("({0} - 1) / ({0} + 1)", x.rows.text());
      default:
        std::vector<Matrix> alike = matrices_;
        std::erase_if(alike, [&](const Matrix& m) { return m.rows != x.rows || m.width != x.width; });
        return alike[below(alike.size())].name;
    }
  }

  /// A parameter, or integers that the kernel has computed, which may be out of range.
  std::string ids(const Dim& rows) {
    for (const Column& column : columns_)
      if (column.rows == rows && chance(2)) return column.name;
    return indices({rows});
  }

  void step() {
    const Matrix x = chance(3) ? matrices_[below(matrices_.size())] : matrices_.back();
    const Step how =
        pick<Step>({&Writer::activate, &Writer::combine, &Writer::combine,  &Writer::convert,   &Writer::normalise,
                    &Writer::reduce,   &Writer::count,   &Writer::view,     &Writer::gather,    &Writer::turn,
                    &Writer::keep,     &Writer::attend,  &Writer::multiply, &Writer::multiply,  &Writer::multiply,
                    &Writer::project,  &Writer::choose,  &Writer::centre,   &Writer::rearrange, &Writer::route,
                    &Writer::batch,    &Writer::remember});
    (this->*how)(x);
  }

  void activate(const Matrix& x) {
    const std::string function = pick({"silu", "gelu", "relu", "tanh", "-", "sin", "erf", "softplus", "abs"});
    define(x, chance(6) ? strf("exp(tanh({}))", x.name) : strf("{}({})", function, x.name));
  }

  void combine(const Matrix& x) {
    const std::string other = partner(x);
    switch (below(5)) {
      case 0: define(x, strf("{} + {}", x.name, other)); break;
      case 1: define(x, strf("{} - 0.5 * {}", other, x.name)); break;
      case 2: define(x, strf("tanh({}) * {} + 0.25", x.name, other)); break;
      case 3: define(x, strf("{} / (2 + tanh({}))", x.name, other)); break;
      default: define(x, strf("{} + {} + {}", x.name, other, partner(x)));
    }
  }

  void convert(const Matrix& x) {
    const std::string type = float_type(x.width, chance(2));
    define(x, strf("cast({}, {})", x.name, type));
    matrices_.back().blocks = is_block(*find_type(type));
  }

  void normalise(const Matrix& x) {
    const std::string gamma = chance(3) ? "" : ", " + floats({x.width});
    const std::string eps = chance(2) ? "" : ", eps = " + setting("1e-3");
    define(x, strf("rmsnorm({}{}{})", x.name, gamma, eps));
  }

  void reduce(const Matrix& x) {
    switch (below(4)) {
      case 0: define(x, strf("softmax({}) * {} / 2", x.name, x.width.text())); break;
      case 1: define(x, strf("{0} - reshape(max({0}), [{1}, 1]) / 4", x.name, x.rows.text())); break;
      case 2:
        define(x.rows, 1, strf("reshape(sum({0} * {0}), [{1}, 1]) / {2}", x.name, x.rows.text(), x.width.text()));
        break;
      default: columns_.push_back({let(strf("argmax({})", x.name)), x.rows});
    }
  }

  void choose(const Matrix& x) {
    const std::string other = partner(x);
    switch (below(3)) {
      case 0: define(x, strf("where({}, {}, {})", input("i1", {x.width}), x.name, other)); break;
      case 1: define(x, strf("clamp({}, -1, 2) + minimum({}, {})", x.name, x.name, other)); break;
      default:
        define(x, strf("where(iota({}) % 3 == 1, 0.5, {}) * sqrt(1 + sigmoid({}))", x.width.text(), x.name, other));
    }
  }

  /// Statistics of rows and of columns.
  void centre(const Matrix& x) {
    switch (below(5)) {
      case 0: define(x, strf("layernorm({}, {}, 0.5, eps = 0.1)", x.name, floats({x.width}))); break;
      case 1: define(x, strf("{0} / (1 + mean(abs({0}), keep = true))", x.name)); break;
      case 2: define(x, strf("{0} - min({0}, axis = 0) / 4", x.name)); break;
      case 3: define(x, strf("{0} + cumsum({0}, axis = {1}) / 16", x.name, below(2))); break;
      default:
        if (!x.width_has(4)) return;
        const std::string best = strf("v{}", names_++);
        body_ += strf("  {0}, {0}_ids = topk({1}, 3)\n", best, x.name);
        define(x.rows, 3, best);
    }
  }

  void rearrange(const Matrix& x) {
    if (!x.width.is_fixed()) return;
    const int64_t width = x.width.number;
    const int64_t how = below(4);
    if (how == 0) define(x.rows, width + 8, strf("pad({}, 1, {})", x.elements(), pick({"3, 5", "8, 0"})));
    if (how == 1 && width <= 256) define(x.rows, 2 * width, strf("concat({}, tanh({}), -1)", x.name, x.name));
    if (how == 2 && x.width_has(8))
      define(x, strf("reshape(transpose(reshape({}, [{}, -1, 4]), [0, 2, 1]), {})", x.elements(), x.rows.text(),
                     x.shape()));
    if (how == 3 && width >= 3) define(x.rows, (width - 3) / 2 + 1, strf("max(windows({}, 1, 3, 2))", x.elements()));
  }

  void route(const Matrix& x) {
    const int64_t outputs = pick({5, 32, 64});
    const std::string type = float_type(x.width, true, true);
    const std::string w = input(type, {4, outputs, x.width}, 2);
    const std::string scale = type == "f8e4m3" ? ", scale_b = 0.125" : "";
    const std::string experts = chance(2) ? ids(x.rows) : "";
    define(x.rows, outputs,
           experts.empty()
               ? strf("mean(linear({}, {}, experts = {}{}), axis = 1)", x.name, w, indices({x.rows, 2}), scale)
               : strf("linear({}, {}, experts = {}{})", x.name, w, experts, scale));
  }

  /// Each half of the columns meets a matrix of its own.
  void batch(const Matrix& x) {
    if (!x.width_has(2)) return;
    const int64_t half = x.width.number / 2;
    const bool linear = chance(2);
    const std::string type = pick({"f32", "f16", "bf16"});
    const std::string w = input(type, linear ? Shape{2, 16, half} : Shape{2, half, 16});
    const std::string halves =
        strf("transpose(reshape({}, [{}, 2, {}]), [1, 0, 2])", x.elements(), x.rows.text(), half);
    define(x.rows, 32,
           strf("reshape(transpose({}({}, {}), [1, 0, 2]), [{}, 32])", linear ? "linear" : "matmul", halves, w,
                x.rows.text()));
  }

  void remember(const Matrix& x) {
    const std::string state = declare("inout ", float_type(x.width, chance(4)) + x.shape());
    const Matrix before = define(x, strf("{} + {}", x.name, state));
    body_ += strf("  {0} = 0.5 * {0} + {1}\n", state, x.name);
    if (chance(2)) define(x, strf("{} - 0.25 * {}", before.name, state));
  }

  /// Integer arithmetic, which returns to floats or stays for later as ids.
  void count(const Matrix& x) {
    const std::string start = chance(3) ? strf("cast(max({}) * 3, i32)", x.name) : input("i32", {x.rows});
    const std::string whole = let(strf("relu({} * 3 + ({} - 2)) / {}", start, x.rows.text(), pick({2, 7, 16})));
    columns_.push_back({whole, x.rows});
    define(x, strf("{} + tanh(cast(reshape({}, [{}, 1]), f32) / 16)", x.name, whole, x.rows.text()));
  }

  void view(const Matrix& x) {
    if (x.width_has(2) && chance(3)) {
      const Dim rows = x.rows * Dim(2);
      define(rows, x.width.number / 2, strf("reshape({}, [{}, {}])", x.elements(), rows.text(), x.width.number / 2));
    } else if (x.rows.is_fixed() && x.rows.number > 1 && chance(2)) {
      const int64_t first = below(x.rows.number);
      define(x.rows.number - first, x.width, strf("slice({}, 0, {}, {})", x.elements(), first, x.rows.number));
    } else if (x.width.is_fixed()) {
      const int64_t first = x.width.number / pick({2, 3, 4});
      define(x.rows, x.width.number - first, strf("slice({}, -1, {}, {})", x.elements(), first, x.width.number));
    }
  }

  void gather(const Matrix& x) {
    std::string table = x.name;
    if (!chance(4)) {
      const int entries = pick({3, 16, 50});
      const std::string type = float_type(x.width, chance(2));
      table = input(type, {entries, x.width}, 2);
    }
    const std::string residual = chance(2) ? "" : " + " + partner(x);
    define(x, strf("{}{} + embed({}, {})", x.name, residual, table, ids(x.rows)));
  }

  int64_t head_size(const Matrix& x, std::initializer_list<int64_t> sizes) {
    const int64_t size = pick(sizes);
    return x.width_has(size) ? size : x.width.number;
  }

  void turn(const Matrix& x) {
    if (!x.width_has(2)) return;
    const int64_t size = head_size(x, {2, 8, 32, 64});
    std::string options = indices({x.rows});
    options += strf(", style = {}", pick({"norm", "neox"}));
    if (chance(3)) options += ", theta = " + setting("500000");
    if (chance(4)) options += ", factors = " + input("f32", {size / 2}, 2);
    if (chance(4)) options += ", scale = " + setting("0.25");
    const std::string heads = shape_text({x.rows, x.width.number / size, size});
    define(x, strf("reshape(rope(reshape({}, {}), {}), {})", x.elements(), heads, options, x.shape()));
  }

  /// A store, perhaps between two reads of its cache.
  void keep(const Matrix& x) {
    const Dim slots = pick({4, 12, 48});
    const std::string type = float_type(x.width, chance(3));
    const std::string cache = declare(chance(6) ? "inout strided " : "inout ", type + shape_text({slots, x.width}));
    if (chance(3)) define(x, strf("{} + embed({}, {})", x.name, cache, indices({x.rows})));
    body_ += strf("  store({}, {}, {})\n", cache, x.name, ids(x.rows));
    if (chance(3)) define(slots, x.width, cache + " * 0.5");
  }

  void attend(const Matrix& x) {
    if (!x.width_has(4)) return;
    const int64_t size = head_size(x, {4, 16, 32, 64});
    if (size > 256) return;
    const int64_t heads = x.width.number / size;
    const int64_t groups = heads % 2 == 0 && chance(2) ? heads / 2 : pick<int64_t>({1, heads});
    const bool packed = chance(4);
    const bool decodes = !packed && chance(2);
    const Dim batch = packed ? Dim(3) : decodes ? x.rows : Dim(1);
    const Shape queries = packed ? Shape{x.rows, heads, size} : Shape{batch, decodes ? 1 : x.rows, heads, size};
    std::string options = chance(3) ? ", causal = false" : "";
    if (packed) options += ", starts = " + indices({batch});
    if (chance(3)) options += strf(", window = {}", pick({1, 3, 20}));
    if (chance(3)) options += ", lengths = " + indices({batch});
    if (chance(5)) options += ", scale = " + setting("0.2");
    if (chance(5)) options += ", softcap = " + setting("2");
    if (chance(5)) options += ", sinks = " + input("f32", {heads});
    if (chance(5)) options += ", bias = " + input("f16", {heads, 1, 1});
    const std::string q = let(strf("reshape({}, {})", x.elements(), shape_text(queries)));
    std::string k = q;
    std::string v = q;
    if (packed || !chance(4)) {
      const bool paged = chance(3);
      if (paged) options += ", pages = " + indices({batch, 3});
      const Shape cache = {paged ? Dim(7) : batch, paged ? pick({5, 16}) : pick({9, 70}), groups, size};
      const std::string type = float_type(size, chance(3));
      if (chance(4)) options += ", mask = " + input("i1", {cache[1] * (paged ? 3 : 1)});
      k = input(type, cache);
      v = input(type, cache);
    }
    define(x, strf("reshape(attention({}, {}, {}{}), {})", q, k, v, options, x.shape()));
  }

  std::string product(const Matrix& x, int64_t outputs) {
    const bool linear = !chance(5);
    const Shape shape = linear ? Shape{outputs, x.width} : Shape{x.width, outputs};
    const std::string type = float_type(shape.back(), true, true);
    const bool sliced = linear && chance(8);
    const std::string role = pick({"const ", "const ", "const ", "const ", "", "", "const strided "});
    const std::string whole = declare(role, type + shape_text(sliced ? Shape{outputs + 8, x.width} : shape));
    const std::string w = sliced ? strf("slice({}, 0, 8, {})", whole, outputs + 8) : whole;
    // fp8 is too coarse for small weights, so the seeded ones are near 1.
    const std::string scale = type == "f8e4m3" ? ", scale_b = 0.125" : "";
    const std::string precision = pick({"", "", "", ", precision = fast", ", precision = exact"});
    return strf("{}({}, {}{}{})", linear ? "linear" : "matmul", x.name, w, precision, scale);
  }

  void multiply(const Matrix& x) {
    const int64_t outputs = pick({1, 5, 32, 40, 64, 96, 256, 256});
    const std::string first = product(x, outputs);
    if (chance(8)) {
      define(x.rows, x.rows, strf("linear({0}, tanh({0})) / {1}", x.name, x.width.text()));
    } else {
      define(x.rows, outputs, chance(4) ? strf("silu({}) * {}", first, product(x, outputs)) : first);
    }
  }

  /// Products of one input, each with its own sequel, as in a decoder's QKV.
  void project(const Matrix& x) {
    for (int64_t left = 1 + below(3); left > 0; left--) {
      const int64_t outputs = pick({32, 64, 96});
      define(x.rows, outputs, product(x, outputs));
      if (chance(2)) (this->*pick<Step>({&Writer::combine, &Writer::gather}))(Matrix(matrices_.back()));
      if (chance(2)) turn(Matrix(matrices_.back()));
      if (chance(2)) keep(Matrix(matrices_.back()));
      wanted_.push_back(matrices_.back());
    }
  }

  void give(const std::string& type, const Shape& shape, const std::string& expression) {
    const std::string name = strf("y{}", outputs_.size());
    outputs_.push_back(
        strf("{}{}: {}{}", shape.size() > 1 && chance(8) ? "strided " : "", name, type, shape_text(shape)));
    body_ += strf("  {} = {}\n", name, expression);
  }

  void give_outputs() {
    wanted_.push_back(matrices_.back());
    for (int more = pick({0, 0, 1, 1, 2, 4, 9}); more > 0; more--)
      wanted_.push_back(matrices_[below(matrices_.size())]);
    for (const Matrix& m : wanted_) {
      const std::string type = chance(2) ? "f32" : float_type(m.width, chance(5));
      const std::string expression = chance(3) ? strf("{} + {}", m.name, outputs_.size()) : m.name;
      give(type, {m.rows, m.width}, expression);
    }
    for (const Column& column : columns_)
      if (chance(2)) give(pick({"i32", "i64"}), {column.rows}, column.name);
  }

  uint64_t seed_;
  std::mt19937_64 random_;
  std::vector<std::string> parameters_;
  std::vector<std::string> outputs_;
  std::string body_;
  int names_ = 0;
  std::vector<Matrix> matrices_;
  std::vector<Matrix> wanted_;
  std::vector<Column> columns_;
};

}  // namespace

std::string random_program(uint64_t seed) { return Writer(seed).write(); }

}  // namespace kgen::test
