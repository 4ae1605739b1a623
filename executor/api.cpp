// The C API.
#include <kgen_infer.h>

#include <mutex>
#include <utility>

#include "executor/generator.h"

using namespace kgen;

namespace {

// Programs that were compiled against an earlier header have these sizes in them.
static_assert(sizeof(kgen_sampling) == 104 && sizeof(kgen_output) == 32);

std::optional<Tokenizer> usable_tokenizer(const GgufFiles& files) {
  return Tokenizer::is_usable(files) ? std::optional<Tokenizer>(std::in_place, files) : std::nullopt;
}

struct Loaded {
  Loaded(const char* path, const ModelOptions& options)
      : model(path),
        words(usable_tokenizer(model.files)),
        engine(model, options),
        generator(engine, words ? &*words : nullptr) {}

  /// These two refuse a model that lacks them.
  const Tokenizer& tokenizer() { return words ? *words : words.emplace(model.files); }
  const ChatFormat& format() { return chat ? *chat : chat.emplace(model.files, tokenizer()); }

  std::mutex mutex;
  Model model;
  std::optional<Tokenizer> words;  ///< A model whose tokenizer we lack still takes token ids.
  std::optional<ChatFormat> chat;
  Engine engine;
  Generator generator;
};

/// What a thread's last step gave. The three lists have an item for each output.
struct Step {
  std::vector<Output> outputs;
  std::vector<kgen_output> views;
  std::vector<std::vector<kgen_logprob>> logprobs;  ///< The chosen token's, and then those of the likeliest.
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
thread_local Step last_step;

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

size_t count_of(int count, const char* name) {
  if (count < 0) refuse("{} is {}. Give 0 or more", name, count);
  return count;
}

Sampling sampling_of(const kgen_sampling& given) {
  Sampling sampling{.temperature = given.temperature,
                    .top_k = given.top_k,
                    .top_p = given.top_p == 0 ? 1 : given.top_p,
                    .min_p = given.min_p,
                    .repeat_penalty = given.repeat_penalty == 0 ? 1 : given.repeat_penalty,
                    .presence_penalty = given.presence_penalty,
                    .frequency_penalty = given.frequency_penalty,
                    .seed = given.seed};
  if (given.repeat_last_n != 0) sampling.penalised_tokens = given.repeat_last_n;
  const size_t biases = count_of(given.logit_bias_count, "logit_bias_count");
  for (const kgen_logit_bias& entry : list_of(given.logit_biases, biases, "logit_biases"))
    sampling.biases[entry.token] += entry.bias;
  return sampling;
}

Request request_of(std::span<const Token> prompt, const kgen_sampling& given, const std::optional<Tokenizer>& words) {
  if (given.max_tokens < 0) refuse("max_tokens is {}. Give a positive number, or 0 for no limit", given.max_tokens);
  Request request{.prompt = {prompt.begin(), prompt.end()},
                  .limit = given.max_tokens == 0 ? -1 : given.max_tokens,
                  .sampling = sampling_of(given),
                  .shares_prefix = given.no_prefix_sharing == 0};
  if (given.logprobs != 0 || given.top_logprobs != 0) request.alternatives = given.top_logprobs;
  const size_t strings = count_of(given.stop_string_count, "stop_string_count");
  for (const char* string : list_of(given.stop_strings, strings, "stop_strings"))
    request.stop_strings.emplace_back(required(string, "an item of stop_strings"));
  if (words && given.ignore_stop_tokens == 0) request.stop_tokens = words->stop_tokens();
  if (words) request.banned_tokens = words->suppressed_tokens();
  return request;
}

Step step_of(std::vector<Output> outputs) {
  Step step{.outputs = std::move(outputs)};
  for (const Output& output : step.outputs) {
    step.views.push_back({.request = output.request,
                          .token = output.token,
                          .stop = static_cast<kgen_stop>(output.stop),
                          .text = output.text.c_str(),
                          .text_bytes = output.text.size()});
    std::vector<kgen_logprob>& logprobs = step.logprobs.emplace_back();
    if (!output.log_probabilities) continue;
    logprobs.push_back({.token = output.token, .logprob = output.log_probabilities->chosen});
    for (const LogProbabilities::Alternative& other : output.log_probabilities->likeliest)
      logprobs.push_back({.token = other.token, .logprob = other.value});
  }
  return step;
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
                          .graphs = o.no_graphs == 0,
                          .interactive = true};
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
    result = *m.format().prompt(conversation);
    hand_out(result, tokens, count);
  });
}

kgen_status kgen_model_submit(kgen_model model, const int32_t* prompt, size_t count, const kgen_sampling* sampling,
                              int64_t* request) {
  return with_model(model, [&](Loaded& m) {
    const std::span tokens = list_of(prompt, count, "prompt");
    required(request, "request");
    *request = m.generator.submit(request_of(tokens, sampling ? *sampling : kgen_sampling{}, m.words));
  });
}

kgen_status kgen_model_cancel(kgen_model model, int64_t request) {
  return with_model(model, [&](Loaded& m) { m.generator.cancel(request); });
}

kgen_status kgen_model_step(kgen_model model, const kgen_output** outputs, size_t* count, size_t* pending) {
  return with_model(model, [&](Loaded& m) {
    // A step that throws leaves its caller with no outputs, and nothing pending.
    last_step = {};
    hand_out(last_step.views, outputs, count);
    *required(pending, "pending") = 0;
    last_step = step_of(m.generator.step());
    // While a stream is being captured, the driver refuses some calls from the program's other code.
    m.engine.finish_captures();
    hand_out(last_step.views, outputs, count);
    *pending = m.generator.pending();
    // A caller with one request may look only at the status.
    const auto failed = [](const Output& output) { return output.stop == Stop::kError; };
    if (*count > 0 && *pending == 0 && std::ranges::all_of(last_step.outputs, failed))
      throw Error(Fault::kInvalidArtifact, last_step.outputs[0].error);
  });
}

kgen_status kgen_model_output_details(size_t index, kgen_output_details* details) {
  return guarded([&] {
    if (index >= last_step.outputs.size())
      refuse("there is no output {}, since this thread's last step gave {}. Ask for one of those", index,
             last_step.outputs.size());
    const Output& output = last_step.outputs[index];
    *required(details, "details") = {.cached_tokens = output.cached_tokens, .error = output.error.c_str()};
    const std::vector<kgen_logprob>& logprobs = last_step.logprobs[index];
    if (logprobs.empty()) return;
    details->chosen = logprobs.data();
    details->top_logprobs = logprobs.data() + 1;
    details->top_logprob_count = logprobs.size() - 1;
  });
}

kgen_status kgen_model_counts(kgen_model model, kgen_counts* counts) {
  return with_model(model, [&](const Loaded& m) {
    const Generator::Counts now = m.generator.counts();
    *required(counts, "counts") = {.running = now.running,
                                   .waiting = now.waiting,
                                   .used_pages = now.used_pages,
                                   .cached_pages = now.cached_pages,
                                   .free_pages = now.free_pages,
                                   .passes = now.passes,
                                   .read_tokens = now.read_tokens,
                                   .cached_tokens = now.cached_tokens,
                                   .generated_tokens = now.generated_tokens,
                                   .preemptions = now.preemptions};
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
