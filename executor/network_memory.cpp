// Plans the card's memory: the context, the size of a prefill chunk, and the scratch memory's ranges.
#include <bit>

#include "executor/network.h"
#include "support/error.h"

namespace kgen {
namespace {

/// Left to the driver, for graphs and for rounding allocations up.
constexpr int64_t kReserveBytes = 64 << 20;
constexpr int64_t kSmallestChunk = 64;
constexpr int64_t kUsualChunk = 2048;
/// Scratch memory is kept below a twelfth of the weights and the cache, unless it is this small anyway.
constexpr int64_t kSmallScratch = 16 << 20;

int64_t mib(int64_t bytes) { return ceil_div(bytes, 1 << 20); }

}  // namespace

int64_t Network::layer_cache_bytes(int64_t context) const {
  return bytes_of(cache_type_, round_up(context, kPageTokens) * model_.groups * model_.head_size);
}

/// Every size that a kernel asks for grows with its dimensions, so the largest pass settles them.
int64_t Network::plan_scratch() {
  const auto pages = static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(context_, kPageTokens)));
  const PassShape prefill{.tokens = chunk_, .sequences = sequences_, .pages = pages, .rows = rows_};
  std::map<std::string, int64_t> sizes = {{"table", TableLayout(prefill).size * 4},
                                          {picks(0), kMostSequences * 8},
                                          {picks(1), kMostSequences * 8},
                                          {"workspace", 16}};
  const auto include = [&](const Stage& stage, const PassShape& shape) {
    const Call call = shaped(stage, shape);
    sizes["workspace"] = std::max(sizes["workspace"], static_cast<int64_t>(stage.kernel->workspace_bytes(call.dims)));
    for (size_t i = 0; i < stage.parameters.size(); i++)
      for (const char* name : {"x", "q", "k", "v", "queries", "heads", "hidden", "logits", "sums"})
        if (stage.parameters[i].name == name) sizes[name] = std::max(sizes[name], bytes_of(call.arguments[i]));
  };
  for (const Stages::Layer& layer : stages_.layers) {
    for (const Stage* stage : {&layer.project, &layer.place, &layer.project_one, &layer.attend_packed, &layer.output,
                               &layer.gate_up, &layer.down})
      include(*stage, prefill);
    include(layer.attend, {.tokens = sequences_, .sequences = sequences_, .pages = pages});
  }
  for (const Stage* stage : {&stages_.head, &stages_.pick, &stages_.read}) include(*stage, prefill);

  // q, k and v are dead by the time that the feed-forward block runs, so its hidden values take their place.
  RangeList layout;
  for (const auto& [name, size] : sizes)
    if (name.size() > 1 && name != "hidden") offsets_[name] = layout.take(size);
  offsets_["x"] = layout.take(sizes["x"]);
  offsets_["hidden"] = layout.bytes;
  for (const char* name : {"q", "k", "v"}) offsets_[name] = layout.take(sizes[name]);
  workspace_bytes_ = sizes["workspace"];
  return std::max(layout.bytes, offsets_["hidden"] + sizes["hidden"]);
}

void Network::plan_memory(const ModelOptions& options) {
  const int64_t most = most_context(model_);
  if (options.context < 0 || options.context > most)
    refuse("a context of {} tokens is out of range. Ask for 1 to {}", options.context, most);
  if (sequences_ < 1 || sequences_ > kMostSequences)
    refuse("{} sequences at once are out of range. Ask for 1 to {}", sequences_, kMostSequences);
  if (options.chunk < 0 || options.chunk > kMostChunkTokens)
    refuse("a chunk of {} tokens is out of range. Ask for 1 to {}", options.chunk, kMostChunkTokens);

  context_ = options.context > 0 ? options.context : std::min(model_.context, most);
  const auto free = static_cast<int64_t>(device_.free_bytes());
  const int64_t reserve = std::min(kReserveBytes, free / 16);
  const auto room_for_cache = [&] { return free - reserve - weights_.bytes() - plan_scratch(); };
  const auto too_large = [&] {
    return plan_scratch() > std::max((weights_.bytes() + cache_bytes()) / 12, kSmallScratch) ||
           room_for_cache() < std::min(cache_bytes(), options.context > 0 ? kUnbounded : cache_bytes_for(4 * chunk_));
  };
  chunk_ = std::max(options.chunk > 0 ? options.chunk : kUsualChunk, sequences_);
  while (options.chunk == 0 && chunk_ > kSmallestChunk && (chunk_ / 2 >= context_ || too_large())) chunk_ /= 2;

  const int64_t fits = std::max<int64_t>(room_for_cache(), 0) / cache_bytes_for(kPageTokens) * kPageTokens;
  if (options.context == 0) context_ = std::min(context_, std::max<int64_t>(fits, kPageTokens));
  if (context_ > model_.window)
    refuse("past {0} tokens {1} needs a sliding window ('{2}.attention.sliding_window'), which kgen lacks. Use -c {0}",
           model_.window, model_.files.name(), model_.architecture);
  if (context_ > fits)
    fail(Fault::kOutOfMemory,
         "{} needs {} MiB on {} ({} of weights, {} of cache for {} tokens, {} of scratch), and {} MiB are free. {}",
         model_.files.name(), mib(weights_.bytes() + cache_bytes() + plan_scratch() + reserve),
         std::string(device_.info().name), mib(weights_.bytes()), mib(cache_bytes()), context_,
         mib(plan_scratch() + reserve), free >> 20,
         fits > 0 ? strf("A context of {} tokens would fit: use -c {}", fits, fits)
                  : "No context would fit: free some memory, or use a smaller model");
  if (context_ > model_.context * sequences_)
    options.warn(strf("the model was trained on {} tokens, and may write nonsense past them", model_.context));
}

}  // namespace kgen
