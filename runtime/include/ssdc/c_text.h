/* A plain C interface over <ssdc/text.h>. The rules of <ssdc/c_api.h> hold here too. */
#ifndef SSDC_C_TEXT_H
#define SSDC_C_TEXT_H

#include "ssdc/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ssdc_tokenizer ssdc_tokenizer;
typedef struct ssdc_prompt ssdc_prompt;
typedef struct ssdc_stream ssdc_stream;

/* A bundle's tokenizer and chat template. Any thread may use one. */

ssdc_error* ssdc_tokenizer_load(const char* bundle, ssdc_tokenizer** tokenizer);
void ssdc_tokenizer_free(ssdc_tokenizer* tokenizer);

/* Text as ids. */

/* `size` bytes of raw text, which may spell special tokens. */
ssdc_error* ssdc_prompt_from_text(const ssdc_tokenizer* tokenizer, const char* text, size_t size,
                                  ssdc_prompt** prompt);
/* A chat of `count` messages. `sizes` has the bytes of each content, and may be NULL if each ends
 * at its first zero, as a role does. What they spell is text, unless `parse_special` is not 0. */
ssdc_error* ssdc_prompt_from_chat(const ssdc_tokenizer* tokenizer, const char* const* roles,
                                  const char* const* contents, const size_t* sizes, size_t count,
                                  int32_t parse_special, ssdc_prompt** prompt);
/* The tokens last until the prompt is freed. */
ssdc_error* ssdc_prompt_tokens(const ssdc_prompt* prompt, const int32_t** tokens, size_t* count);
void ssdc_prompt_free(ssdc_prompt* prompt);

/* One request, whose answer is text. It belongs to one thread at a time. */

/* All is copied. `options` may be NULL for the model's defaults, and `stops` if `count` is 0. */
ssdc_error* ssdc_stream_open(const ssdc_model* model, const ssdc_prompt* prompt,
                             const ssdc_options* options, const char* const* stops, size_t count,
                             ssdc_stream** stream);
/* Runs rounds until there is more text, in whole characters. `size` is 0 only once the stream has
 * finished. The text is followed by a zero, and lasts until the next step. */
ssdc_error* ssdc_stream_step(ssdc_stream* stream, const char** text, size_t* size);
/* For cancelling, the statistics and the finish reason. The stream owns it: do not step or free
 * it. */
ssdc_error* ssdc_stream_session(ssdc_stream* stream, ssdc_session** session);
void ssdc_stream_free(ssdc_stream* stream);

#ifdef __cplusplus
}
#endif
#endif
