/* A C program that uses the executor: library_user threads|calls|leaks MODEL.gguf */
#include <kgen_infer.h>
#include <malloc.h>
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
  (arguments[1][0] == 't' ? threads : arguments[1][0] == 'c' ? calls : leaks)();
  return 0;
}
