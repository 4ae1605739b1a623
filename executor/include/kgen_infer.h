/* kgen's inference executor: a GGUF model and a bundle from `kgen model` in, tokens out.
 *
 * Any thread may call any function; calls on one model take turns. Failures give a status, and kgen_model_error.
 */
#ifndef KGEN_INFER_H
#define KGEN_INFER_H

/* NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C. */

#include <kgen.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kgen_model_handle* kgen_model; /* A checked number, as the runtime's handles are. */

/* The cause and the fix of this thread's last failure in a function of this header. */
KGEN_API const char* kgen_model_error(void);

/* All zero is the default. */
typedef struct kgen_model_options {
  const char* device;  /* As kgen_device_open takes it, or several, as in "cuda:0,cuda:1". */
  const char* kernels; /* A bundle's path. NULL looks beside the model, then in the cache. */
  int64_t context;     /* Tokens of all requests together. 0 is the model's, or what fits. */
  int sequences;       /* Requests that run at once, up to 64. 0 is 1. */
  int chunk;           /* Tokens of one prefill pass, up to 4096. 0 chooses. */
  int q8_0_cache;      /* Else f16. */
  int no_graphs;
  void (*progress)(size_t done, size_t total, void* user); /* While loading; one call at a time, on any thread. */
  void (*warn)(const char* text, void* user);              /* At any time. NULL drops warnings. */
  void* user;
  int64_t reserved[8];
} kgen_model_options;

typedef struct kgen_model_info {
  int64_t vocabulary, context;
  uint64_t weight_bytes, cache_bytes, scratch_bytes; /* On the device. */
  int64_t reserved[8];
} kgen_model_info;

/* `options` may be NULL. Too little memory is KGEN_OUT_OF_MEMORY, before anything is loaded. */
KGEN_API kgen_status kgen_model_load(const char* path, const kgen_model_options* options, kgen_model* model);
/* NULL is allowed. */
KGEN_API kgen_status kgen_model_release(kgen_model model);
KGEN_API kgen_status kgen_model_describe(kgen_model model, kgen_model_info* info);

/* ---- Text. Results belong to the calling thread, and are valid until its next call of the same function. ---- */

enum {
  KGEN_NO_BOS = 1,     /* Neither BOS nor, where the model asks for one, EOS is added. */
  KGEN_NO_SPECIALS = 2 /* Control tokens are ordinary text. */
};
KGEN_API kgen_status kgen_model_tokenize(kgen_model model, const char* text, size_t bytes, int flags,
                                         const int32_t** tokens, size_t* count);

typedef struct kgen_message {
  const char* role; /* "system", "user" or "assistant". */
  const char* content;
} kgen_message;
/* The prompt for the assistant's next turn, through the file's chat template. */
KGEN_API kgen_status kgen_model_chat_prompt(kgen_model model, const kgen_message* messages, size_t message_count,
                                            const int32_t** tokens, size_t* count);

/* ---- Generating ---- */

/* All zero is greedy, until a stop token or a full context. */
typedef struct kgen_sampling {
  int64_t max_tokens; /* 0 is no limit. */
  float temperature;
  int top_k; /* 0 turns each of these four off. */
  float top_p;
  float min_p;
  float repeat_penalty;
  int ignore_stop_tokens; /* They are generated like any other token, and end nothing. */
  uint64_t seed;
  int64_t reserved[8];
} kgen_sampling;

typedef enum kgen_stop { KGEN_STOP_NONE, KGEN_STOP_END, KGEN_STOP_LENGTH, KGEN_STOP_CONTEXT } kgen_stop;

typedef struct kgen_output {
  int64_t request;
  int32_t token;    /* -1 for none, as with a stop token. */
  kgen_stop stop;   /* Other than KGEN_STOP_NONE, this is the request's last output. */
  const char* text; /* The whole UTF-8 characters that this token completes; empty with no tokenizer. */
  size_t text_bytes;
} kgen_output;

/* Queues a request. `sampling` may be NULL. */
KGEN_API kgen_status kgen_model_submit(kgen_model model, const int32_t* prompt, size_t count,
                                       const kgen_sampling* sampling, int64_t* request);
KGEN_API kgen_status kgen_model_cancel(kgen_model model, int64_t request);
/* Runs one pass, which gives at most one output for each request, and none within a long prompt. `pending` counts the
 * requests that have not ended. The outputs are valid until this thread's next step. A failure drops all requests. */
KGEN_API kgen_status kgen_model_step(kgen_model model, const kgen_output** outputs, size_t* count, size_t* pending);

/* Fills `logits` with a row of `vocabulary` numbers for each token. No request may be pending. */
KGEN_API kgen_status kgen_model_logits(kgen_model model, const int32_t* tokens, size_t count, float* logits);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */

#endif
