// What the reading of calls needs from the tools' schemas.
#pragma once

#include <map>
#include <set>

#include "executor/text/json.h"

namespace kgen {

class Tools {
 public:
  /// A list in OpenAI's shape. What it cannot make sense of is passed over, as templates do.
  explicit Tools(const Json& tools);

  bool empty() const { return tools_.empty(); }
  bool has(const std::string& tool) const { return tools_.contains(tool); }
  /// The value of a parameter that is written as bare text, where only the schema tells 42 from "42".
  Json value_of(const std::string& tool, const std::string& parameter, std::string_view text) const;

 private:
  using Types = std::set<std::string>;  ///< As JSON Schema names them. Empty where the schema does not say.
  std::map<std::string, std::map<std::string, Types>> tools_;
};

}  // namespace kgen
