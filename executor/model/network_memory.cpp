// Chooses the context and the size of a prefill chunk, so that every card has room for its part.
#include <bit>

#include "executor/model/devices.h"
#include "executor/model/network.h"
#include "support/error.h"

namespace kgen {
namespace {

/// Left to the driver, for graphs and for rounding allocations up.
constexpr int64_t kReserveBytes = 64 << 20;
constexpr int64_t kSmallestChunk = 64;
constexpr int64_t kUsualChunk = 4096;

/// A model should take at most a tenth more memory than its weights and its states, the driver's share included. A
/// small one cannot do so at any speed, and gets a twelfth for its scratch.
int64_t most_scratch(int64_t held_bytes) {
  constexpr int64_t kDriverBytes = 48 << 20;
  constexpr int64_t kSmallScratch = 16 << 20;
  return std::max({held_bytes / 10 - kDriverBytes, held_bytes / 12, kSmallScratch});
}

struct Budget {
  const Card& card;
  int64_t free;

  int64_t reserve() const { return std::min(kReserveBytes, free / 16); }

  /// The longest context that fits, up to that of `capacity`, whose scratch memory it assumes.
  int64_t fitting_context(Capacity capacity) const {
    const int64_t room = free - reserve() - card.weight_bytes() - card.copy_bytes() - card.scratch_bytes(capacity);
    if (card.state_bytes(capacity) <= room) return capacity.context;
    int64_t fits = 0;  // Pages, as is the next.
    for (int64_t too_many = capacity.pages(0); too_many - fits > 1;) {
      const int64_t middle = (fits + too_many) / 2;
      capacity.context = middle * kPageTokens;
      (card.state_bytes(capacity) <= room ? fits : too_many) = middle;
    }
    return fits * kPageTokens;
  }
};

void check_ranges(const ModelOptions& options, const ModelPlan& plan) {
  const int64_t most_context = plan.most_context;
  if (options.context < 0 || options.context > most_context)
    refuse("a context of {} tokens is out of range for these kernels. Ask for 1 to {}", options.context, most_context);
  if (options.sequences < 1 || options.sequences > kMostSequences)
    refuse("{} sequences at once are out of range. Ask for 1 to {}", options.sequences, kMostSequences);
  if (options.sequences > plan.most_sequences)
    refuse("these kernels take at most {} sequences at once. Ask for no more, or make them again with `kgen model`",
           plan.most_sequences);
  if (options.chunk < 0 || options.chunk > kMostChunkTokens)
    refuse("a chunk of {} tokens is out of range. Ask for 1 to {}", options.chunk, kMostChunkTokens);
  if (options.drafts > 0 && !plan.accept)
    refuse("these kernels cannot verify drafts. Make them again with `kgen model`, or give --draft-max 0");
}

}  // namespace

void Network::plan_capacity(const ModelOptions& options) {
  check_ranges(options, plan_);
  std::vector<Budget> budgets;
  for (const int64_t free : free_bytes_of(devices_)) budgets.push_back({.card = cards_[budgets.size()], .free = free});

  Capacity& c = capacity_;
  c.sequences = options.sequences;
  c.most_sequences = plan_.most_sequences;
  c.vocabulary = plan_.vocabulary;
  // The drafts and the token before them make a pass of a power of two, so 16 drafts would cost as much as 31.
  const bool is_one_too_many = options.drafts >= kFewestVerified && std::has_single_bit<uint64_t>(options.drafts);
  c.drafts = std::min(is_one_too_many ? options.drafts - 1 : options.drafts, kMostVerified - 1);
  // A lone chat has a checkpoint at the end of its prompt and one in its reply, and needs a third to make the next.
  // A sequence with drafts keeps its state from before them.
  // Kernels with no sampling stages have room for one state more than their most sequences.
  c.checkpoints = std::min(3 + c.sequences / 2 + c.speculating(),
                           (plan_.sampling ? kMostStateSlots : c.most_sequences + 1) - c.sequences);
  c.context = options.context > 0 ? options.context : std::min(model_.context, plan_.most_context);
  c.chunk = std::max(options.chunk > 0 ? options.chunk : kUsualChunk, c.sequences);
  // A batch's logits, scores and log-probabilities take the same room with any chunk, so they do not count against it.
  const int64_t batch_bytes = (c.drawn_rows() - 1) * c.vocabulary * 3 * int64_t{sizeof(float)};
  const auto too_large = [&](const Budget& budget) {
    const Card& card = budget.card;
    return card.scratch_bytes(c) - batch_bytes >
               most_scratch(card.weight_bytes() + card.copy_bytes() + card.state_bytes(c)) ||
           budget.fitting_context(c) < (options.context > 0 ? c.context : std::min(c.context, 4 * c.chunk));
  };
  const int64_t fewest_tokens = copy_bytes() > 0 ? round_up(plan_.fp8->fewest_tokens, 256) : kSmallestChunk;
  const int64_t smallest_chunk = std::max(fewest_tokens, c.sequences);
  while (options.chunk == 0 && c.chunk > smallest_chunk &&
         (c.chunk / 2 >= c.context || std::ranges::any_of(budgets, too_large)))
    c.chunk = std::max(c.chunk / 2, smallest_chunk);

  const auto fitting = [&](const Budget& budget) { return budget.fitting_context(c); };
  const Budget& tightest = *std::ranges::min_element(budgets, {}, fitting);
  const int64_t fits = fitting(tightest);
  if (options.context == 0) c.context = std::min(c.context, std::max<int64_t>(fits, kPageTokens));
  if (c.context > fits) {
    const Card& card = tightest.card;
    const int64_t scratch = card.scratch_bytes(c) + tightest.reserve();
    const std::string place =
        cards_.size() == 1 ? "" : strf(", card {} of {}", &tightest - budgets.data() + 1, cards_.size());
    fail(Fault::kOutOfMemory,
         "{} needs {} MiB on {}{} ({} of weights, {} of cache for {} tokens, {} of scratch), and {} MiB are free. {}",
         model_.files.name(), ceil_mib(card.weight_bytes() + card.state_bytes(c) + scratch),
         std::string(card.device().info().name), place, ceil_mib(card.weight_bytes()), ceil_mib(card.state_bytes(c)),
         c.context, ceil_mib(scratch), tightest.free >> 20,
         fits > 0
             ? strf("A context of {} tokens would fit: use -c {}", fits, fits)
             : strf("No context would fit: {}free some memory, use a smaller model, or name more cards with --device",
                    c.sequences > 1 ? "lower -np, " : ""));
  }
  if (c.context > model_.context * c.sequences)
    options.warn(strf("the model was trained on {} tokens, and may write nonsense past them", model_.context));
}

}  // namespace kgen
