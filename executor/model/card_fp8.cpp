// A card's part of fp8 prefill: the pass, and the copies of the weights that it takes.
#include "executor/model/card.h"
#include "support/text.h"

namespace kgen {

void Card::add_fp8_prefill(const Bundle& bundle) {
  const Fp8Prefill& fp8 = part_.plan.fp8.value();
  const auto pass = std::ranges::find(fp8.passes, part_.cache, &Pass::cache);
  if (pass == fp8.passes.end()) bad_plan(strf("has no fp8 pass for a {} cache", name_of(part_.cache)));
  fp8_pass_ = passes_.emplace_back(&*pass);
  for (const Stage& stage : stages_of(*pass)) add_stage(stage, bundle);
  for (const Stage& stage : fp8.copies) {
    if (stage.layer < part_.first_layer || stage.layer >= part_.end_layer) continue;
    add_stage(copy_stages_.emplace_back(stage), bundle);
    const Call call = shaped(stage, {}, {});
    for (size_t i = 0; i < stage.bindings.size(); i++)
      if (part_.plan.bindings[stage.bindings[i]].kind == Binding::Kind::kCopy)
        copy_offsets_[stage.bindings[i]] = copy_layout_.take(bytes_of(call.arguments[i]));
  }
}

void Card::make_copies() {
  copies_ = Buffer(device_, copy_bytes());
  copies_start_ = copies_.pointer<char>();
  for (const Stage& stage : copy_stages_) {
    Call call = shaped(stage, {}, capacity_);
    bind(call, {}, TableLayout({}, 0), {});
    enqueue(call, stream_);
  }
  // The passes take the copies as const, so they must be complete before any starts.
  stream_.synchronize();
}

}  // namespace kgen
