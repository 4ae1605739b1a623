#include "test/unit/compiler/assembling.h"

#include <elf.h>

#include <cstring>

#include "emit_ptx/emit.h"
#include "emit_ptx/toolkit.h"
#include "test/common/tool.h"

namespace kgen::test {
namespace {

void skip(const std::string& why) { GTEST_SKIP() << why; }

std::optional<Assembler> find_cuda12_assembler() {
  std::error_code ignored;
  for (const auto& python : std::filesystem::directory_iterator(source_path(".venv/lib"), ignored)) {
    const std::filesystem::path path = python.path() / "site-packages/nvidia/cuda_nvcc/bin/ptxas";
    if (exists(path)) return Assembler{.path = path, .release = {.major = 12, .minor = 9}};
  }
  return std::nullopt;
}

template <class T>
T read_at(const std::string& bytes, size_t offset) {
  T value{};
  std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

/// What the driver would have to supply. The assembler turns an instruction that a card lacks into such a call.
std::vector<std::string> undefined_functions(const std::string& cubin) {
  const auto file = read_at<Elf64_Ehdr>(cubin, 0);
  const auto section = [&](size_t i) { return read_at<Elf64_Shdr>(cubin, file.e_shoff + i * file.e_shentsize); };
  std::vector<std::string> names;
  for (size_t i = 0; i < file.e_shnum; i++) {
    const Elf64_Shdr table = section(i);
    for (size_t at = 0; table.sh_type == SHT_SYMTAB && at < table.sh_size; at += table.sh_entsize) {
      const auto symbol = read_at<Elf64_Sym>(cubin, table.sh_offset + at);
      if (symbol.st_shndx == SHN_UNDEF && ELF64_ST_TYPE(symbol.st_info) == STT_FUNC)
        names.emplace_back(&cubin[section(table.sh_link).sh_offset + symbol.st_name]);
    }
  }
  return names;
}

}  // namespace

std::vector<const Target*> target_families() { return parse_targets("all,70,110,121"); }

const Assembler* assembler_for(const Pair& pair) {
  static const std::optional<Assembler> kCuda12 = find_cuda12_assembler();
  if (const Assembler* usual = find_assembler(pair, {}).assembler) return usual;
  return kCuda12 && why_toolkit_cannot(kCuda12->path, kCuda12->release, pair).empty() ? &*kCuda12 : nullptr;
}

Assembled expect_assembles(const Lowered& lowered) {
  const std::string where = strf("{} with PTX {}", lowered.pair.target->name(), lowered.pair.ptx.text());
  const Assembler* assembler = assembler_for(lowered.pair);
  Assembled result;
  if (!assembler) {
    skip("there is no ptxas for " + where);
    return result;
  }
  const std::string ptx = emit_ptx(lowered.kernels, lowered.pair);
  EXPECT_EQ(failure_of([&] { result = assembler->assemble(ptx, *lowered.pair.target); }), "") << where;
  if (!result.cubin.empty()) {
    EXPECT_THAT(undefined_functions(result.cubin), testing::IsEmpty()) << where;
  }
  return result;
}

}  // namespace kgen::test
