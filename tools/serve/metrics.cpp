#include "tools/serve/metrics.h"

namespace kgen {
namespace {

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return strf("# HELP kgen_{0} {1}\n# TYPE kgen_{0} {2}\n", name, help, type);
}

/// By Prometheus' convention, the name of a counter ends in "_total".
std::string number(std::string_view name, auto value, std::string_view help) {
  return heading(name, name.ends_with("_total") ? "counter" : "gauge", help) + strf("kgen_{} {}\n", name, value);
}

}  // namespace

void Histogram::add(double seconds) {
  for (size_t i = 0; i < kBounds.size(); i++)
    if (seconds <= kBounds[i]) within_[i]++;
  count_++;
  sum_ += seconds;
}

std::string Histogram::text(std::string_view name, std::string_view help) const {
  std::string lines = heading(name, "histogram", help);
  for (size_t i = 0; i < kBounds.size(); i++)
    lines += strf("kgen_{}_bucket{{le=\"{}\"}} {}\n", name, kBounds[i], within_[i]);
  lines += strf("kgen_{}_bucket{{le=\"+Inf\"}} {}\n", name, count_);
  lines += strf("kgen_{}_sum {}\n", name, sum_);
  lines += strf("kgen_{}_count {}\n", name, count_);
  return lines;
}

std::string Metrics::text(const Generator::Counts& counts, size_t connections) const {
  std::string lines;
  lines += number("sequences_running", counts.running, "Sequences that are being read or generated.");
  lines += number("sequences_waiting", counts.waiting, "Sequences in the queue.");
  lines += number("pages_used", counts.used_pages, "Pages of the cache that sequences hold.");
  lines += number("pages_cached", counts.cached_pages, "Pages that are kept for a prompt that starts the same way.");
  lines += number("pages_free", counts.free_pages, "Pages that hold nothing.");
  lines += number("graphs", counts.graphs, "Shapes of passes that have a CUDA graph.");
  lines += number("connections", connections, "Open connections.");
  lines += number("passes_total", counts.passes, "Passes through the model.");
  lines += number("passes_not_replayed_total", counts.cold_passes, "Passes that had no graph.");
  lines += number("prompt_tokens_read_total", counts.read_tokens, "Tokens of prompts that were read.");
  lines += number("prompt_tokens_cached_total", counts.cached_tokens, "Tokens of prompts that the cache had.");
  lines += number("generated_tokens_total", counts.generated_tokens, "Tokens that were generated.");
  lines += number("preemptions_total", counts.preemptions, "Times that a sequence gave way in a full cache.");
  lines += number("drafted_tokens_total", counts.drafts.drafted, "Tokens that were guessed, and then verified.");
  lines += number("accepted_tokens_total", counts.drafts.accepted, "Those of them that the model drew too.");
  lines += number("acceptance_rate", counts.drafts.rate(), "The share of all drafted tokens that were accepted.");
  lines += heading("requests_total", "counter", "Requests that have ended, by status. 499 is a client that left.");
  for (const auto& [status, count] : requests)
    lines += strf("kgen_requests_total{{status=\"{}\"}} {}\n", status, count);
  lines += first_token.text("time_to_first_token_seconds", "From the end of a request's body to its first token.");
  lines += whole_reply.text("time_to_last_token_seconds", "From the end of a request's body to its last token.");
  return lines;
}

}  // namespace kgen
