#include "tools/serve/http.h"

#include <sys/resource.h>

#include <map>
#include <set>
#include <sstream>
#include <utility>

// Boost 1.74 uses <utility> without including it, so it comes last.
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>

#include "support/error.h"

namespace kgen {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using Clock = std::chrono::steady_clock;
using ErrorCode = boost::system::error_code;

constexpr size_t kMostHeaderBytes = size_t{32} << 10;
constexpr size_t kReadBytes = size_t{16} << 10;
/// Of the bodies of all requests that are under way.
constexpr size_t kMostHeldBytes = size_t{1} << 30;
/// Of a stream, which its client has yet to read.
constexpr size_t kMostBacklogBytes = size_t{8} << 20;
/// Connections past the limit that are told why they are refused. Any more are closed without a word.
constexpr size_t kMostTurnedAway = 64;
constexpr std::chrono::seconds kLinger(2);
constexpr std::chrono::milliseconds kSweepPeriod(250);
constexpr Clock::time_point kNever = Clock::time_point::max();

std::string text_of(boost::beast::string_view view) { return {view.data(), view.size()}; }

/// The usual soft limit is 1,024 files, and each connection is one.
void allow_many_files() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

/// Of several addresses it takes one of IPv4, which is what most clients try for "localhost".
tcp::endpoint resolve(asio::io_context& context, const std::string& host, int port) {
  ErrorCode error;
  const auto found = tcp::resolver(context).resolve(host, std::to_string(port), tcp::resolver::numeric_service, error);
  if (error || host.empty() || found.empty())
    refuse("--host is '{}', which names no address. Give one of this machine's, such as 127.0.0.1", printable(host));
  for (const auto& entry : found)
    if (entry.endpoint().address().is_v4()) return entry.endpoint();
  return found.begin()->endpoint();
}

std::string url_of(const tcp::endpoint& endpoint) {
  std::ostringstream text;
  text << "http://" << endpoint;
  return text.str();
}

}  // namespace

struct HttpServer::State {
  void listen(const tcp::endpoint& endpoint);
  void accept();
  void admit(tcp::socket socket);
  void sweep();
  void stop();
  Connection* find(ExchangeId exchange) const {
    const auto found = exchanges.find(exchange);
    return found == exchanges.end() ? nullptr : found->second;
  }

  HttpLimits limits;
  std::string url;
  bool is_loopback = false;
  HttpHandler* handler = nullptr;

  asio::io_context context{1};
  tcp::acceptor acceptor{context};
  asio::steady_timer sweeper{context};
  asio::signal_set signals{context};

  std::set<std::shared_ptr<Connection>> connections;
  std::map<ExchangeId, Connection*> exchanges;
  ExchangeId last_exchange = 0;
  size_t held_bytes = 0;
  Clock::time_point stop_time = kNever;
  bool is_accepting = false;
  bool is_stopping = false;
};

/// It reads even while a request is being answered, since that is how it learns that the client has left.
class HttpServer::Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(State& server, tcp::socket socket) : server_(server), socket_(std::move(socket)) {}

  void start() {
    await_request();
    read();
  }

  /// Answers with an error, and closes, since the rest of the input cannot be trusted to start a request.
  void turn_away(int status, const std::string& message) {
    keeps_alive_ = false;
    if (exchange_ == 0) begin_exchange();
    respond(server_.handler->refusal(status, message));
  }

  void respond(const HttpResponse& response) {
    http::response_header<> head = head_for(response.status, response.content_type);
    head.set(http::field::content_length, std::to_string(response.body.size()));
    for (const auto& [name, value] : response.headers) head.set(name, value);
    queue_head(head);
    if (!omits_body_) queued_ += response.body;
    finish(response.status);
  }

  void stream(std::string_view events) {
    if (events.empty()) return;
    if (queued_.size() + sending_.size() - sent_ > kMostBacklogBytes) return close();
    if (phase_ == Phase::kAnswering) begin_stream();
    if (takes_chunks_) queued_ += strf("{:x}\r\n", events.size());
    queued_ += events;
    if (takes_chunks_) queued_ += "\r\n";
    write();
  }

  void end_stream(int status) {
    if (takes_chunks_) queued_ += "0\r\n\r\n";
    finish(status);
  }

  void check_deadline(Clock::time_point now) {
    if (now > write_deadline_) return close();
    if (now <= read_deadline_) return;
    if (phase_ != Phase::kHead && phase_ != Phase::kBody) return close();
    turn_away(408, strf("the request was not whole after {} s. Send it faster, or raise the server's --timeout",
                        server_.limits.timeout_seconds));
  }

  void close_if_idle() {
    if (phase_ == Phase::kIdle) close();
  }

 private:
  enum class Phase : uint8_t {
    kIdle,       ///< No byte of the next request has come.
    kHead,       ///< The request's headers are arriving,
    kBody,       ///< and then its body.
    kAnswering,  ///< The handler has it.
    kStreaming,  ///< The handler has begun a stream.
    kFlushing,   ///< The response is whole, and is being sent.
    kLingering,  ///< All is sent. To close with unread input would reset the connection, and lose the response.
    kClosed,
  };

  Clock::time_point next_deadline() const {
    return Clock::now() + std::chrono::seconds(server_.limits.timeout_seconds);
  }

  void await_request() {
    phase_ = Phase::kIdle;
    read_deadline_ = next_deadline();
    omits_body_ = false;
    parser_.emplace();
    parser_->header_limit(kMostHeaderBytes);
    parser_->body_limit(server_.limits.body_bytes);
  }

  void read() {
    // A client that sends request after request without waiting is read no further until their turn comes.
    if (is_reading_ || phase_ == Phase::kClosed || input_.size() > kMostHeaderBytes) return;
    is_reading_ = true;
    socket_.async_read_some(asio::buffer(block_), [self = shared_from_this()](ErrorCode error, size_t bytes) {
      self->is_reading_ = false;
      if (error) return self->close();
      if (self->phase_ != Phase::kLingering) self->input_.append(self->block_.data(), bytes);
      self->parse();
      self->read();
    });
  }

  void parse() {
    if (phase_ == Phase::kIdle && !input_.empty()) {
      phase_ = Phase::kHead;
      read_deadline_ = next_deadline();
    }
    while ((phase_ == Phase::kHead || phase_ == Phase::kBody) && !input_.empty()) {
      ErrorCode error;
      const size_t used = parser_->put(asio::buffer(input_), error);
      input_.erase(0, used);
      if (error == http::error::need_more && input_.size() <= kMostHeaderBytes) return;
      if (error) return turn_away_for(error);
      if (phase_ == Phase::kHead && parser_->is_header_done()) take_head();
      if (phase_ == Phase::kBody) take_body();
    }
  }

  void turn_away_for(const ErrorCode& error) {
    if (error == http::error::body_limit)
      return turn_away(413, strf("the body is past the limit of {} MiB. Shorten it", server_.limits.body_bytes >> 20));
    if (error == http::error::header_limit || error == http::error::need_more)
      return turn_away(431, strf("the headers are past the limit of {} KiB. Send fewer", kMostHeaderBytes >> 10));
    turn_away(400, strf("this is not HTTP/1.1: {}. Use a URL that starts with http://", error.message()));
  }

  void take_head() {
    const auto& message = parser_->get();
    const std::string target = text_of(message.target());
    omits_body_ = message.method() == http::verb::head;
    takes_chunks_ = message.version() >= 11;
    keeps_alive_ = takes_chunks_ && message.keep_alive();
    request_ = {.method = omits_body_ ? "GET" : text_of(message.method_string()),
                .path = target.substr(0, target.find('?')),
                .authorization = text_of(message[http::field::authorization])};
    begin_exchange();
    if (const std::optional<HttpResponse> response = server_.handler->screen(request_)) {
      keeps_alive_ = keeps_alive_ && parser_->is_done();
      return respond(*response);
    }
    if (message.count(http::field::transfer_encoding) > 0 && !parser_->chunked())
      return turn_away(400, "the Transfer-Encoding is not 'chunked'. Use that, or give a Content-Length");
    phase_ = Phase::kBody;
    if (takes_chunks_ && !parser_->is_done() && lower_case(text_of(message[http::field::expect])) == "100-continue") {
      queued_ += "HTTP/1.1 100 Continue\r\n\r\n";
      write();
    }
  }

  void take_body() {
    std::string& body = parser_->get().body();
    server_.held_bytes += body.size() - std::exchange(held_bytes_, body.size());
    if (!body.empty() && server_.held_bytes > kMostHeldBytes)
      return turn_away(503, strf("the open requests have over {} MiB in all. Try again later", kMostHeldBytes >> 20));
    if (!parser_->is_done()) return;
    phase_ = Phase::kAnswering;
    read_deadline_ = kNever;
    request_.body = std::move(body);
    server_.handler->handle(exchange_, std::exchange(request_, {}));
  }

  void begin_exchange() {
    exchange_ = ++server_.last_exchange;
    server_.exchanges[exchange_] = this;
  }

  void end_exchange(int status) {
    if (exchange_ == 0) return;
    server_.exchanges.erase(exchange_);
    server_.held_bytes -= std::exchange(held_bytes_, 0);
    parser_.reset();
    asio::post(server_.context, [handler = server_.handler, exchange = std::exchange(exchange_, 0), status] {
      handler->ended(exchange, status);
    });
  }

  http::response_header<> head_for(int status, const std::string& content_type) const {
    http::response_header<> head;
    head.result(status);
    head.set(http::field::content_type, content_type);
    if (!keeps_alive_ || server_.is_stopping) head.set(http::field::connection, "close");
    return head;
  }

  void queue_head(const http::response_header<>& head) {
    std::ostringstream text;
    text << head;
    queued_ += text.str();
  }

  void begin_stream() {
    phase_ = Phase::kStreaming;
    http::response_header<> head = head_for(200, "text/event-stream");
    head.set(http::field::cache_control, "no-cache");
    // Without this, nginx would collect the events before it passed them on.
    head.set("X-Accel-Buffering", "no");
    if (takes_chunks_) head.set(http::field::transfer_encoding, "chunked");
    queue_head(head);
  }

  void finish(int status) {
    end_exchange(status);
    phase_ = Phase::kFlushing;
    read_deadline_ = kNever;
    write();
  }

  void write() {
    if (is_writing_) return;
    if (sent_ == sending_.size()) {
      sending_ = std::exchange(queued_, {});
      sent_ = 0;
    }
    is_writing_ = true;
    write_deadline_ = next_deadline();
    socket_.async_write_some(asio::buffer(sending_) + sent_,
                             [self = shared_from_this()](ErrorCode error, size_t bytes) { self->wrote(error, bytes); });
  }

  void wrote(const ErrorCode& error, size_t bytes) {
    is_writing_ = false;
    write_deadline_ = kNever;
    sent_ += bytes;
    if (error || phase_ == Phase::kClosed) return close();
    if (sent_ < sending_.size() || !queued_.empty()) return write();
    if (phase_ != Phase::kFlushing) return;
    sending_ = std::string();
    sent_ = 0;
    if (keeps_alive_ && !server_.is_stopping) {
      await_request();
      parse();
    } else {
      linger();
    }
    read();
  }

  void linger() {
    phase_ = Phase::kLingering;
    read_deadline_ = Clock::now() + kLinger;
    input_.clear();
    ErrorCode error;
    std::ignore = socket_.shutdown(tcp::socket::shutdown_send, error);
  }

  void close() {
    if (std::exchange(phase_, Phase::kClosed) == Phase::kClosed) return;
    const std::shared_ptr<Connection> self = shared_from_this();
    end_exchange(kClientLeft);
    ErrorCode error;
    std::ignore = socket_.close(error);
    server_.connections.erase(self);
  }

  State& server_;
  tcp::socket socket_;
  Phase phase_ = Phase::kIdle;
  ExchangeId exchange_ = 0;  ///< 0 between exchanges.

  std::array<char, kReadBytes> block_{};
  std::string input_;  ///< What the parser has yet to take.
  std::optional<http::request_parser<http::string_body>> parser_;
  HttpRequest request_;
  size_t held_bytes_ = 0;
  Clock::time_point read_deadline_ = kNever;
  bool is_reading_ = false;

  std::string sending_;  ///< It must stay in place during a write, so new output goes to `queued_`.
  std::string queued_;
  size_t sent_ = 0;
  Clock::time_point write_deadline_ = kNever;
  bool is_writing_ = false;

  bool keeps_alive_ = false;
  bool takes_chunks_ = false;
  bool omits_body_ = false;
};

void HttpServer::State::listen(const tcp::endpoint& endpoint) {
  try {
    acceptor.open(endpoint.protocol());
    acceptor.set_option(tcp::acceptor::reuse_address(true));
    acceptor.bind(endpoint);
    acceptor.listen();
  } catch (const boost::system::system_error& error) {
    refuse("cannot listen on {}: {}. Choose another --port or --host", url_of(endpoint), error.code().message());
  }
  url = url_of(acceptor.local_endpoint());
  is_loopback = endpoint.address().is_loopback();
}

void HttpServer::State::accept() {
  if (is_accepting || is_stopping) return;
  is_accepting = true;
  acceptor.async_accept([this](ErrorCode error, tcp::socket socket) {
    is_accepting = false;
    // After a failure, such as a lack of files, the next sweep tries again.
    if (error || is_stopping) return;
    admit(std::move(socket));
    accept();
  });
}

void HttpServer::State::admit(tcp::socket socket) {
  const auto most = static_cast<size_t>(limits.connections);
  if (connections.size() >= most + kMostTurnedAway) return;
  ErrorCode error;
  std::ignore = socket.set_option(tcp::no_delay(true), error);
  const auto connection = std::make_shared<Connection>(*this, std::move(socket));
  connections.insert(connection);
  connection->start();
  if (connections.size() > most)
    connection->turn_away(503,
                          strf("the server has {} connections. Try again later, or raise its --max-connections", most));
}

/// One timer serves all deadlines, so that a token costs no call to set one.
void HttpServer::State::sweep() {
  const Clock::time_point now = Clock::now();
  if (now >= stop_time) stop();
  // A connection that closes leaves the set, so the loop takes a copy.
  for (const auto& connection : std::set(connections)) connection->check_deadline(now);
  if (is_stopping && connections.empty()) return signals.cancel();
  accept();
  sweeper.expires_after(kSweepPeriod);
  sweeper.async_wait([this](ErrorCode) { sweep(); });
}

void HttpServer::State::stop() {
  if (std::exchange(is_stopping, true)) return;
  acceptor.close();
  for (const auto& connection : std::set(connections)) connection->close_if_idle();
}

HttpServer::HttpServer(const std::string& host, int port, const HttpLimits& limits)
    : state_(std::make_unique<State>()) {
  allow_many_files();
  state_->limits = limits;
  state_->listen(resolve(state_->context, host, port));
}

HttpServer::~HttpServer() = default;

const std::string& HttpServer::url() const { return state_->url; }

bool HttpServer::is_loopback() const { return state_->is_loopback; }

void HttpServer::run(HttpHandler& handler) {
  state_->handler = &handler;
  state_->sweep();
  state_->context.run();
}

void HttpServer::post(std::function<void()> work) { asio::post(state_->context, std::move(work)); }

void HttpServer::stop(std::chrono::seconds delay) { state_->stop_time = Clock::now() + delay; }

void HttpServer::stop_on_signal(std::function<void()> notice) {
  state_->signals.add(SIGTERM);
  state_->signals.add(SIGINT);
  state_->signals.async_wait([this, notice = std::move(notice)](ErrorCode error, int) {
    if (error) return;
    // This gives the signals their default action again.
    state_->signals.clear();
    state_->stop();
    notice();
  });
}

size_t HttpServer::connections() const { return state_->connections.size(); }

bool HttpServer::is_open(ExchangeId exchange) const { return state_->find(exchange) != nullptr; }

void HttpServer::respond(ExchangeId exchange, const HttpResponse& response) {
  if (Connection* connection = state_->find(exchange)) connection->respond(response);
}

void HttpServer::stream(ExchangeId exchange, std::string_view events) {
  if (Connection* connection = state_->find(exchange)) connection->stream(events);
}

void HttpServer::end_stream(ExchangeId exchange, int status) {
  if (Connection* connection = state_->find(exchange)) connection->end_stream(status);
}

}  // namespace kgen
