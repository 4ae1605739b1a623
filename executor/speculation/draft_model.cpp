#include "executor/speculation/draft_model.h"

#include "executor/model/devices.h"

namespace kgen {
namespace {

/// The sizes of one family pad their vocabularies differently, by up to so many tokens that are never drawn.
constexpr int64_t kMostPadding = 256;
/// Unless -c asks for more, a draft model's cache leaves the rest of the card to the target's.
constexpr int64_t kUsualContext = 16384;

[[noreturn]] void refuse_vocabulary(const Model& draft, const Model& target, const std::string& difference) {
  refuse("the draft model {} has another vocabulary than {}: {}. Give -md a smaller model of the same family",
         draft.files.name(), target.files.name(), difference);
}

void check_sizes(const Model& draft, int64_t own, const Model& target, int64_t wanted) {
  if (std::abs(own - wanted) > kMostPadding)
    refuse_vocabulary(draft, target, strf("it has {} tokens, and not {}", own, wanted));
}

void check_tokens(const Model& draft, const Model& target) {
  const std::vector own = draft.files.list<std::string_view>("tokenizer.ggml.tokens");
  const std::vector wanted = target.files.list<std::string_view>("tokenizer.ggml.tokens");
  check_sizes(draft, std::ssize(own), target, std::ssize(wanted));
  const auto [mine, theirs] = std::ranges::mismatch(own, wanted);
  if (mine != own.end() && theirs != wanted.end())
    refuse_vocabulary(
        draft, target,
        strf("its token {} is '{}', and not '{}'", mine - own.begin(), printable(*mine), printable(*theirs)));
}

/// Refuses a draft model that no options would make fit.
ModelOptions options_for(const Model& draft, const Model& target, const ModelOptions& options) {
  check_tokens(draft, target);
  const int64_t sequences = std::min(options.sequences, kMostSpeculating);
  const int64_t context = options.context > 0 ? options.context : std::min(target.context, kUsualContext);
  return {.device = device_names(options.device).front(),
          .kernels = options.draft_kernels,
          .context = std::min(context, draft.context * sequences),
          .sequences = sequences,
          .graphs = options.graphs,
          .warn = options.warn,
          .progress = options.progress};
}

}  // namespace

DraftModel::DraftModel(const Model& target, const ModelOptions& options)
    : model(options.draft_model), engine(model, options_for(model, target, options)) {
  if (!engine.network().plan().sampling)
    refuse("the kernels of the draft model {} cannot sample. Make them again with `kgen model`", model.files.name());
}

void DraftModel::check_logits(const Engine& target) const {
  check_sizes(model, engine.vocabulary(), target.model(), target.vocabulary());
}

std::unique_ptr<DraftModel> load_draft_model(const Model& target, const ModelOptions& options) {
  if (options.draft_model.empty() || options.drafts == 0) return nullptr;
  return std::make_unique<DraftModel>(target, options);
}

}  // namespace kgen
