// The C API.
#include <kgen_infer.h>

#include <mutex>
#include <utility>

#include "executor/generator.h"
#include "executor/text/chat.h"

using namespace kgen;

namespace {

struct Loaded {
  Loaded(const char* path, const ModelOptions& options) : model(path), engine(model, options), generator(engine) {}

  /// Made at its first use, so that a model whose tokenizer we lack still takes token ids.
  const Tokenizer& tokenizer() {
    if (!words) words.emplace(model.files);
    return *words;
  }

  std::mutex mutex;
  Model model;
  Engine engine;
  Generator generator;
  std::optional<Tokenizer> words;
  std::map<SequenceId, Detokenizer> texts;
};

struct Registry {
  std::mutex mutex;
  std::map<kgen_model, std::shared_ptr<Loaded>> models;
  uintptr_t count = 0;
};

/// Never destroyed: at exit the driver may have gone first.
Registry& registry() {
  static Registry& all = *new Registry;
  return all;
}

thread_local std::string last_error;

kgen_status guarded(const std::function<void()>& body) noexcept {
  const auto failed = [](kgen_status status, const char* text) { return last_error = text, status; };
  try {
    body();
    return KGEN_OK;
  } catch (const Exception& error) {
    return failed(error.status(), error.what());
  } catch (const Error& error) {
    return failed(static_cast<kgen_status>(error.fault()), error.what());
  } catch (const std::bad_alloc&) {
    return failed(KGEN_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return failed(KGEN_INTERNAL_ERROR, error.what());
  }
}

std::shared_ptr<Loaded> resolve(kgen_model model, bool takes = false) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().models.find(model);
  if (found == registry().models.end())
    refuse("the handle is not that of a loaded model. Pass one from kgen_model_load, before its release");
  return takes ? registry().models.extract(found).mapped() : found->second;
}

kgen_status with_model(kgen_model model, const std::function<void(Loaded&)>& body) {
  return guarded([&] {
    const std::shared_ptr<Loaded> loaded = resolve(model);
    const std::scoped_lock lock(loaded->mutex);
    body(*loaded);
  });
}

template <class T>
T* required(T* pointer, const char* name) {
  if (!pointer) refuse("the argument '{}' is null. Pass a valid pointer", name);
  return pointer;
}

template <class T>
std::span<T> list_of(T* items, size_t count, const char* name) {
  return count == 0 ? std::span<T>() : std::span(required(items, name), count);
}

template <class T>
void hand_out(const std::vector<T>& items, const T** start, size_t* count) {
  *required(start, "the result") = items.data();
  *required(count, "count") = items.size();
}

}  // namespace

const char* kgen_model_error() { return last_error.c_str(); }

kgen_status kgen_model_load(const char* path, const kgen_model_options* options, kgen_model* model) {
  return guarded([&] {
    *required(model, "model") = nullptr;
    const kgen_model_options o = options ? *options : kgen_model_options{};
    ModelOptions settings{.device = o.device ? o.device : "",
                          .kernels = o.kernels ? o.kernels : "",
                          .context = o.context,
                          .sequences = o.sequences == 0 ? 1 : o.sequences,
                          .chunk = o.chunk,
                          .cache = o.q8_0_cache != 0 ? DType::kQ8_0 : DType::kF16,
                          .graphs = o.no_graphs == 0};
    if (o.warn) settings.warn = [o](const std::string& text) { o.warn(text.c_str(), o.user); };
    if (o.progress) settings.progress = [o](size_t done, size_t total) { o.progress(done, total, o.user); };
    const auto loaded = std::make_shared<Loaded>(required(path, "path"), settings);
    const std::scoped_lock lock(registry().mutex);
    *model = reinterpret_cast<kgen_model>(++registry().count);
    registry().models[*model] = loaded;
  });
}

kgen_status kgen_model_release(kgen_model model) {
  return guarded([&] {
    if (model) resolve(model, true);
  });
}

kgen_status kgen_model_describe(kgen_model model, kgen_model_info* info) {
  return with_model(model, [&](const Loaded& m) {
    const Network& n = m.engine.network();
    *required(info, "info") = {m.engine.vocabulary(), n.context(), static_cast<uint64_t>(n.weight_bytes()),
                               static_cast<uint64_t>(n.cache_bytes()), static_cast<uint64_t>(n.scratch_bytes())};
  });
}

kgen_status kgen_model_tokenize(kgen_model model, const char* text, size_t bytes, int flags, const int32_t** tokens,
                                size_t* count) {
  return with_model(model, [&](Loaded& m) {
    thread_local std::vector<Token> result;
    result = m.tokenizer().encode(
        {list_of(text, bytes, "text").data(), bytes},
        {.framed = (flags & KGEN_NO_BOS) == 0, .parses_controls = (flags & KGEN_NO_SPECIALS) == 0});
    hand_out(result, tokens, count);
  });
}

kgen_status kgen_model_chat_prompt(kgen_model model, const kgen_message* messages, size_t message_count,
                                   const int32_t** tokens, size_t* count) {
  return with_model(model, [&](Loaded& m) {
    Conversation conversation;
    for (const kgen_message& message : list_of(messages, message_count, "messages"))
      conversation.messages.push_back(
          Conversation::message(required(message.role, "role"), required(message.content, "content")));
    thread_local std::vector<Token> result;
    result = *ChatFormat(m.model.files, m.tokenizer()).prompt(conversation);
    hand_out(result, tokens, count);
  });
}

kgen_status kgen_model_submit(kgen_model model, const int32_t* prompt, size_t count, const kgen_sampling* sampling,
                              int64_t* request) {
  return with_model(model, [&](Loaded& m) {
    const kgen_sampling s = sampling ? *sampling : kgen_sampling{};
    const std::span tokens = list_of(prompt, count, "prompt");
    required(request, "request");
    if (s.max_tokens < 0) refuse("max_tokens is {}. Give a positive number, or 0 for no limit", s.max_tokens);
    const Tokenizer* words = Tokenizer::is_usable(m.model.files) ? &m.tokenizer() : nullptr;
    Request job{.prompt = {tokens.begin(), tokens.end()},
                .limit = s.max_tokens == 0 ? -1 : s.max_tokens,
                .sampling = {.temperature = s.temperature,
                             .top_k = s.top_k,
                             .top_p = s.top_p == 0 ? 1 : s.top_p,
                             .min_p = s.min_p,
                             .repeat_penalty = s.repeat_penalty == 0 ? 1 : s.repeat_penalty,
                             .seed = s.seed}};
    if (words && s.ignore_stop_tokens == 0) job.stop_tokens = words->stop_tokens();
    if (words) job.banned_tokens = words->suppressed_tokens();
    *request = m.generator.submit(std::move(job));
    if (words) m.texts.emplace(*request, Detokenizer(*words, false));
  });
}

kgen_status kgen_model_cancel(kgen_model model, int64_t request) {
  return with_model(model, [&](Loaded& m) { m.generator.cancel(request), m.texts.erase(request); });
}

kgen_status kgen_model_step(kgen_model model, const kgen_output** outputs, size_t* count, size_t* pending) {
  return with_model(model, [&](Loaded& m) {
    thread_local std::vector<kgen_output> results;
    thread_local std::list<std::string> texts;
    results.clear(), texts.clear();
    hand_out(results, outputs, count);
    *required(pending, "pending") = 0;
    std::map<SequenceId, Detokenizer> open = std::exchange(m.texts, {});  // A failure drops them with their requests.
    for (const Generator::Output& output : m.generator.step()) {
      std::string& text = texts.emplace_back();
      if (const auto words = open.find(output.request); words != open.end()) {
        text = words->second.add(output.token);
        if (output.stop != Stop::kNone) text += words->second.finish(), open.erase(words);
      }
      results.push_back({output.request, output.token, static_cast<kgen_stop>(output.stop), text.c_str(), text.size()});
    }
    m.texts = std::move(open);
    hand_out(results, outputs, count);
    *pending = m.generator.pending();
  });
}

kgen_status kgen_model_logits(kgen_model model, const int32_t* tokens, size_t count, float* logits) {
  return with_model(model, [&](Loaded& m) {
    if (!m.generator.idle())
      refuse("{} requests are pending. Finish or cancel them before asking for logits", m.generator.pending());
    m.generator.clear();
    required(logits, "logits");
    m.engine.score(list_of(tokens, count, "tokens"), [&](int64_t index, std::span<const float> row) {
      std::ranges::copy(row, logits + index * m.engine.vocabulary());
    });
  });
}
