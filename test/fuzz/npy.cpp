#include "formats/npy.h"

#include "test/fuzz/fuzz.h"

void kgen::exercise(std::string_view input) {
  const HostTensor tensor = read_npy(input, all_types()[input.size() % all_types().size()].type, "fuzz.npy");
  ensure(std::ssize(tensor.bytes) == bytes_of(tensor.type, tensor.count()), "a tensor's bytes do not fit its shape");
  write_npy(tensor);
}
