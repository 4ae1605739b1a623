// A trace, and the calls that reach the batch and the states of its sequences.
#include "compiler/model/trace.h"

#include <algorithm>

#include "ir/reference/constants.h"

namespace kgen {
namespace {

using enum BuiltIn::Parameter::Kind;

Signature open_signature() {
  return {.name = "stage",
          .symbols = {{.name = "T", .max = kMostChunkTokens},
                      {.name = "B", .max = kMostSequences},
                      {.name = "R", .max = kMostSequences},
                      {.name = "N", .max = most_pages(1)},
                      {.name = "P", .max = most_pages(1)},
                      {.name = "Z", .max = kMostStateSlots}}};
}

void expect_fixed(const Shape& shape) {
  if (shape.empty() || !std::ranges::all_of(shape, [](const Dim& dim) { return dim.is_fixed() && dim.number > 0; }))
    throw RuleError(strf("{} is no shape of a state", shape_text(shape)), "give numbers from 1 up");
}

}  // namespace

std::string as_identifier(std::string_view text) {
  std::string name(text.substr(0, 64));
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return is_identifier(name) ? name : "_" + name;
}

Trace::Trace(const Model& model, ModelPlan& plan, const Occasion& occasion, const std::string& role)
    : model_(model), plan_(plan), occasion_(occasion), builder_(open_signature(), ""), marks_{{role, 0}} {
  add_file_calls();
  add_batch_calls();
  built_ins_.named = [this](NodeId id, std::string_view name) { names_.try_emplace(id, name); };
  for (auto& entry : built_ins_.calls) {
    entry.second.call = [this, call = entry.second.call](const Arguments& arguments) {
      try {
        return call(arguments);
      } catch (const RuleError&) {
        throw;
      } catch (const Error& error) {
        refusal_ = error;
        throw;
      }
    };
  }
}

Parsed Trace::run(const Function& function, const Results& arguments) {
  Results results;
  try {
    results = inline_function(function, arguments, builder_, built_ins_);
  } catch (const Error& error) {
    if (!function.module->built_in) throw;
    // The lines of a program that the user did not write would not help.
    if (refusal_) fail(refusal_->fault(), "{}", refusal_->what());
    fail(Fault::kInvalidArtifact, "the keys of {} do not make a '{}' model. Download or convert it again:\n{}",
         model_.files.name(), model_.architecture, error.what());
  }
  if (results.size() != 1 || results[0].id == kAbsent)
    function.module->source->error({static_cast<uint32_t>(function.body) - 1, 1},
                                   "this function does not return one value", "end it with, say, `return x`");
  return results[0];
}

Parsed Trace::input(const Binding& binding, Parameter parameter) {
  const auto known = std::ranges::find(bindings_, binding);
  if (known == bindings_.end()) {
    const NodeId id = builder_.add_parameter(std::move(parameter));
    bindings_.push_back(binding);
    return {id};
  }
  const NodeId id = builder_.parameter(known - bindings_.begin());
  if (kernel()[id].shape != parameter.shape)
    throw RuleError(strf("'{}' already has the shape {}", parameter.name, shape_text(kernel()[id].shape)),
                    "choose another name");
  return {id};
}

Parsed Trace::field(const std::string& name, int64_t window) {
  const Dim tokens = Dim::named("T");
  const Dim sequences = occasion_.decoding ? tokens : Dim::named("B");
  const std::map<std::string, Shape> shapes = {
      {fields::kIds, {tokens}},          {fields::kPositions, {tokens}},
      {fields::kSlots, {tokens}},        {fields::kPages, {sequences, Dim::named("P")}},
      {fields::kLengths, {sequences}},   {fields::kStarts, {sequences}},
      {fields::kFrom, {sequences}},      {fields::kTo, {sequences}},
      {fields::kRows, {Dim::named("R")}}};
  if (name == fields::kStarts && occasion_.decoding) return {};
  // In decode the ids are the picks of the pass before, which may still be running.
  const Parameter::Role role = name == fields::kIds ? Parameter::kInput : Parameter::kConst;
  return input({.kind = Binding::Kind::kField, .name = name, .window = window},
               {.name = name, .type = DType::kI32, .shape = shapes.at(name), .role = role});
}

double Trace::constant(const Parsed& value, std::string_view what) const {
  const std::optional<double> number = value.id == kAbsent ? std::nullopt : constant_of(kernel(), value.id);
  if (!number) throw RuleError(strf("{} is not a number that is known here", what), "use numbers and keys alone");
  return *number;
}

int64_t Trace::whole(const Parsed& value, std::string_view what, int64_t lowest, int64_t highest) {
  if (!value.dim || !value.dim->is_fixed() || value.dim->number < lowest || value.dim->number > highest)
    throw RuleError(strf("{} is not a whole number from {} to {}", what, lowest, highest), "give one");
  return value.dim->number;
}

Parsed Trace::cache(const Arguments& arguments) {
  const std::string& name = *arguments[0].value.text;
  const Shape& row = arguments[1].shape;
  expect_fixed(row);
  if (occasion_.layer < 0) throw RuleError("only a layer has a cache", "move this into `layer`");
  if (row.size() != 2) throw RuleError("a cache's row is not [heads, head size]", "give both");
  const int64_t window = arguments[2].value.is_none() ? 0 : whole(arguments[2].value, "the window", 1, INT32_MAX);
  cache_fits_ &= row[1].number % info(occasion_.cache).block == 0;
  plan_.most_context = std::min(plan_.most_context, std::max<int64_t>(most_pages(row[0].number), 1) * kPageTokens);
  return input({.kind = Binding::Kind::kCache, .name = strf("{}.{}", occasion_.layer, name), .window = window},
               {.name = as_identifier(name),
                .type = cache_fits_ ? occasion_.cache : DType::kF16,
                .shape = {Dim::named("N"), kPageTokens, row[0], row[1]},
                .role = Parameter::kInout});
}

Parsed Trace::state(const Arguments& arguments) {
  const std::string& name = *arguments[0].value.text;
  Shape shape = arguments[1].shape;
  expect_fixed(shape);
  if (occasion_.layer < 0) throw RuleError("only a layer has a state", "move this into `layer`");
  shape.insert(shape.begin(), Dim::named("Z"));
  return input({.kind = Binding::Kind::kState, .name = strf("{}.{}", occasion_.layer, name)},
               {.name = as_identifier(name), .shape = shape, .role = Parameter::kInout});
}

/// Caches with different windows have different pages.
Parsed Trace::address(const char* name, const Parsed& cache) {
  const NodeId base = kernel().viewed(cache.id);
  if (!kernel()[base].is(ops::kParameter) || binding_of(base).kind != Binding::Kind::kCache)
    throw RuleError(strf("{} takes a cache", name), "give it what cache(name, [heads, size]) returns");
  return field(name, binding_of(base).window);
}

void Trace::stage(const std::string& role) {
  if (role != as_identifier(role))
    throw RuleError("this is no name for a stage", "use up to 64 letters, digits and _, and start with no digit");
  marks_.push_back({role, static_cast<NodeId>(kernel().nodes.size())});
  builder_.stop_sharing();
}

void Trace::add_batch_calls() {
  auto& calls = built_ins_.calls;
  calls["stage"] = {{{"name", kText}}, [this](const Arguments& arguments) {
                      stage(*arguments[0].value.text);
                      return Results();
                    }};
  calls["cache"] = {{{"name", kText}, {"row", kShape}, {.name = "window", .required = false}},
                    [this](const Arguments& arguments) { return Results{cache(arguments)}; }};
  calls["state"] = {{{"name", kText}, {"shape", kShape}},
                    [this](const Arguments& arguments) { return Results{state(arguments)}; }};
  for (const char* name : {fields::kSlots, fields::kPages})
    calls[name] = {{{"cache", kTensor}},
                   [this, name](const Arguments& arguments) { return Results{address(name, arguments[0].value)}; }};
  for (const char* name : {fields::kPositions, fields::kLengths, fields::kStarts})
    calls[name] = {{}, [this, name](const Arguments&) { return Results{field(name)}; }};
  calls["state_slots"] = {{}, [this](const Arguments&) { return Results{field(fields::kFrom), field(fields::kTo)}; }};
  calls["type_of"] = {{{"x", kTensor}}, [this](const Arguments& arguments) {
                        return Results{{.text = std::string(kgen::name_of(kernel()[arguments[0].value.id].type))}};
                      }};
}

}  // namespace kgen
