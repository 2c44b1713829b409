/* A plain C interface over <ssdc/ssdc.h>, whose rules for threads and failures hold here too.
 *
 * A function that can fail returns NULL, or an error that the caller must free. It writes its
 * results, through its last arguments, only on success. A NULL argument is an error unless it is
 * said to be allowed. Every handle has one `_free`, which accepts NULL, and handles may be freed in
 * any order. Text is UTF-8. Lists of constants may grow, and no number changes its meaning. */
#ifndef SSDC_C_API_H
#define SSDC_C_API_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ssdc_error ssdc_error;
typedef struct ssdc_hardware ssdc_hardware;
typedef struct ssdc_model ssdc_model;
typedef struct ssdc_options ssdc_options;
typedef struct ssdc_session ssdc_session;

/* Errors */

enum {
  SSDC_ERROR_ARGUMENT = 1,
  SSDC_ERROR_BUNDLE = 2,  /* missing, damaged, or of a newer format */
  SSDC_ERROR_DEVICE = 3,  /* no backend, no GPU, or a step failed */
  SSDC_ERROR_NUMERIC = 4, /* the target's logits were not finite */
  SSDC_ERROR_MEMORY = 5,
  SSDC_ERROR_OTHER = 6
};

/* For NULL these give 0 and "". The message lasts until the error is freed. */
int32_t ssdc_error_code(const ssdc_error* error);
const char* ssdc_error_message(const ssdc_error* error);
void ssdc_error_free(ssdc_error* error);

/* What a model may use. Values are checked when it is loaded. */

ssdc_error* ssdc_hardware_create(ssdc_hardware** hardware);
ssdc_error* ssdc_hardware_set_threads(ssdc_hardware* hardware, int32_t threads);
ssdc_error* ssdc_hardware_set_device(ssdc_hardware* hardware, int32_t device);
/* A GPU such as "1", or cores such as "cpu:0-3". The text is copied. */
ssdc_error* ssdc_hardware_set_draft_device(ssdc_hardware* hardware, const char* device);
void ssdc_hardware_free(ssdc_hardware* hardware);

/* A loaded bundle. Any thread may use one. */

/* `hardware` is copied, and may be NULL for the defaults. */
ssdc_error* ssdc_model_load(const char* bundle, const ssdc_hardware* hardware, ssdc_model** model);
ssdc_error* ssdc_model_context(const ssdc_model* model, int32_t* context);
ssdc_error* ssdc_model_vocabulary(const ssdc_model* model, int32_t* vocabulary);
ssdc_error* ssdc_model_slots(const ssdc_model* model, int32_t* slots, int32_t* free_slots);
/* The tokens last until the model is freed. */
ssdc_error* ssdc_model_end_tokens(const ssdc_model* model, const int32_t** tokens, size_t* count);
void ssdc_model_free(ssdc_model* model);

/* A request's options. They start as the model's defaults. Ranges are checked when a session is
 * opened. */

enum { SSDC_MODE_PLAIN = 0, SSDC_MODE_SD = 1, SSDC_MODE_SSD = 2 };
enum { SSDC_VERIFY_COUPLED = 0, SSDC_VERIFY_REJECTION = 1 };
enum { SSDC_FAN_OUT_LIKELIEST = 0, SSDC_FAN_OUT_GEOMETRIC = 1, SSDC_FAN_OUT_UNIFORM = 2 };
enum { SSDC_FALLBACK_AUTO = 0, SSDC_FALLBACK_REDRAFT = 1, SSDC_FALLBACK_LOOKUP = 2 };

ssdc_error* ssdc_options_create(const ssdc_model* model, ssdc_options** options);
ssdc_error* ssdc_options_set_max_tokens(ssdc_options* options, int32_t value);
ssdc_error* ssdc_options_set_temperature(ssdc_options* options, double value);
ssdc_error* ssdc_options_set_top_k(ssdc_options* options, int32_t value);
ssdc_error* ssdc_options_set_top_p(ssdc_options* options, double value);
ssdc_error* ssdc_options_set_min_p(ssdc_options* options, double value);
ssdc_error* ssdc_options_set_repetition_penalty(ssdc_options* options, double value);
ssdc_error* ssdc_options_set_presence_penalty(ssdc_options* options, double value);
ssdc_error* ssdc_options_set_frequency_penalty(ssdc_options* options, double value);
ssdc_error* ssdc_options_set_seed(ssdc_options* options, uint64_t value);
ssdc_error* ssdc_options_set_depth(ssdc_options* options, int32_t value);
ssdc_error* ssdc_options_set_deterministic(ssdc_options* options, int32_t value);
ssdc_error* ssdc_options_set_mode(ssdc_options* options, int32_t value);
ssdc_error* ssdc_options_set_verify(ssdc_options* options, int32_t value);
ssdc_error* ssdc_options_set_logprobs(ssdc_options* options, int32_t value);
ssdc_error* ssdc_options_set_guesses(ssdc_options* options, int32_t value);
ssdc_error* ssdc_options_set_fan_out(ssdc_options* options, int32_t value);
ssdc_error* ssdc_options_set_fallback(ssdc_options* options, int32_t value);
ssdc_error* ssdc_options_set_saguaro(ssdc_options* options, double value);
ssdc_error* ssdc_options_set_min_tokens(ssdc_options* options, int32_t value);
ssdc_error* ssdc_options_set_ignore_eos(ssdc_options* options, int32_t value);
ssdc_error* ssdc_options_set_prompt_logprobs(ssdc_options* options, int32_t value);
ssdc_error* ssdc_options_add_stop_token(ssdc_options* options, int32_t token);
ssdc_error* ssdc_options_set_logit_bias(ssdc_options* options, int32_t token, double value);
/* The text is copied. */
ssdc_error* ssdc_options_set_cache_salt(ssdc_options* options, const char* salt);

/* As ssdc::MaskFunction, for the `count` tokens of `output`. It returns 0, or fails with any other
 * number. It is not called for a session that has been freed. */
typedef int32_t (*ssdc_mask_function)(void* context, const int32_t* output, size_t count,
                                      size_t unchanged, uint32_t* allowed);
/* A NULL `function` takes the mask away, and `context` may be NULL. */
ssdc_error* ssdc_options_set_mask(ssdc_options* options, ssdc_mask_function function,
                                  void* context);
void ssdc_options_free(ssdc_options* options);

/* One request. It belongs to one thread at a time, but for `ssdc_session_cancel`. */

enum {
  SSDC_FINISH_NONE = 0, /* it goes on */
  SSDC_FINISH_STOP = 1,
  SSDC_FINISH_LENGTH = 2,
  SSDC_FINISH_CANCELLED = 3
};

enum {
  SSDC_STAT_ROUNDS = 0,
  SSDC_STAT_DRAFTED = 1,
  SSDC_STAT_ACCEPTED = 2,
  SSDC_STAT_PREFILL_TOKENS = 3,
  SSDC_STAT_PREFILL_SECONDS = 4,
  SSDC_STAT_DECODE_SECONDS = 5,
  SSDC_STAT_DRAFT_FAILED = 6,
  SSDC_STAT_DRAFT_SECONDS = 7,
  SSDC_STAT_TARGET_SECONDS = 8,
  SSDC_STAT_VERIFY_SECONDS = 9,
  SSDC_STAT_LOOKED_UP = 10,
  SSDC_STAT_CACHE_HITS = 11,
  SSDC_STAT_CACHE_MISSES = 12,
  SSDC_STAT_GUESS_SECONDS = 13,
  SSDC_STAT_FALLBACK_SECONDS = 14,
  SSDC_STAT_FORCED = 15,
  SSDC_STAT_MASK_SECONDS = 16
};

/* The prompt and the options are copied. `options` may be NULL for the model's defaults. */
ssdc_error* ssdc_session_open(const ssdc_model* model, const int32_t* prompt, size_t count,
                              const ssdc_options* options, ssdc_session** session);
/* Runs one round. `count` is 0 only once the session has finished. The tokens last until the next
 * step. After an error the round has not happened, and the session remains usable. */
ssdc_error* ssdc_session_step(ssdc_session* session, const int32_t** tokens, size_t* count);
/* For the token at `index` of the latest step: with `rank` 0 that token itself, and from 1 to the
 * options' `logprobs` the likeliest in its place. */
ssdc_error* ssdc_session_logprob(const ssdc_session* session, size_t index, size_t rank,
                                 int32_t* token, double* logprob);
/* The same for the prompt's token at `index`, which is 1 or more, with `prompt_logprobs`. */
ssdc_error* ssdc_session_prompt_logprob(const ssdc_session* session, size_t index, size_t rank,
                                        int32_t* token, double* logprob);
/* Finishes, and takes the last `unused` tokens of the latest round out of the statistics. */
ssdc_error* ssdc_session_stop(ssdc_session* session, int32_t unused);
ssdc_error* ssdc_session_cancel(ssdc_session* session);
ssdc_error* ssdc_session_finish_reason(const ssdc_session* session, int32_t* reason);
ssdc_error* ssdc_session_stat(const ssdc_session* session, int32_t stat, double* value);
/* How many rounds drafted as far as `depth`, which is 1 or more, and how many accepted so far. */
ssdc_error* ssdc_session_depth_stats(const ssdc_session* session, int32_t depth, int32_t* reached,
                                     int32_t* accepted);
void ssdc_session_free(ssdc_session* session);

#ifdef __cplusplus
}
#endif
#endif
