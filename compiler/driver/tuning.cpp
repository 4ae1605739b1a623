#include "compiler/driver/tuning.h"

#include <nlohmann/json.hpp>

#include "ir/source.h"

namespace kgen {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kTuningFormat = 1;
constexpr int kDeepest = 8;

Tuning::Entry read_entry(const Json& entry) {
  std::vector<std::string> flags;
  for (const auto& choice : entry.at("schedule").items())
    flags.push_back(strf("{}={}", choice.key(), choice.value().dump()));
  return {entry.at("kernel"), entry.value("signature", ""), entry.at("target"), Choices(flags),
          entry.value("microseconds", 0.0)};
}

}  // namespace

Tuning Tuning::read(const std::string& path) {
  const Source source = Source::from_file(path);
  Tuning tuning{.path = path};
  try {
    const Json file = Json::parse(source.text(), [](int depth, Json::parse_event_t, const Json&) {
      if (depth > kDeepest) refuse("it nests deeper than {} levels", kDeepest);
      return true;
    });
    if (const int format = file.at("kgen_tuning"); format != kTuningFormat)
      refuse("it has format {}, and this kgen ({}) reads format {}. Use kgen {} or later", format, KGEN_VERSION_TEXT,
             kTuningFormat, printable(file.value("first_reader", "of a later version")));
    for (const Json& entry : file.at("entries")) tuning.entries.push_back(read_entry(entry));
  } catch (const std::exception& error) {
    refuse("cannot use the tuning file '{}': {}. `kgen tune` writes a new one", path, printable(error.what(), 400));
  }
  return tuning;
}

std::string Tuning::text() const {
  Json list = Json::array();
  for (const Entry& e : entries)
    list.push_back({{"kernel", e.kernel},
                    {"signature", e.signature},
                    {"target", e.target},
                    {"schedule", e.choices.pins()},
                    {"microseconds", e.microseconds}});
  return Json{{"kgen_tuning", kTuningFormat}, {"first_reader", "0.1.0"}, {"entries", list}}.dump(2) + "\n";
}

void Tuning::add(const Entry& entry) {
  std::erase_if(entries,
                [&](const Entry& old) { return old.signature == entry.signature && old.target == entry.target; });
  entries.push_back(entry);
}

const Tuning::Entry* Tuning::find(const Signature& kernel, const Target& target) const {
  const Entry* best = nullptr;
  for (const Entry& entry : entries)
    if (entry.kernel == kernel.name && lower_case(entry.target) == target.name() &&
        (!best || entry.signature == kernel.text()))
      best = &entry;
  return best;
}

}  // namespace kgen
