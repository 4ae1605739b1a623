// A small model that is loaded beside a large one, to guess its tokens.
#pragma once

#include "executor/engine.h"

namespace kgen {

struct DraftModel {
  /// `options` are those of the target. Refuses a file with other tokens than the target's, before it loads any weight.
  DraftModel(const Model& target, const ModelOptions& options);

  /// Refuses a target whose count of logits differs by more than padding.
  void check_logits(const Engine& target) const;

  Model model;
  Engine engine;
};

/// Null if the options ask for none.
std::unique_ptr<DraftModel> load_draft_model(const Model& target, const ModelOptions& options);

}  // namespace kgen
