#include "executor/draw.h"

#include <algorithm>

namespace kgen {
namespace {

/// No noise or penalty makes up for this bias, and the logit stays finite, so that it is not taken for a fault.
constexpr float kBan = -1e30F;

}  // namespace

Draw draw_for(const Request& request, std::span<const Token> earlier, std::span<const Token> later) {
  const Sampling& sampling = request.sampling;
  Draw draw{.alternatives = request.alternatives};
  if (!sampling.is_greedy()) {
    draw.temperature = static_cast<float>(sampling.temperature);
    draw.top_k = static_cast<int32_t>(sampling.top_k);
    draw.top_p = static_cast<float>(sampling.top_p);
    draw.min_p = static_cast<float>(sampling.min_p);
    draw.seed = sampling.seed;
  }
  std::map<Token, Edit> edits;
  const auto edit_of = [&](Token token) -> Edit& {
    return edits.try_emplace(token, Edit{.token = token}).first->second;
  };
  if (sampling.has_penalties()) {
    draw.repeat_penalty = static_cast<float>(sampling.repeat_penalty);
    draw.presence_penalty = static_cast<float>(sampling.presence_penalty);
    draw.frequency_penalty = static_cast<float>(sampling.frequency_penalty);
    draw.edits.push_back({.token = Edit::kNewest});
    if (sampling.penalised_tokens > 0) {
      later = later.last(std::min(std::ssize(later), sampling.penalised_tokens - 1));
      earlier = earlier.last(std::min(std::ssize(earlier), sampling.penalised_tokens - 1 - std::ssize(later)));
    }
    for (const std::span<const Token> part : {earlier, later})
      for (const Token token : part) edit_of(token).count++;
  }
  for (const auto& [token, bias] : sampling.biases) edit_of(token).bias = std::max(bias, kBan);
  for (const Token token : request.banned_tokens) edit_of(token).bias = kBan;
  for (const auto& [token, edit] : edits) draw.edits.push_back(edit);
  return draw;
}

}  // namespace kgen
