#include "compiler/model/binder.h"

#include "compiler/model/stages.h"
#include "formats/model_fit.h"
#include "ir/text/parser.h"

namespace kgen {
namespace {

constexpr std::string_view kPlanMark = "\n// kgen model plan: ";

Source built_in_source(const std::string& name) { return {strf("<{}>", name), built_in_sources().at(name)}; }

/// A built-in file is an architecture if it has a `layer`, so the folder is the table of architectures.
std::vector<std::string> built_in_architectures() {
  std::vector<std::string> names;
  for (const auto& entry : built_in_sources()) {
    const Source source = built_in_source(std::string(entry.first));
    Library library;
    if (library.add(source, true).visible().contains("layer"))
      names.push_back(std::filesystem::path(entry.first).stem());
  }
  return names;
}

Source program_of(const Model& model, const std::string& path) {
  if (!path.empty()) return Source::from_file(path);
  const std::vector<std::string> known = built_in_architectures();
  if (std::ranges::count(known, model.architecture) == 0)
    refuse("{} has the architecture '{}', which kgen lacks. It has {}; give a program of your own with --arch",
           model.files.name(), printable(model.architecture), join(known));
  return built_in_source(model.architecture + ".kg");
}

class Binder {
 public:
  Binder(const Model& model, const std::string& path)
      : model_(model), source_(program_of(model, path)), functions_(library_.add(source_, path.empty()).visible()) {}

  BoundModel bind(bool fp8_prefill) {
    ModelPlan& plan = result_.plan;
    plan.architecture = model_.architecture;
    count_layers();
    for (const DType cache : {DType::kF16, DType::kQ8_0})
      for (const bool decoding : {true, false}) add_pass({.cache = cache, .decoding = decoding}, plan.passes);
    if (fp8_prefill) add_fp8_prefill();
    add_common_stages();
    if (const std::optional<std::string> difference = misfit(plan, model_))
      refuse(
          "the kernels of {} do not fit {}: {}. The file is a variant that this program lacks, or its keys are wrong. "
          "Use another file, or give a program for it with --arch",
          source_.name(), model_.files.name(), *difference);
    result_.source += strf("{}{}\n", kPlanMark, write_model_plan(plan));
    return std::move(result_);
  }

 private:
  const Function& function(const std::string& name, const std::vector<std::string>& parameters) const {
    const auto found = functions_.find(name);
    if (found == functions_.end() || found->second->parameters.size() != parameters.size())
      refuse(
          "{} has no `fn {}({})`, which a model's program needs. Add it, or import a file that has it, such as "
          "llama.kg",
          source_.name(), name, join(parameters));
    return *found->second;
  }

  void count_layers() {
    Trace trace(model_, result_.plan, {}, "layers");
    const std::optional<Dim> count = trace.run(function("layer_count", {}), {}).dim;
    if (!count || count->number < 1 || count->number > model_.blocks)
      refuse("`layer_count` of {} does not give a whole number from 1 to {}, the '{}' of {}. Check the file's keys",
             source_.name(), model_.blocks, model_.key("block_count"), model_.files.name());
    result_.plan.layers = static_cast<int>(count->number);
  }

  /// The value that one part of the model hands to the next.
  struct Stream {
    Binding binding;
    Shape shape;
  };

  /// It adds nothing if the model's heads do not fit the type of the cache.
  void add_pass(Occasion occasion, std::vector<Pass>& passes) {
    ModelPlan& plan = result_.plan;
    const bool decoding = occasion.decoding;
    Pass pass{.cache = occasion.cache, .guard = decoding ? Pass::Guard::kOneTokenEach : Pass::Guard::kAny};
    Stream stream;
    const auto hand_on = [&](const Trace& trace, const Parsed& x) {
      stream = {.binding = {.name = strf("x{}", pass.streams.size())}, .shape = trace.kernel()[x.id].shape};
      if (stream.shape.size() != 2 || stream.shape[0] != Dim::named("T") || !stream.shape[1].is_fixed())
        refuse("in {}, `embedding` or `layer` returns the shape {}. Return one row for each token, [T, width]",
               source_.name(), shape_text(stream.shape));
      pass.streams.push_back(index_(stream.binding));
      add_stages(pass, trace, trace.occasion().layer, cut_into_stages(trace, x.id, "x", stream.binding));
    };
    const auto take = [&](Trace& trace) { return trace.input(stream.binding, {.name = "x", .shape = stream.shape}); };

    Trace first(model_, plan, {.decoding = decoding}, "embed");
    hand_on(first, first.run(function("embedding", {"ids"}), {first.field(fields::kIds)}));
    for (int layer = 0; layer < plan.layers; layer++) {
      occasion.layer = layer;
      Trace trace(model_, plan, occasion, "layer");
      const Parsed x = trace.run(function("layer", {"x", "index"}), {take(trace), whole_value(trace.builder(), layer)});
      if (!trace.cache_fits()) return;
      hand_on(trace, x);
    }
    Trace last(model_, plan, {.decoding = decoding}, "head");
    const NodeId rows = last.builder().add("embed", {take(last).id, last.field(fields::kRows).id});
    const NodeId logits = last.run(function("logits", {"x"}), {{rows}}).id;
    const Shape& shape = last.kernel()[logits].shape;
    if (shape.size() != 2 || shape[0] != Dim::named("R") || !shape[1].is_fixed() || shape[1].number > kMostVocabulary)
      refuse("in {}, `logits` returns the shape {}. Return one row for each of x, of at most {} tokens", source_.name(),
             shape_text(shape), kMostVocabulary);
    plan.vocabulary = shape[1].number;
    add_stages(pass, last, plan.layers, cut_into_stages(last, logits, fields::kLogits, field(fields::kLogits)));
    passes.push_back(std::move(pass));
  }

  void add_fp8_prefill() {
    Fp8Prefill& fp8 = result_.plan.fp8.emplace();
    for (const DType cache : {DType::kF16, DType::kQ8_0})
      add_pass({.cache = cache, .fp8_tokens = fp8.fewest_tokens}, fp8.passes);
    std::map<Binding, int> layers;  // Of the stages that take each copy.
    for (const Stage& stage : fp8.passes[0].stages)
      for (const size_t id : stage.bindings) layers.try_emplace(result_.plan.bindings[id], stage.layer);
    for (const Binding& weight : std::vector(result_.plan.bindings))
      if (weight.kind == Binding::Kind::kWeight && layers.contains(levels_of(weight)))
        fp8.copies.push_back(add_stage(copy_of(weight), layers.at(levels_of(weight))));
  }

  StageKernel copy_of(const Binding& weight) const {
    const GgufTensor& tensor = model_.weight(weight.name);
    Defines defines(
        {strf("W={}", name_of(*tensor.type)), strf("N={}", tensor.shape[0]), strf("K={}", tensor.shape[1])});
    return {.role = "copy",
            .kernel = std::get<OpKernel>(parse(built_in_source("fp8.kg"), defines).at(0)),
            .bindings = {weight, levels_of(weight), scales_of(weight)}};
  }

  static Binding field(const std::string& name) { return {.kind = Binding::Kind::kField, .name = name}; }

  void add_stages(Pass& pass, const Trace& trace, int layer, std::vector<StageKernel> kernels) {
    // A tensor that the program names and does not use is skipped on purpose, so the plan lists it all the same.
    for (const NodeId id : trace.kernel().bindings)
      if (trace.binding_of(id).kind == Binding::Kind::kWeight) index_(trace.binding_of(id));
    for (StageKernel& kernel : kernels) pass.stages.push_back(add_stage(std::move(kernel), layer));
  }

  Stage add_stage(StageKernel part, int layer) {
    const auto [entry, fresh] = names_.try_emplace(print(part.kernel));
    if (fresh) {
      entry->second = strf("{}_{}", part.role, counts_[part.role]++);
      part.kernel.signature.name = entry->second;
      result_.source += strf("{}{}", result_.source.empty() ? "" : "\n", print(part.kernel));
    }
    Stage stage{.kernel = entry->second, .role = part.role, .layer = layer};
    for (const Binding& binding : part.bindings) stage.bindings.push_back(index_(binding));
    return stage;
  }

  /// The parameters of passes.kg are named after fields, but for two that the host never reads.
  static Binding common_binding(const std::string& parameter) {
    constexpr std::string_view kNext = "next_";
    if (parameter == "sums" || parameter == "log_probabilities") return {.name = parameter};
    return field(parameter.starts_with(kNext) ? parameter.substr(kNext.size()) : parameter);
  }

  void add_common_stages() {
    ModelPlan& plan = result_.plan;
    static_assert(kMostSequences == 256 && kMostChunkTokens == 4096, "passes.kg has these bounds too");
    plan.most_sequences = kMostSequences;
    Defines defines({strf("V={}", plan.vocabulary), strf("K={}", alternatives_of(plan.vocabulary))});
    std::map<std::string, Stage> stages;
    for (const ParsedKernel& parsed : parse(built_in_source("passes.kg"), defines)) {
      StageKernel part{.role = signature_of(parsed).name, .kernel = std::get<OpKernel>(parsed)};
      for (const Parameter& p : part.kernel.signature.parameters) part.bindings.push_back(common_binding(p.name));
      stages[signature_of(parsed).name] = add_stage(std::move(part), plan.layers);
    }
    for (Pass& pass : plan.passes) pass.stages.push_back(stages.at("pick"));
    for (Pass& pass : plan.fp8 ? plan.fp8->passes : std::span<Pass>()) pass.stages.push_back(stages.at("pick"));
    plan.sampling = {
        .rank = stages.at("rank"), .edit = stages.at("edit"), .draw = stages.at("draw"), .report = stages.at("report")};
    plan.accept = stages.at("accept");
    plan.advance = stages.at("advance");
    plan.read = stages.at("read");
  }

  const Model& model_;
  Source source_;
  Library library_;
  std::map<std::string_view, const Function*> functions_;
  BoundModel result_;
  BindingIndex index_{result_.plan};
  std::map<std::string, std::string> names_;  ///< Of the kernels, by their text.
  std::map<std::string, int> counts_;         ///< Of the kernels, by their role.
};

}  // namespace

BoundModel bind_model(const Model& model, const BindOptions& options) {
  return Binder(model, options.program).bind(options.fp8_prefill);
}

std::string plan_in(const Source& source) {
  const size_t mark = source.text().rfind(kPlanMark);
  if (mark == std::string::npos) return "";
  const std::string_view rest = std::string_view(source.text()).substr(mark + kPlanMark.size());
  return write_model_plan(read_model_plan(rest.substr(0, rest.find('\n')), source.name()));
}

}  // namespace kgen
