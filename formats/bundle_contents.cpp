// The contents of a bundle. Each structure lists its fields once, for both the writer and the reader.
#include <algorithm>
#include <map>
#include <set>

#include "formats/bundle.h"
#include "support/bytes.h"
#include "targets/targets.h"

namespace kgen {
namespace {

template <class T, class U>
concept Is = std::same_as<std::remove_const_t<T>, U>;

// The order of fields is the format. A change here needs a new kBundleFormat and a reader for the old one.
auto fields(Is<Version> auto& v) { return std::tie(v.major, v.minor); }
auto fields(Is<Dim> auto& d) { return std::tie(d.number, d.terms); }
auto fields(Is<DimTerm> auto& t) { return std::tie(t.factor, t.names, t.quotients); }
auto fields(Is<DimQuotient> auto& q) { return std::tie(q.dividend, q.divisor); }
auto fields(Is<std::pair<Dim, Dim>> auto& p) { return std::tie(p.first, p.second); }
auto fields(Is<Symbol> auto& s) { return std::tie(s.name, s.max, s.multiple, s.min); }
auto fields(Is<Parameter> auto& p) {
  return std::tie(p.name, p.type, p.shape, p.role, p.scalar, p.strided, p.unshaped, p.may_alias);
}
auto fields(Is<Signature> auto& s) { return std::tie(s.name, s.symbols, s.parameters, s.multiples, s.orders); }
auto fields(Is<Expr::Term> auto& t) { return std::tie(t.op, t.value, t.name); }
auto fields(Is<EntryPoint> auto& e) {
  return std::tie(e.name, e.block[0], e.block[1], e.block[2], e.shared_bytes, e.dependent);
}
auto fields(Is<TensorMap::Axis> auto& a) { return std::tie(a.size, a.stride, a.box); }
auto fields(Is<TensorMap> auto& m) { return std::tie(m.argument, m.element, m.swizzled, m.axes); }
auto fields(Is<Launch> auto& l) {
  return std::tie(l.entry, l.when, l.grid[0], l.grid[1], l.grid[2], l.arguments, l.block, l.maps);
}
auto fields(Is<Plan> auto& p) { return std::tie(p.entries, p.launches, p.workspace_bytes); }
auto fields(Is<Resources> auto& r) { return std::tie(r.registers, r.spill_bytes, r.stack_bytes); }
auto fields(Is<Code> auto& c) { return std::tie(c.ptx, c.cubin); }
auto fields(Is<Image> auto& i) { return std::tie(i.target, i.ptx_version, i.plan, i.code, i.toolkit, i.resources); }
auto fields(Is<BundledKernel> auto& k) { return std::tie(k.signature, k.images); }
auto fields(Is<BundleData> auto& b) { return std::tie(b.kernels, b.recipe, b.model_plan); }

// Code is written as its number among the modules so far, and follows only if that number is new.
using SharedCode = std::shared_ptr<const Code>;
struct Writer : ByteWriter {
  std::map<SharedCode, uint32_t> modules;
};
struct Reader : ByteReader {
  using ByteReader::ByteReader;
  std::vector<SharedCode> modules;
  uint32_t format = kBundleFormat;
  size_t depth = 0;  ///< Of the lists that are being read. Quotients nest, so a damaged file could go on for ever.
};

template <class T>
void put(Writer& out, const T& value) {
  if constexpr (std::is_scalar_v<T>) {
    out.number(value);
  } else if constexpr (Is<T, std::string>) {
    out.text(value);
  } else if constexpr (Is<T, Expr>) {
    put(out, value.terms());
  } else if constexpr (Is<T, SharedCode>) {
    const auto [module, fresh] = out.modules.try_emplace(value, out.modules.size());
    out.number(module->second);
    if (fresh) put(out, *value);
  } else if constexpr (requires { value.size(); }) {
    out.number(static_cast<uint32_t>(value.size()));
    for (const auto& item : value) put(out, item);
  } else {
    std::apply([&](const auto&... field) { (put(out, field), ...); }, fields(value));
  }
}

template <class T>
void get(Reader& in, T& value);

// Format 1 has only products as dimensions, and no lower bounds or orders.
void get_format_1(Reader& in, Dim& dim) {
  DimTerm term;
  get(in, term.factor);
  get(in, term.names);
  dim = term.names.empty() ? term.factor : 0;
  if (!term.names.empty()) dim.terms.push_back(std::move(term));
}

void get_format_1(Reader& in, Symbol& symbol) {
  get(in, symbol.name);
  get(in, symbol.max);
  get(in, symbol.multiple);
}

void get_format_1(Reader& in, Signature& signature) {
  get(in, signature.name);
  get(in, signature.symbols);
  get(in, signature.parameters);
  get(in, signature.multiples);
}

template <class T>
void get(Reader& in, T& value) {
  if constexpr (Is<T, Dim> || Is<T, Symbol> || Is<T, Signature>) {
    if (in.format == 1) {
      get_format_1(in, value);
      return;
    }
  }
  if constexpr (Is<T, bool>) {
    value = in.number<uint8_t>("a flag") != 0;
  } else if constexpr (std::is_scalar_v<T>) {
    value = in.number<T>("a number");
  } else if constexpr (Is<T, std::string>) {
    value = in.text("a string");
  } else if constexpr (Is<T, Expr>) {
    std::vector<Expr::Term> terms;
    get(in, terms);
    const std::optional<Expr> expr = Expr::from_terms(std::move(terms));
    if (!expr) in.damaged("an expression of a plan is malformed");
    value = *expr;
  } else if constexpr (Is<T, SharedCode>) {
    const auto number = in.number<uint32_t>("a module's number");
    if (number > in.modules.size()) in.damaged("an image names a module that is not there");
    if (number == in.modules.size()) {
      Code code;
      get(in, code);
      in.modules.push_back(std::make_shared<const Code>(std::move(code)));
    }
    value = in.modules[number];
  } else if constexpr (requires { value.size(); }) {
    if (++in.depth > 2 * kMaxDimParts) in.damaged("its lists nest too deeply");
    for (auto count = in.number<uint32_t>("a list"); count > 0; count--) get(in, value.emplace_back());
    in.depth--;
  } else {
    std::apply([&](auto&... field) { (get(in, field), ...); }, fields(value));
  }
}

bool is_valid(const Dim& dim, const Signature& signature) {
  const auto known = [&](const std::string& name) { return signature.find_symbol(name).has_value(); };
  const auto valid_quotient = [&](const DimQuotient& quotient) {
    return is_valid(quotient.dividend, signature) && is_valid(quotient.divisor, signature);
  };
  const auto valid_term = [&](const DimTerm& term) {
    return term.factor >= -kUnbounded && std::ranges::all_of(term.names, known) &&
           std::ranges::all_of(term.quotients, valid_quotient);
  };
  return dim.number >= (dim.is_fixed() ? 0 : -kUnbounded) && std::ranges::all_of(dim.terms, valid_term);
}

bool is_valid(const Signature& s) {
  std::set<std::string_view> names;
  const auto fresh = [&](const std::string& name) { return is_identifier(name) && names.insert(name).second; };
  const auto valid_dim = [&](const Dim& dim) { return is_valid(dim, s); };
  const auto valid_pair = [&](const std::pair<Dim, Dim>& pair) {
    return valid_dim(pair.first) && valid_dim(pair.second);
  };
  const auto valid_symbol = [&](const Symbol& symbol) {
    return fresh(symbol.name) && symbol.multiple > 0 && symbol.multiple <= kMaxElements;
  };
  const auto valid_parameter = [&](const Parameter& p) {
    return fresh(p.name) && static_cast<size_t>(p.type) < all_types().size() && p.role <= Parameter::kOutput &&
           p.shape.size() <= kMaxRank && (!p.scalar || (p.shape.empty() && !is_block(p.type))) &&
           (!is_block(p.type) || !p.shape.empty()) && std::ranges::all_of(p.shape, valid_dim) &&
           std::ranges::all_of(p.may_alias, [&](uint32_t i) { return i < s.parameters.size(); });
  };
  return is_identifier(s.name) && s.symbols.size() <= kMaxSymbols && s.parameters.size() <= kMaxParameters &&
         std::ranges::all_of(s.symbols, valid_symbol) && std::ranges::all_of(s.parameters, valid_parameter) &&
         std::ranges::all_of(s.multiples, valid_pair) && std::ranges::all_of(s.orders, valid_pair);
}

bool is_valid(const Image& image) {
  const Plan& plan = image.plan;
  const auto valid_entry = [](const EntryPoint& entry) {
    return is_identifier(entry.name) && entry.shared_bytes >= 0 &&
           std::ranges::all_of(entry.block, [](int n) { return n >= 1 && n <= kMaxBlockThreads; });
  };
  const auto valid_launch = [&](const Launch& launch) {
    const auto valid_map = [&](const TensorMap& map) {
      return map.argument < launch.arguments.size() && map.element < kMapElementNames.size() && !map.axes.empty() &&
             map.axes.size() <= kMaxMapRank;
    };
    return launch.entry < plan.entries.size() && launch.arguments.size() <= kMaxLaunchArguments &&
           (launch.block.empty() || launch.block.size() == 4) && launch.maps.size() <= kMaxLaunchMaps &&
           std::ranges::all_of(launch.maps, valid_map);
  };
  return is_identifier(image.target) && std::ranges::all_of(plan.entries, valid_entry) &&
         std::ranges::all_of(plan.launches, valid_launch) &&
         image.resources.size() == (image.code->cubin.empty() ? 0 : plan.entries.size());
}

}  // namespace

std::string write_contents(const BundleData& bundle) {
  Writer out;
  put(out, bundle);
  return out.bytes();
}

BundleData read_contents(std::string_view bytes, const std::string& name, uint32_t format) {
  Reader in(bytes, name);
  in.format = format;
  BundleData bundle;
  get(in, bundle.kernels);
  get(in, bundle.recipe);
  if (format >= 3) get(in, bundle.model_plan);
  if (in.remaining() != 0) in.damaged("bytes follow its contents");
  for (BundledKernel& kernel : bundle.kernels) {
    if (!is_valid(kernel.signature)) in.damaged("a kernel's signature is malformed");
    for (Image& image : kernel.images) {
      if (!is_valid(image)) in.damaged(strf("an image of kernel '{}' is malformed", kernel.signature.name));
      image.plan.bind(kernel.signature);
    }
  }
  return bundle;
}

}  // namespace kgen
