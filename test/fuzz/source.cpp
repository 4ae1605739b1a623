#include "ir/text/parser.h"
#include "test/fuzz/fuzz.h"

void kgen::exercise(std::string_view input) {
  Defines defines;
  for (const ParsedKernel& kernel : parse(Source("fuzz.kg", input), defines)) {
    const std::string text = std::visit([](const auto& k) { return print(k); }, kernel);
    try {
      parse(Source("printed.kg", text), defines);
    } catch (const Error& error) {
      bug(strf("a printed kernel does not parse back: {}", error.what()));
    }
  }
}
