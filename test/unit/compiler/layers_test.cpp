// Each folder includes only what the table in docs/architecture.md lets it use.
#include <regex>

#include "test/common/tool.h"

namespace kgen::test {
namespace {

using Folders = std::map<std::string, std::vector<std::string>>;

/// For each folder within `parent`, those in its last column.
Folders documented_folders(const std::string& parent = "") {
  const std::regex row(strf(R"(\| `{}(\w+)/` \|.*\|([^|]*)\|)", parent));
  Folders folders;
  std::smatch found;
  for (const std::string& line : split(read_file(source_path("docs/architecture.md"), SIZE_MAX), "\n"))
    if (std::regex_match(line, found, row)) folders[found[1]] = split(found[2].str(), ", ");
  return folders;
}

bool may_use(const Folders& folders, const std::string& user, const std::string& used) {
  return user == used || std::ranges::any_of(folders.at(user), [&](const std::string& next) {
           return next == "all" ? folders.contains(used) : may_use(folders, next, used);
         });
}

/// Returns how many includes it has checked.
int check_includes(const std::string& parent) {
  const Folders folders = documented_folders(parent);
  const std::regex include(strf(R"(#include ["<]{}([\w.]+)/.*)", parent));
  int includes = 0;
  for (const auto& [folder, uses] : folders) {
    for (const auto& file : std::filesystem::recursive_directory_iterator(source_path(parent + folder))) {
      if (!file.is_regular_file()) continue;
      for (const std::string& line : split(read_file(file.path(), SIZE_MAX), "\n")) {
        std::smatch found;
        if (!line.starts_with("#include") || !std::regex_match(line, found, include)) continue;
        if (!std::filesystem::is_directory(source_path(parent + found[1].str()))) continue;
        EXPECT_TRUE(may_use(folders, folder, found[1])) << file.path() << ": " << line;
        includes++;
      }
    }
  }
  return includes;
}

TEST(Layers, IncludesFollowTheFolderTables) {
  EXPECT_GT(check_includes(""), 100) << "the table was not found";
  EXPECT_GT(check_includes("compiler/"), 50) << "the compiler's table was not found";
}

/// `kgen` links all these folders, and the linker would silently take one type's inline functions for the other's.
TEST(Layers, NoTwoHeadersDefineTypesOfOneName) {
  const std::regex definition(R"((?:class|struct|enum class) (\w+)(?: :[^{]*)? \{.*)");
  std::map<std::string, std::filesystem::path> seen;
  for (const auto& [folder, uses] : documented_folders()) {
    for (const auto& file : std::filesystem::recursive_directory_iterator(source_path(folder))) {
      if (file.path().extension() != ".h" && file.path().extension() != ".hpp") continue;
      std::string space;
      for (const std::string& line : split(read_file(file.path(), SIZE_MAX), "\n")) {
        std::smatch found;
        if (line.starts_with("namespace ")) space = line;
        if (!std::regex_match(line, found, definition)) continue;
        const auto [first, fresh] = seen.try_emplace(space + found[1].str(), file.path());
        EXPECT_TRUE(fresh) << found[1] << " is in " << first->second << " and in " << file.path();
      }
    }
  }
  EXPECT_GT(seen.size(), 100U);
}

TEST(Layers, TheTableHasEveryFolderOfTheProduct) {
  const Folders folders = documented_folders();
  for (const auto& entry : std::filesystem::directory_iterator(source_path(""))) {
    const std::string name = entry.path().filename();
    if (!entry.is_directory() || !exists(entry.path() / "CMakeLists.txt")) continue;
    EXPECT_TRUE(folders.contains(name) || name == "test" || name == "bench") << name;
  }
}

}  // namespace
}  // namespace kgen::test
