#include "formats/gguf.h"

#include "support/hash.h"
#include "test/fuzz/fuzz.h"

void kgen::exercise(std::string_view input) {
  const Gguf file = read_gguf(input, "fuzz.gguf");
  for (const GgufTensor& tensor : file.tensors) checksum(file.tensor(tensor.name).bytes);
}
