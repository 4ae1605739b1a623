#include "executor/sampling.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"

namespace kgen {

void Sampling::check(int64_t vocabulary) const {
  const auto within = [](const char* name, double value, double lowest, double highest) {
    if (!(value >= lowest && value <= highest))
      refuse("{} is {}. Give a number from {} to {}", name, value, lowest, highest);
  };
  within("the temperature", temperature, 0, 100);
  within("top_k", static_cast<double>(top_k), 0, INT32_MAX);
  within("top_p", top_p, 0, 1);
  within("min_p", min_p, 0, 1);
  within("the repeat penalty", repeat_penalty, 0.01, 100);
  within("the presence penalty", presence_penalty, -100, 100);
  within("the frequency penalty", frequency_penalty, -100, 100);
  within("the count of penalised tokens", static_cast<double>(penalised_tokens), -1, INT32_MAX);
  for (const auto& [token, bias] : biases) {
    if (token < 0 || token >= vocabulary)
      refuse("the token id {} of a logit bias is out of range. This model's ids go from 0 to {}", token,
             vocabulary - 1);
    if (bias != -HUGE_VALF && !(std::abs(bias) <= kLargestBias))
      refuse("the logit bias of token {} is {}. Give a number from {} to {}, or minus infinity to ban it", token, bias,
             -kLargestBias, kLargestBias);
  }
}

Sampling Sampling::for_model(const GgufFiles& files, const std::function<void(const std::string&)>& warn) {
  const auto key = [](const char* name) { return strf("general.sampling.{}", name); };
  Sampling s;
  // As in llama.cpp, a setting past the end of its range turns that step off.
  s.temperature = std::clamp(files.real(key("temp"), s.temperature), 0.0, 100.0);
  s.top_k = std::max<int64_t>(files.integer(key("top_k"), INT32_MIN, INT32_MAX, s.top_k), 0);
  s.top_p = std::clamp(files.real(key("top_p"), s.top_p), 0.0, 1.0);
  s.min_p = std::clamp(files.real(key("min_p"), s.min_p), 0.0, 1.0);
  s.repeat_penalty = std::clamp(files.positive(key("penalty_repeat"), s.repeat_penalty), 0.01, 100.0);
  s.penalised_tokens = files.integer(key("penalty_last_n"), -1, INT32_MAX, s.penalised_tokens);
  for (const char* name : {"mirostat", "xtc_probability"})
    if (files.real(key(name), 0) != 0) warn(strf("{} recommends '{}', which kgen lacks", files.name(), key(name)));
  if (files.has(key("sequence")))
    warn(strf("{} recommends '{}', and kgen keeps its own order of samplers", files.name(), key("sequence")));
  return s;
}

}  // namespace kgen
