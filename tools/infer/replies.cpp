#include "tools/infer/replies.h"

#include "tools/cli/console.h"

namespace kgen {
namespace {

Json json_of(Token token, const LogProbabilities& values) {
  Json likeliest = Json::array();
  for (const LogProbabilities::Alternative& other : values.likeliest)
    likeliest.push_back({{"token", other.token}, {"logprob", other.value}});
  return {{"token", token}, {"logprob", values.chosen}, {"top_logprobs", likeliest}};
}

}  // namespace

Json Replies::Reply::json() const {
  Json result = Json::object();
  if (asked) {
    result = {{"text", text},
              {"tokens", tokens},
              {"prompt_tokens", asked->prompt_tokens},
              {"cached_tokens", cached_tokens},
              {"generated_tokens", tokens.size()},
              {"seed", asked->seed}};
    if (asked->drafts)
      result.update({{"drafted_tokens", drafts.drafted},
                     {"accepted_tokens", drafts.accepted},
                     {"acceptance_rate", drafts.rate()}});
    if (asked->log_probabilities) result["logprobs"] = Json::array();
    for (size_t i = 0; i < log_probabilities.size(); i++)
      result["logprobs"].push_back(json_of(tokens[i], log_probabilities[i]));
  }
  result["stop_reason"] = name_of(stop);
  if (stop == Stop::kError) {
    result["error"] = error;
    result["line"] = origin.line;
  }
  if (!origin.id.is_null()) result["id"] = origin.id;
  return result;
}

void Replies::expect(RequestId request, Origin origin, const Asked& asked) {
  line_bytes_ += origin.bytes;
  unprinted_.push_back({.origin = std::move(origin), .asked = asked});
  running_[request] = &unprinted_.back();
}

void Replies::reject(Origin origin, std::string why) {
  line_bytes_ += origin.bytes;
  unprinted_.push_back({.origin = std::move(origin), .stop = Stop::kError, .error = std::move(why)});
}

void Replies::add(Output output) {
  if (output.stop == Stop::kError && style_ != kLines) throw Error(Fault::kInvalidArtifact, output.error);
  Reply& reply = *running_.at(output.request);
  if (output.token >= 0) {
    if (!has_text_) output.text = strf("{}{}", reply.tokens.empty() ? "" : " ", output.token);
    reply.tokens.push_back(output.token);
  }
  if (output.log_probabilities) reply.log_probabilities.push_back(std::move(*output.log_probabilities));
  reply.text += output.text;
  reply.cached_tokens = output.cached_tokens;
  reply.drafts = output.drafts;
  reply.stop = output.stop;
  reply.error = std::move(output.error);
  if (style_ == kText) kgen::output(output.text);
  if (output.stop != Stop::kNone) running_.erase(output.request);
}

void Replies::print_ended() {
  while (!unprinted_.empty() && unprinted_.front().stop != Stop::kNone) {
    const Reply& reply = unprinted_.front();
    print(reply);
    any_failed_ |= reply.stop == Stop::kError;
    line_bytes_ -= reply.origin.bytes;
    unprinted_.pop_front();
  }
}

void Replies::print(const Reply& reply) const {
  if (style_ == kText) {
    output("\n");
    if (reply.stop == Stop::kContext) note("The context is full. Raise -c for a longer text.");
    return;
  }
  output_json(reply.json(), style_ == kJson ? 2 : -1);
  if (reply.stop == Stop::kError) note(strf("{}:{}: error: {}", path_, reply.origin.line, reply.error));
}

}  // namespace kgen
