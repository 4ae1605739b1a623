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
  int sequences;       /* Requests that run at once, up to 256. 0 is 1. */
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

typedef struct kgen_logit_bias {
  int32_t token;
  float bias; /* Added to the token's logit. Within 1e6 of 0, or -INFINITY for a token that is never drawn. */
} kgen_logit_bias;

/* All zero is greedy, until a stop token or a full context. What it points to is copied. */
typedef struct kgen_sampling {
  int64_t max_tokens; /* 0 is no limit. */
  float temperature;
  int top_k; /* 0 turns each of these four off. */
  float top_p;
  float min_p;
  float repeat_penalty;
  int ignore_stop_tokens; /* They are generated like any other token, and end nothing. */
  uint64_t seed;
  float presence_penalty;  /* Taken from the logit of a recent token. */
  float frequency_penalty; /* The same, for each time that it came. */
  int repeat_last_n;       /* The recent tokens of all three penalties, the prompt's too. 0 is 64, and -1 is all. */
  int no_prefix_sharing;   /* The request neither reads cached pages nor leaves its own. */
  int logprobs;            /* Each token's details have its log-probability. */
  int top_logprobs;        /* They also have this many of the likeliest tokens, up to 20. It implies `logprobs`. */
  const kgen_logit_bias* logit_biases; /* Those of one token add up. */
  const char* const* stop_strings;     /* The text ends before the first. Each has 1 to 1024 bytes of UTF-8. */
  int logit_bias_count;
  int stop_string_count; /* Up to 64. */
  int64_t reserved[2];
} kgen_sampling;

typedef enum kgen_stop {
  KGEN_STOP_NONE,
  KGEN_STOP_END,     /* A stop token. */
  KGEN_STOP_LENGTH,  /* max_tokens. */
  KGEN_STOP_CONTEXT, /* The context is full. */
  KGEN_STOP_STRING,  /* A stop string. */
  KGEN_STOP_ERROR    /* This request has failed, and the others go on. Its details say why. */
} kgen_stop;

typedef struct kgen_output {
  int64_t request;
  int32_t token;    /* -1 for none, as with a stop token. */
  kgen_stop stop;   /* Other than KGEN_STOP_NONE, this is the request's last output. */
  const char* text; /* New whole UTF-8 characters, less what may yet be a stop string; empty with no tokenizer. */
  size_t text_bytes;
} kgen_output;

/* Queues a request. `sampling` may be NULL. */
KGEN_API kgen_status kgen_model_submit(kgen_model model, const int32_t* prompt, size_t count,
                                       const kgen_sampling* sampling, int64_t* request);
KGEN_API kgen_status kgen_model_cancel(kgen_model model, int64_t request);
/* Runs one pass, which gives at most one output for each request, and none within a long prompt. `pending` counts the
 * requests that have not ended. The outputs are valid until this thread's next step. A failure drops all requests.
 *
 * A request whose logits are not finite ends with KGEN_STOP_ERROR. If the step has only such outputs and nothing is
 * pending, it gives them and also returns KGEN_INVALID_ARTIFACT. */
KGEN_API kgen_status kgen_model_step(kgen_model model, const kgen_output** outputs, size_t* count, size_t* pending);

/* Under the model's own distribution, before any step of the sampling. */
typedef struct kgen_logprob {
  int32_t token;
  float logprob;
} kgen_logprob;

typedef struct kgen_output_details {
  int64_t cached_tokens;            /* Those of the prompt that did not have to be read. */
  const char* error;                /* With KGEN_STOP_ERROR, its cause and its fix; else empty. */
  const kgen_logprob* chosen;       /* NULL unless the request asked, and the output has a token. */
  const kgen_logprob* top_logprobs; /* In falling order. */
  size_t top_logprob_count;
  int64_t reserved[8];
} kgen_output_details;

/* Of output `index` of this thread's last step. What they point to is valid as long as the output is. */
KGEN_API kgen_status kgen_model_output_details(size_t index, kgen_output_details* details);

typedef struct kgen_counts {
  /* As they are now. A page holds 64 tokens. */
  int64_t running, waiting; /* Requests. */
  int64_t used_pages;       /* By requests. */
  int64_t cached_pages;     /* By no request, and kept for a prompt that starts the same way. */
  int64_t free_pages;
  /* Since the load. */
  int64_t passes;
  int64_t read_tokens;   /* Of prompts. */
  int64_t cached_tokens; /* Of prompts, which did not have to be read. */
  int64_t generated_tokens;
  int64_t preemptions; /* How often a request gave way in a full cache. */
  int64_t reserved[8];
} kgen_counts;

KGEN_API kgen_status kgen_model_counts(kgen_model model, kgen_counts* counts);

/* Fills `logits` with a row of `vocabulary` numbers for each token. No request may be pending. It empties the cache. */
KGEN_API kgen_status kgen_model_logits(kgen_model model, const int32_t* tokens, size_t count, float* logits);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */

#endif
