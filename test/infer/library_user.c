/* A C program that uses the executor: library_user MODE MODEL.gguf */
#include <kgen_infer.h>
#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, kgen_model_error()), exit(1)))
#define OK(call) EXPECT((call) == KGEN_OK)

static const char* path;
static const int32_t prompt[] = {5, 6, 7};

static kgen_model load(void) {
  kgen_model model;
  OK(kgen_model_load(path, NULL, &model));
  return model;
}

static void generate(kgen_model model, int count, int prints) {
  const kgen_sampling sampling = {.max_tokens = count, .ignore_stop_tokens = 1};
  int64_t request;
  OK(kgen_model_submit(model, prompt, 3, &sampling, &request));
  for (size_t pending = 1, made; pending > 0;) {
    const kgen_output* outputs;
    OK(kgen_model_step(model, &outputs, &made, &pending));
    EXPECT(made == 1 && outputs->request == request && (outputs->stop == KGEN_STOP_LENGTH) == (--count == 0));
    if (prints) printf("%d ", outputs->token);
  }
}

static void* load_and_free(void* times) {
  for (int i = 0; i < *(int*)times; i++) OK(kgen_model_release(load()));
  return NULL;
}

static void threads(void) {
  kgen_model model = load();
  pthread_t other;
  int times = 5;
  pthread_create(&other, NULL, load_and_free, &times);
  generate(model, 40, 1);
  pthread_join(other, NULL);
  OK(kgen_model_release(model));
}

static void calls(void) {
  kgen_model model = load();
  kgen_model_info info;
  OK(kgen_model_describe(model, &info));
  EXPECT(info.vocabulary == 260 && info.context == 512);
  const int32_t* tokens;
  size_t count, pending;
  OK(kgen_model_tokenize(model, "a", 1, KGEN_NO_BOS, &tokens, &count));
  EXPECT(count == 2 && tokens[1] == 'a' + 4);
  const kgen_message message = {"user", "hi"};
  OK(kgen_model_chat_prompt(model, &message, 1, &tokens, &count));
  EXPECT(tokens[0] == 0 && tokens[1] == 1);

  int64_t request;
  const kgen_output* outputs;
  static float logits[3][260];
  OK(kgen_model_submit(model, prompt, 3, NULL, &request));
  OK(kgen_model_step(model, &outputs, &count, &pending));
  const int32_t first = outputs->token;
  OK(kgen_model_step(model, &outputs, &count, &pending));
  EXPECT(kgen_model_logits(model, prompt, 3, logits[0]) == KGEN_INVALID_ARGUMENT);
  OK(kgen_model_cancel(model, request));
  EXPECT(kgen_model_cancel(model, request) == KGEN_INVALID_ARGUMENT);
  OK(kgen_model_logits(model, prompt, 3, logits[0]));
  for (int i = 0; i < 260; i++) EXPECT(logits[2][i] <= logits[2][first]);

  OK(kgen_model_release(model));
  EXPECT(kgen_model_describe(model, &info) == KGEN_INVALID_ARGUMENT);
  EXPECT(kgen_model_load("missing.gguf", NULL, &model) != KGEN_OK && strstr(kgen_model_error(), "missing.gguf"));
  puts("ok");
}

/* What a request gave when it ran alone. */
struct Reply {
  int32_t tokens[64];
  int count;
  char text[256];
  kgen_stop stop;
};

static struct Reply reply_to(kgen_model model, const int32_t* tokens, size_t count, const kgen_sampling* sampling) {
  struct Reply reply = {0};
  int64_t request;
  OK(kgen_model_submit(model, tokens, count, sampling, &request));
  for (size_t pending = 1, made; pending > 0;) {
    const kgen_output* output;
    OK(kgen_model_step(model, &output, &made, &pending));
    if (made == 0) continue;
    reply.tokens[reply.count++] = output->token;
    strcat(reply.text, output->text);
    reply.stop = output->stop;
  }
  return reply;
}

static int writes(kgen_model model, kgen_sampling sampling, const char* text) {
  return strcmp(reply_to(model, prompt, 3, &sampling).text, text) == 0;
}

static int is_refused(kgen_model model, kgen_sampling sampling, const char* cause) {
  int64_t request;
  return kgen_model_submit(model, prompt, 3, &sampling, &request) == KGEN_INVALID_ARGUMENT &&
         strstr(kgen_model_error(), cause);
}

static void sampling(void) {
  kgen_model model = load();
  /* The model's own logits are within a few units of 0, so these decide every token. */
  const kgen_logit_bias biases[] = {{'a' + 4, 100}, {'b' + 4, 70}, {'a' + 4, -INFINITY}};
  const kgen_sampling biased = {.max_tokens = 4, .logit_biases = biases, .logit_bias_count = 2};
  EXPECT(writes(model, biased, "aaaa"));
  kgen_sampling changed = biased;
  changed.logit_bias_count = 3;
  EXPECT(writes(model, changed, "bbbb"));
  changed = biased;
  changed.frequency_penalty = 20;
  EXPECT(writes(model, changed, "aaba"));
  changed = biased;
  changed.presence_penalty = 50;
  EXPECT(writes(model, changed, "abaa"));
  changed.repeat_last_n = 1;
  EXPECT(writes(model, changed, "abab"));
  changed.stop_strings = (const char*[]){"x", "ba"};
  changed.stop_string_count = 2;
  const struct Reply cut = reply_to(model, prompt, 3, &changed);
  EXPECT(cut.stop == KGEN_STOP_STRING && cut.count == 3 && strcmp(cut.text, "a") == 0);

  EXPECT(is_refused(model, (kgen_sampling){.stop_string_count = 1}, "stop_strings"));
  EXPECT(is_refused(model, (kgen_sampling){.logit_bias_count = -1}, "logit_bias_count"));
  EXPECT(is_refused(model, (kgen_sampling){.top_logprobs = 21}, "0 to 20"));
  OK(kgen_model_release(model));
  puts("ok");
}

static kgen_output_details last_details(void) {
  kgen_output_details details;
  OK(kgen_model_output_details(0, &details));
  return details;
}

static void details(void) {
  kgen_model model = load();
  static float logits[3][260];
  OK(kgen_model_logits(model, prompt, 3, logits[0]));
  double sum = 0;
  for (int i = 0; i < 260; i++) sum += exp(logits[2][i]);
  const int32_t token = reply_to(model, prompt, 3, &(kgen_sampling){.max_tokens = 1, .top_logprobs = 2}).tokens[0];
  kgen_output_details got = last_details();
  EXPECT(got.chosen->token == token && fabs(got.chosen->logprob - logits[2][token] + log(sum)) < 0.01);
  EXPECT(got.top_logprob_count == 2 && got.top_logprobs[0].token == token && got.error[0] == 0);
  EXPECT(got.top_logprobs[1].logprob < got.top_logprobs[0].logprob);
  reply_to(model, prompt, 3, &(kgen_sampling){.max_tokens = 1, .logprobs = 1});
  EXPECT(last_details().chosen && last_details().top_logprob_count == 0);
  EXPECT(kgen_model_output_details(1, &got) == KGEN_INVALID_ARGUMENT);

  int32_t tokens[80];
  for (int i = 0; i < 80; i++) tokens[i] = 10 + i;
  reply_to(model, tokens, 80, &(kgen_sampling){.max_tokens = 1});
  EXPECT(last_details().cached_tokens == 0 && !last_details().chosen);
  reply_to(model, tokens, 80, &(kgen_sampling){.max_tokens = 1});
  EXPECT(last_details().cached_tokens == 64);
  reply_to(model, tokens, 80, &(kgen_sampling){.max_tokens = 1, .no_prefix_sharing = 1});
  EXPECT(last_details().cached_tokens == 0);

  kgen_counts counts;
  OK(kgen_model_counts(model, &counts));
  EXPECT(counts.running == 0 && counts.used_pages == 0 && counts.cached_pages == 1 && counts.free_pages == 7);
  EXPECT(counts.generated_tokens == 5 && counts.cached_tokens == 64 && counts.read_tokens == 2 * 3 + 3 * 80 - 64);
  OK(kgen_model_release(model));
  puts("ok");
}

/* For a model whose embedding of token 77 is NaN. */
static void faults(void) {
  kgen_model model;
  EXPECT(kgen_model_load(path, &(kgen_model_options){.sequences = 257}, &model) == KGEN_INVALID_ARGUMENT);
  OK(kgen_model_load(path, &(kgen_model_options){.sequences = 256, .context = 256 * 64}, &model));
  const kgen_sampling one = {.max_tokens = 1, .ignore_stop_tokens = 1};
  const int32_t bad = 77;
  int64_t failing, other;
  OK(kgen_model_submit(model, &bad, 1, &one, &failing));
  for (int i = 0; i < 255; i++) OK(kgen_model_submit(model, prompt, 1, &one, &other));
  const kgen_output* outputs;
  size_t count, pending;
  OK(kgen_model_step(model, &outputs, &count, &pending));
  EXPECT(count == 256 && pending == 0);
  for (size_t i = 0; i < count; i++) {
    kgen_output_details details;
    OK(kgen_model_output_details(i, &details));
    const int fails = outputs[i].request == failing;
    EXPECT(outputs[i].stop == (fails ? KGEN_STOP_ERROR : KGEN_STOP_LENGTH) && (details.error[0] != 0) == fails);
  }

  OK(kgen_model_submit(model, &bad, 1, &one, &failing));
  EXPECT(kgen_model_step(model, &outputs, &count, &pending) == KGEN_INVALID_ARTIFACT);
  EXPECT(count == 1 && pending == 0 && outputs->stop == KGEN_STOP_ERROR && outputs->token == -1);
  EXPECT(strstr(last_details().error, "logit of token") && strcmp(last_details().error, kgen_model_error()) == 0);
  EXPECT(reply_to(model, prompt, 3, &one).stop == KGEN_STOP_LENGTH);
  OK(kgen_model_release(model));
  puts("ok");
}

/* A program that was compiled against an earlier header passes this layout. */
static void earlier_layout(void) {
  const struct {
    int64_t max_tokens;
    float temperature;
    int top_k;
    float top_p, min_p, repeat_penalty;
    int ignore_stop_tokens;
    uint64_t seed;
    int64_t reserved[8];
  } earlier = {.max_tokens = 8, .temperature = 0.5F, .top_k = 9, .repeat_penalty = 2, .seed = 3};
  kgen_sampling sampling;
  _Static_assert(sizeof earlier == sizeof sampling, "kgen_sampling cannot grow");
  memcpy(&sampling, &earlier, sizeof sampling);
  kgen_model model = load();
  const struct Reply reply = reply_to(model, prompt, 3, &sampling);
  for (int i = 0; i < reply.count; i++) printf("%d ", reply.tokens[i]);
  OK(kgen_model_release(model));
}

struct Use {
  int64_t host, device_free;
};

static struct Use in_use(void) {
  uint64_t free_bytes;
  OK(kgen_device_trim(NULL));
  OK(kgen_device_memory(NULL, &free_bytes, NULL));
  const struct mallinfo2 heap = mallinfo2();
  return (struct Use){(int64_t)(heap.uordblks + heap.hblkhd), (int64_t)free_bytes};
}

static void expect_flat(const char* what, struct Use before) {
  const struct Use after = in_use();
  fprintf(stderr, "%s: host %+ld bytes, device %+ld\n", what, after.host - before.host,
          before.device_free - after.device_free);
  EXPECT(after.host - before.host < 200000 && after.device_free >= before.device_free);
}

static void leaks(void) {
  kgen_model model = load();
  int times = 110;  // The driver keeps 2 MiB more, once, somewhere within the first hundred loads.
  load_and_free(&times);
  generate(model, 250, 0);
  generate(model, 250, 0);
  struct Use before = in_use();
  for (int i = 0; i < 100; i++) generate(model, 100, 0);
  expect_flat("10,000 tokens", before);
  before = in_use();
  times = 100;
  load_and_free(&times);
  expect_flat("100 loads", before);
  OK(kgen_model_release(model));
  puts("ok");
}

int main(int count, char** arguments) {
  if (count != 3) return 2;
  path = arguments[2];
  const struct {
    const char* name;
    void (*run)(void);
  } modes[] = {{"threads", threads}, {"calls", calls},   {"sampling", sampling},
               {"details", details}, {"faults", faults}, {"earlier_layout", earlier_layout},
               {"leaks", leaks}};
  for (size_t i = 0; i < sizeof modes / sizeof *modes; i++) {
    if (strcmp(arguments[1], modes[i].name) != 0) continue;
    modes[i].run();
    return 0;
  }
  return 2;
}
