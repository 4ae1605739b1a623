#include "tools/kgen/c_library.h"

#include <set>

#include "support/error.h"

namespace kgen {
namespace {

/// Every name has a prefix, which keeps it clear of keywords and of the user's macros.
struct Argument {
  std::string type;
  std::string name;
  std::string member;  ///< Of kgen_value.
};

std::string c_type(DType type) {
  const TypeInfo& t = info(type);
  if (type == DType::kF32 || type == DType::kF64) return type == DType::kF32 ? "float" : "double";
  return strf("{}int{}_t", t.kind == TypeInfo::kSigned && type != DType::kI1 ? "" : "u", t.bytes * 8);
}

Argument argument_of(const Parameter& p) {
  const std::string name = (p.role == Parameter::kOutput  ? "out_"
                            : p.role == Parameter::kInout ? "inout_"
                                                          : "in_") +
                           p.name;
  const bool plain_float = p.type == DType::kF32 || p.type == DType::kF64;
  if (p.scalar) return {c_type(p.type), name, plain_float ? std::string(name_of(p.type)) : "u64"};
  // C has no types for small floats and blocks, so any pointer will do.
  const bool typed =
      (plain_float || is_integer(p.type)) && p.type != DType::kI1 && !(p.unshaped && p.type == DType::kU8);
  return {strf("{}{}*", p.written() ? "" : "const ", typed ? c_type(p.type) : "void"), name, "pointer"};
}

std::vector<Argument> arguments_of(const Signature& signature, bool dims_only) {
  std::vector<Argument> all;
  all.reserve(signature.symbols.size());
  for (const Symbol& symbol : signature.symbols) all.push_back({"int64_t", "dim_" + symbol.name, "i64"});
  for (const Parameter& p : dims_only ? std::span<const Parameter>() : signature.parameters) {
    all.push_back(argument_of(p));
    for (size_t axis = 0; axis < p.stride_count(); axis++)
      all.push_back({"int64_t", strf("stride{}_{}", axis, p.name), "i64"});
  }
  return all;
}

class Writer {
 public:
  explicit Writer(std::string library) : library_(std::move(library)) {}

  /// `call` may use `values`, which holds the arguments.
  void function(const std::string& comment, const std::string& result, const std::string& name,
                std::vector<std::string> parameters, const std::vector<Argument>& arguments, const std::string& call) {
    const std::string full = strf("{}_{}", library_, name);
    if (!names_.insert(full).second)
      refuse("the library would have a function {}, and that name is taken. Rename the kernel or the library", full);
    std::string body = call.find("values") == std::string::npos
                           ? ""
                           : strf("  kgen_value values[{}] = {{{{0}}}};\n", arguments.size() + 1);
    for (size_t i = 0; i < arguments.size(); i++) {
      const Argument& a = arguments[i];
      parameters.push_back(strf("{} {}", a.type, a.name));
      body += strf("  values[{}].{} = {}{};\n", i, a.member, a.member == "u64" ? "(uint64_t)" : "", a.name);
    }
    const std::string head = strf("{} {}({})", result, full, parameters.empty() ? "void" : join(parameters));
    declarations += strf("\n/* {} */\n{};\n", comment, head);
    definitions += strf("\n{} {{\n{}  return {};\n}}\n", head, body, call);
  }

  std::string declarations;
  std::string definitions;

 private:
  std::string library_;
  std::set<std::string> names_ = {"const_cast",   "dynamic_cast", "reinterpret_cast", "static_cast", "static_assert",
                                  "thread_local", "co_await",     "co_return",        "co_yield",    "and_eq",
                                  "not_eq",       "or_eq",        "xor_eq",           "size_t",      "wchar_t"};
};

std::string byte_list(std::string_view bytes) {
  std::string text;
  for (size_t i = 0; i < bytes.size(); i++)
    text += strf("{}{},", i % 32 == 0 ? "\n" : "", static_cast<uint8_t>(bytes[i]));
  return text;
}

}  // namespace

CLibrary write_c_library(const std::string& name, const BundleData& bundle) {
  if (!is_identifier(name) || lower_case(name) == "kgen")
    refuse("'{}' cannot name a C library. Give --name letters, digits and underscores, other than 'kgen'",
           printable(name));
  Writer out(name);
  out.function("Loads every kernel on a device; NULL is the default one. Call it once for each device.", "kgen_status",
               "load", {"kgen_device device"}, {}, "kgen_library_load(embedded, sizeof embedded, device)");
  out.function("Unloads them from all devices.", "kgen_status", "unload", {}, {}, "kgen_library_unload(embedded)");
  for (size_t i = 0; i < bundle.kernels.size(); i++) {
    const Signature& signature = bundle.kernels[i].signature;
    out.function(signature.text(), "kgen_status", signature.name, {"kgen_stream stream", "void* workspace"},
                 arguments_of(signature, false), strf("kgen_library_call(embedded, {}, stream, workspace, values)", i));
    out.function("The size of a workspace of your own. NULL in its place uses the runtime's.", "size_t",
                 signature.name + "_workspace_bytes", {}, arguments_of(signature, true),
                 strf("kgen_library_workspace_bytes(embedded, {}, values)", i));
  }
  const std::string declarations =
      strf("#include <kgen.h>\n\n#ifdef __cplusplus\nextern \"C\" {{\n#endif\n{}\n#ifdef __cplusplus\n}}\n#endif\n",
           out.declarations);
  constexpr const char* kNotice =
      "/* Generated by kgen. A kernel's function only enqueues work, on device pointers. */\n";
  return {
      strf("{0}#ifndef KGEN_LIBRARY_{1}_H\n#define KGEN_LIBRARY_{1}_H\n\n{2}\n#endif\n", kNotice, name, declarations),
      strf("{}{}\nstatic const unsigned char embedded[] = {{{}\n}};\n{}", kNotice, declarations,
           byte_list(write_bundle(bundle)), out.definitions)};
}

}  // namespace kgen
