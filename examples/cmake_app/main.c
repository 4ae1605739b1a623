/* Looks up a row of a table, and finds it again by its similarity to every row. */
#include <stdio.h>
#include <stdlib.h>

#include "ops.h"

enum { kRows = 64, kWidth = 256 };

static void check(kgen_status status) {
  if (status == KGEN_OK) return;
  fprintf(stderr, "%s: %s\n", kgen_status_name(status), kgen_last_error());
  exit(1);
}

/* Any device pointer will do for a kernel. These come from kgen, so that the program needs no cudart. */
static void* allocate(size_t bytes, kgen_buffer* buffer) {
  void* pointer = NULL;
  check(kgen_buffer_allocate(NULL, bytes, buffer));
  check(kgen_buffer_describe(*buffer, &pointer, NULL));
  return pointer;
}

int main(void) {
  static float host_table[kRows * kWidth];
  int32_t id = 42;
  kgen_buffer buffers[6];
  for (int i = 0; i < kRows * kWidth; i++) host_table[i] = (float)(rand() % 201 - 100);

  check(ops_load(NULL));
  float* table = allocate(sizeof host_table, &buffers[0]);
  int32_t* ids = allocate(sizeof id, &buffers[1]);
  void* weights = allocate(kRows * kWidth / 32 * 34, &buffers[2]);
  float* x = allocate(kWidth * sizeof(float), &buffers[3]);
  float* logits = allocate(kRows * sizeof(float), &buffers[4]);
  float* p = allocate(kRows * sizeof(float), &buffers[5]);
  check(kgen_buffer_write(buffers[0], 0, host_table, sizeof host_table, NULL));
  check(kgen_buffer_write(buffers[1], 0, &id, sizeof id, NULL));

  /* The weights are const to later kernels, so they must be complete before those are called. */
  check(ops_quantise(NULL, NULL, kRows, table, weights));
  check(kgen_device_synchronize(NULL));

  check(ops_lookup(NULL, NULL, kRows, 1, table, ids, x));
  check(kgen_buffer_fill(buffers[1], 0, 0, sizeof id, NULL));
  check(ops_score(NULL, NULL, 1, kRows, x, weights, logits));
  check(ops_normalise(NULL, NULL, 1, kRows, logits, 0.8F, p));
  check(ops_choose(NULL, NULL, 1, kRows, p, ids));
  check(kgen_buffer_read(buffers[1], 0, &id, sizeof id, NULL));
  printf("found row %d\n", id);

  for (int i = 0; i < 6; i++) check(kgen_release(buffers[i]));
  check(ops_unload());
  return 0;
}
