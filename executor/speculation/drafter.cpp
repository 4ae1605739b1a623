#include "executor/speculation/drafter.h"

#include "executor/speculation/model_drafter.h"
#include "executor/speculation/ngram_drafter.h"

namespace kgen {

std::unique_ptr<Drafter> drafter_for(const Engine& engine) {
  const int64_t most = engine.network().capacity().drafts;
  if (most == 0) return nullptr;
  if (Engine* small = engine.draft_engine()) return std::make_unique<ModelDrafter>(*small, engine.vocabulary(), most);
  return std::make_unique<NgramDrafter>(most);
}

}  // namespace kgen
