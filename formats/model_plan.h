// A model plan: the kernel calls of a forward pass, and what each of their parameters is bound to. `kgen model` makes
// it from an architecture's program, and the executor interprets it.
//
// The executor gives the kernels' dimensions these values:
//   T  tokens of the pass      B  its sequences             R  its rows of logits
//   P  columns of a page table N  pages of a stage's cache  Z  slots of a recurrent state
//   C  counters to advance     L  rows of weights to read   E  edits of the logits
#pragma once

#include <set>

#include "formats/rope_table.h"

namespace kgen {

struct Binding {
  enum class Kind : uint8_t {
    kWeight,
    kBuffer,  ///< It carries a value from one stage to later ones.
    kCache,   ///< Pages of keys or values.
    kState,   ///< A slot for each sequence.
    kField,   ///< Of the batch, by one of the names in `fields`.
    kSetting,
    kRopeDivisors,
    kRopeGain,
    kCopy,  ///< Made from a weight at load, by a stage of Fp8Prefill.
  };

  Kind kind = Kind::kBuffer;
  std::string name;    ///< Of the tensor, the field or the setting's key. The others only need theirs to differ.
  std::string form;    ///< A weight's type and shape.
  int64_t window = 0;  ///< Of a cache, and of the slots and pages that address it. 0 keeps every token.
  std::optional<double> fallback;  ///< A setting's value where the file lacks its key.
  RopeRecipe rope;

  auto operator<=>(const Binding&) const = default;
};

namespace fields {
constexpr const char* kIds = "ids";
constexpr const char* kPositions = "positions";
constexpr const char* kSlots = "slots";
constexpr const char* kPages = "pages";
constexpr const char* kLengths = "lengths";
constexpr const char* kStarts = "starts";
constexpr const char* kFrom = "from";  ///< The slots that recurrent states are read from.
constexpr const char* kTo = "to";
constexpr const char* kRows = "rows";             ///< The tokens that get logits.
constexpr const char* kRowStarts = "row_starts";  ///< Only plans with no sampling stages take these.
constexpr const char* kCounters = "counters";     ///< All that goes up by one from token to token.
constexpr const char* kLogits = "logits";
constexpr const char* kBest = "best";
constexpr const char* kBestLogits = "best_logits";
// How each row is drawn, and the edits of all rows. models/passes.kg gives them their meaning.
constexpr const char* kSeeds = "seeds";
constexpr const char* kTemperatures = "temperatures";
constexpr const char* kTopK = "top_k";
constexpr const char* kTopP = "top_p";
constexpr const char* kMinP = "min_p";
constexpr const char* kRepeatPenalties = "repeat_penalties";
constexpr const char* kPresencePenalties = "presence_penalties";
constexpr const char* kFrequencyPenalties = "frequency_penalties";
constexpr const char* kEditRows = "edit_rows";
constexpr const char* kEditTokens = "edit_tokens";
constexpr const char* kEditCounts = "edit_counts";
constexpr const char* kEditBiases = "edit_biases";
// Log-probabilities: that of the token which was drawn, and the likeliest tokens with theirs.
constexpr const char* kBestValues = "best_values";
constexpr const char* kLikeliest = "likeliest";
constexpr const char* kLikeliestValues = "likeliest_values";
// Speculation: the token that each row should draw, and how many rows in a run from it on have done so.
constexpr const char* kDrafts = "drafts";
constexpr const char* kAccepted = "accepted";
constexpr const char* kWords = "words";  ///< All of a card's weights, to time a plain read.
}  // namespace fields

struct Stage {
  std::string kernel;
  std::string role;
  /// The embedding comes before the first layer, at -1. The logits come after the last, and only where rows want them.
  int layer = -1;
  std::vector<size_t> bindings;  ///< One for each parameter, as an index into the plan's.
};

struct Pass {
  enum class Guard : uint8_t { kOneToken, kOneTokenEach, kAny };

  DType cache = DType::kF16;
  Guard guard = Guard::kAny;
  std::vector<Stage> stages;
  /// The buffer that goes into each layer, and the one that leaves the last. Nothing else passes between layers.
  std::vector<size_t> streams;
};

/// A key that was read when the kernels were compiled, so that another value needs other kernels.
struct Assumption {
  std::string key;       ///< Without the architecture's name.
  int item = -1;         ///< Of a list with one item for each layer.
  std::string fallback;  ///< What counts where the file lacks the key.
  std::string value;

  auto operator<=>(const Assumption&) const = default;
};

/// A pass ends with a stage that picks the largest logit. `draw` takes its place where a row samples, and the others
/// run where a row needs them.
struct SamplingStages {
  Stage rank;
  Stage edit;
  Stage draw;
  Stage report;
};

/// Long passes that multiply fp8 copies of the layers' matrices.
struct Fp8Prefill {
  /// With fewer tokens a pass waits for its weights, and the file's are usually smaller.
  int64_t fewest_tokens = 129;
  std::vector<Stage> copies;  ///< Each runs once, at load. Empty where no matrix is large enough.
  std::vector<Pass> passes;   ///< One for each type of cache.
};

struct ModelPlan {
  std::string architecture;
  int layers = 0;
  int64_t vocabulary = 0;
  int64_t most_context = kMostContext;
  int64_t most_sequences = 64;  ///< This is the limit of plans that state none.
  std::set<Assumption> assumptions;
  std::vector<Binding> bindings;
  /// The first with the right type of cache, and whose guard holds, runs.
  std::vector<Pass> passes;
  /// Without them the host samples, and a pass does not leave its picks as the next one's ids.
  std::optional<SamplingStages> sampling;
  /// It follows the picks of a pass that verifies drafts. Without it there is no speculation.
  std::optional<Stage> accept;
  std::optional<Fp8Prefill> fp8;
  Stage advance;  ///< It follows a decode pass, and makes the counters those of the next one.
  Stage read;
};

/// Gives each different binding one place in a plan.
class BindingIndex {
 public:
  explicit BindingIndex(ModelPlan& plan) : plan_(plan) {}

  size_t operator()(const Binding& binding);

 private:
  ModelPlan& plan_;
  std::map<Binding, size_t> known_;
};

/// As JSON.
std::string write_model_plan(const ModelPlan& plan);
/// Checks every index. `name` is for messages.
ModelPlan read_model_plan(std::string_view text, const std::string& name);

}  // namespace kgen
