/* llama.cpp's logits on the CPU, as raw f32 rows: llama_logits MODEL.gguf ID... > FILE */
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char** arguments) {
  ggml_backend_load_all();
  struct llama_model* model = llama_model_load_from_file(arguments[1], llama_model_default_params());
  if (!model) return 1;
  struct llama_context* context = llama_init_from_model(model, llama_context_default_params());
  struct llama_batch batch = llama_batch_init(count - 2, 0, 1);
  for (int i = 0; i < count - 2; i++) {
    batch.token[i] = atoi(arguments[i + 2]);
    batch.pos[i] = i;
    batch.n_seq_id[i] = batch.logits[i] = 1;
    batch.seq_id[i][0] = 0;
  }
  batch.n_tokens = count - 2;
  if (llama_decode(context, batch) != 0) return 1;
  const size_t numbers = (size_t)batch.n_tokens * llama_vocab_n_tokens(llama_model_get_vocab(model));
  return fwrite(llama_get_logits(context), sizeof(float), numbers, stdout) == numbers ? 0 : 1;
}
