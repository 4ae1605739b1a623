/* llama.cpp's ids for each text, as one JSON list a line: llama_tokens MODEL.gguf PARSE_SPECIAL < TEXTS
   A NUL ends each text. */
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char** arguments) {
  if (count != 3) return 2;
  struct llama_model_params settings = llama_model_default_params();
  settings.vocab_only = true;
  struct llama_model* model = llama_model_load_from_file(arguments[1], settings);
  if (!model) return 1;
  const struct llama_vocab* vocabulary = llama_model_get_vocab(model);
  char* text = NULL;
  size_t capacity = 0;
  for (ssize_t size; (size = getdelim(&text, &capacity, '\0', stdin)) > 0;) {
    /* A byte that is not UTF-8 may become three tokens. */
    const int most = 4 * (int)size + 8;
    llama_token* ids = malloc(most * sizeof(llama_token));
    const int found = llama_tokenize(vocabulary, text, (int)size - 1, ids, most, true, atoi(arguments[2]) != 0);
    if (found < 0) return 1;
    printf("[");
    for (int i = 0; i < found; i++) printf(i == 0 ? "%d" : ", %d", ids[i]);
    printf("]\n");
    free(ids);
  }
  free(text);
  return 0;
}
