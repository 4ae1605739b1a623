// Each folder includes only what the table in docs/architecture.md lets it use.
#include <regex>

#include "test/common/tool.h"

namespace kgen::test {
namespace {

using Folders = std::map<std::string, std::vector<std::string>>;

/// For each folder, those in its last column.
Folders documented_folders() {
  const std::regex row(R"(\| `(\w+)/` \|.*\|([^|]*)\|)");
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

TEST(Layers, IncludesFollowTheFolderTable) {
  const Folders folders = documented_folders();
  const std::regex include(R"(#include ["<]([\w.]+)/.*)");
  int includes = 0;
  for (const auto& [folder, uses] : folders) {
    for (const auto& file : std::filesystem::recursive_directory_iterator(source_path(folder))) {
      if (!file.is_regular_file()) continue;
      for (const std::string& line : split(read_file(file.path(), SIZE_MAX), "\n")) {
        std::smatch found;
        if (!line.starts_with("#include") || !std::regex_match(line, found, include)) continue;
        if (!std::filesystem::is_directory(source_path(found[1]))) continue;
        EXPECT_TRUE(may_use(folders, folder, found[1])) << file.path() << ": " << line;
        includes++;
      }
    }
  }
  EXPECT_GT(includes, 100) << "the table was not found";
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
