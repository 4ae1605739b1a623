// kgen-infer serve
#include <csignal>

#include "tools/serve/server.h"

namespace kgen {
namespace {

class Serve : public Command {
 public:
  void declare(Flags& flags) override {
    load_.declare(flags);
    load_.declare_drafts(flags);
    flags.text("--host", host_, "ADDRESS", "To listen on (127.0.0.1); 0.0.0.0 is every one of this machine's");
    flags.number("--port", port_, 0, 65535, "To listen on (8080); 0 picks a free one");
    flags.list("--api-key", key_lists_, "KEYS", "Clients must send one of these, which have commas between them");
    flags.list("--api-key-file", key_files_, "FILE", "The same, with one key a line");
    flags.text("-a,--alias", alias_, "NAME", "The model's name in replies; the default is its file's");
    flags.number("--parallel", parallel_, 1, kMostSequences, "(-np) Sequences that run at once (32)");
    flags.number("--max-queue", queue_, 0, 1 << 20, "Sequences that may wait beside those (512); more get a 429");
    flags.number("--max-connections", limits_.connections, 1, 1 << 16, "Open at once (1024); more get a 503");
    flags.number("--timeout", limits_.timeout_seconds, 1, 86400,
                 "(-to) Seconds that a client may be idle, take to send a request, or read nothing (60)");
    flags.flag("--jinja,--metrics", always_on_, "For llama-server's scripts: both are always on");
    sampling_.declare(flags);
    chat_.declare(flags);
    flags.example(
        "kgen-infer serve model.gguf -c 32768\n"
        R"(curl 127.0.0.1:8080/v1/chat/completions -d '{"messages": [{"role": "user", "content": "Hello"}]}')"
        "\n \nThe sampling flags are the defaults for requests.");
  }

  ExitStatus run() override {
    // The reader of the log may go away, and the clients are still there.
    std::signal(SIGPIPE, SIG_IGN);
    const ApiKeys keys(key_lists_, key_files_);
    HttpServer http(host_, static_cast<int>(port_), limits_);
    if (!http.is_loopback() && keys.empty())
      warn(strf("{} is open to other machines, and takes requests from anyone. Give --api-key", http.url()));
    const Model model(load_.path);
    ServedModel served(model, alias_, chat_, sampling_);
    if (!served.chat_lack().empty()) warn("chats will be refused, since " + served.chat_lack());
    load_.options.sequences = parallel_;
    load_.options.interactive = true;
    Server server(http, served, keys, parallel_ + queue_);
    server.run([&] { return load_.load(model); });
    load_.take_profile(server.engine());
    load_.report_profiles();
    return kDone;
  }

 private:
  LoadFlags load_;
  SamplingFlags sampling_;
  ChatFlags chat_;
  std::string host_ = "127.0.0.1";
  int64_t port_ = 8080;
  std::vector<std::string> key_lists_;
  std::vector<std::string> key_files_;
  std::string alias_;
  int64_t parallel_ = 32;
  int64_t queue_ = 512;
  HttpLimits limits_ = {.body_bytes = kMostRequestBytes};
  bool always_on_ = false;
};

}  // namespace

std::unique_ptr<Command> serve_command() { return std::make_unique<Serve>(); }

}  // namespace kgen
