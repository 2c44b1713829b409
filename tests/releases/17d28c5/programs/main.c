/* application BUNDLE MAX_TOKENS TEMPERATURE SEED ID... prints the ids of the answer. */
#include <ssdc/c_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { FIRST_ID = 5, MOST_IDS = 256 };

static void check(ssdc_error* error) {
  if (!error) return;
  fprintf(stderr, "%s\n", ssdc_error_message(error));
  ssdc_error_free(error);
  exit(1);
}

int main(int argc, char** argv) {
  if (argc <= FIRST_ID || argc > FIRST_ID + MOST_IDS) return 2;
  int32_t prompt[MOST_IDS];
  for (int index = FIRST_ID; index < argc; ++index) prompt[index - FIRST_ID] = atoi(argv[index]);

  ssdc_model* model;
  ssdc_options* options;
  ssdc_session* session;
  check(ssdc_model_load(argv[1], NULL, &model));
  check(ssdc_options_create(model, &options));
  check(ssdc_options_set_max_tokens(options, atoi(argv[2])));
  check(ssdc_options_set_temperature(options, atof(argv[3])));
  check(ssdc_options_set_seed(options, strtoull(argv[4], NULL, 10)));
  check(ssdc_session_open(model, prompt, (size_t)(argc - FIRST_ID), options, &session));

  const int32_t* tokens;
  size_t count;
  do {
    check(ssdc_session_step(session, &tokens, &count));
    for (size_t index = 0; index < count; ++index) printf("%d ", (int)tokens[index]);
  } while (count > 0);

  ssdc_session_free(session);
  ssdc_options_free(options);
  ssdc_model_free(model);
  return 0;
}
