#include "tools/serve/completions.h"

#include <utility>

namespace kgen {
namespace {

double seconds(std::chrono::steady_clock::duration time) { return std::chrono::duration<double>(time).count(); }

}  // namespace

bool Completions::expect_room(ExchangeId exchange, int64_t choices) {
  if (places_taken_ + choices <= capacity_) return true;
  ApiError error{
      .status = 429,
      .message =
          strf("the queue is full, with {} of {} places taken. Try again later, or raise the server's --max-queue",
               places_taken_, capacity_)};
  if (choices > capacity_)
    error = {.message = strf(
                 "the request has {} choices, and the queue holds {}. Lower 'n', or raise the server's --max-queue",
                 choices, capacity_),
             .param = "n"};
  parts_.http.respond(exchange, error.response());
  return false;
}

void Completions::on_worker(ExchangeId exchange, std::function<Sequel()> work) {
  places_taken_++;
  parts_.workers.post([this, exchange, work = std::move(work)] {
    Sequel sequel;
    try {
      sequel = work();
    } catch (...) {
      sequel = [this, exchange, error = ApiError::current()] { parts_.http.respond(exchange, error.response()); };
    }
    parts_.http.post([this, sequel = std::move(sequel)] {
      places_taken_--;
      sequel();
    });
  });
}

void Completions::respond_later(ExchangeId exchange, std::function<std::string()> make_body) {
  if (!expect_room(exchange, 1)) return;
  on_worker(exchange, [this, exchange, make_body = std::move(make_body)]() -> Sequel {
    return [this, exchange, response = HttpResponse{.body = make_body()}] { parts_.http.respond(exchange, response); };
  });
}

void Completions::start(ExchangeId exchange, Endpoint endpoint, std::string body) {
  if (!expect_room(exchange, 1)) return;
  const Reply::Time arrival = std::chrono::steady_clock::now();
  on_worker(exchange, [this, exchange, endpoint, arrival, body = std::move(body)]() -> Sequel {
    const OpenAiRequest request = read_openai_request(endpoint, body, parts_.model.defaults());
    std::vector<PreparedChoice> choices = parts_.model.prepare(request);
    Open open{.reply = std::make_shared<Reply>(parts_.model, request, choices), .arrival = arrival};
    std::vector<Request> requests;
    for (PreparedChoice& choice : choices) requests.push_back(std::move(choice.request));
    return [this, exchange, open = std::move(open), requests = std::move(requests)]() mutable {
      submit(exchange, std::move(open), std::move(requests));
    };
  });
}

void Completions::submit(ExchangeId exchange, Open open, std::vector<Request> requests) {
  if (failure_) return parts_.http.respond(exchange, failure_->response());
  if (!parts_.http.is_open(exchange) || !expect_room(exchange, std::ssize(requests))) return;
  places_taken_ += std::ssize(requests);
  open.reply->start(std::chrono::steady_clock::now());
  open_.emplace(exchange, std::move(open));
  parts_.engine.submit(exchange, std::move(requests));
}

void Completions::deliver(PassOutputs pass) {
  for (auto& [choice, output] : pass.outputs) {
    try {
      take(choice, std::move(output), pass.time);
    } catch (...) {
      fail(choice.exchange, ApiError::current());
    }
  }
}

void Completions::take(ChoiceId choice, Output output, Reply::Time time) {
  const auto found = open_.find(choice.exchange);
  if (found == open_.end() || found->second.reply->has_ended(choice.index)) return;
  if (output.stop == Stop::kError) return fail(choice.exchange, {.status = 500, .message = output.error});

  Open& open = found->second;
  const bool generator_goes_on = output.stop == Stop::kNone;
  const std::string events = open.reply->add(choice.index, std::move(output), time);
  if (open.reply->has_ended(choice.index)) {
    places_taken_--;
    if (generator_goes_on) parts_.engine.cancel(choice);
  }
  parts_.http.stream(choice.exchange, events);
  if (!std::exchange(open.has_output, true)) parts_.metrics.first_token.add(seconds(time - open.arrival));
  if (!open.reply->is_whole()) return;
  parts_.metrics.whole_reply.add(seconds(time - open.arrival));
  finish(choice.exchange);
}

void Completions::finish(ExchangeId exchange) {
  const std::shared_ptr<Reply> reply = open_.at(exchange).reply;
  if (reply->streams()) {
    parts_.http.end_stream(exchange, 200);
  } else if (reply->has_scores()) {
    // Its last choice has just given up a place, so there is room.
    respond_later(exchange, [reply] { return reply->body(); });
  } else {
    parts_.http.respond(exchange, {.body = reply->body()});
  }
  open_.erase(exchange);
}

void Completions::fail(ExchangeId exchange, const ApiError& error) {
  const Open& open = open_.at(exchange);
  if (open.reply->streams() && open.has_output) {
    parts_.http.stream(exchange, error.event());
    parts_.http.end_stream(exchange, error.status);
  } else {
    parts_.http.respond(exchange, error.response());
  }
  drop(exchange);
}

void Completions::drop(ExchangeId exchange) {
  const auto open = open_.extract(exchange);
  if (!open) return;
  const Reply& reply = *open.mapped().reply;
  for (size_t i = 0; i < reply.choices(); i++) {
    if (reply.has_ended(i)) continue;
    places_taken_--;
    parts_.engine.cancel({.exchange = exchange, .index = i});
  }
}

void Completions::fail_all(const ApiError& error) {
  failure_ = error;
  while (!open_.empty()) fail(open_.begin()->first, error);
}

}  // namespace kgen
