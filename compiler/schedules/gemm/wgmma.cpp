// The dense GEMM by wgmma. Blocks are persistent: a producer streams both operands through a ring, and runs ahead into
// the next tile while the consumer warpgroups finish the last.
#include "compiler/schedules/gemm/wgmma_feed.h"
#include "compiler/schedules/gemm/wgmma_output.h"
#include "compiler/tiles/roles.h"

namespace kgen {
namespace {

class WgmmaGemm {
 public:
  WgmmaGemm(const Case& c, const Products& p, const Operands& operands, const WgmmaTiles& t)
      : k_(c, "gemm_wgmma", (t.warpgroups() + 1) * kWarpgroup),
        operands_(operands),
        t_(t),
        slabs_(t.slabs() / t.warpgroups()),
        results_(c, p, operands.order(), operands.factors()),
        list_(c, p, operands, t, results_),
        output_(k_, p, operands.order(), t, results_),
        feed_(k_, p, operands, t) {}

  void build() {
    k_.function().cluster = t_.cluster;
    k_.function().resident_blocks = 1;
    k_.release_next();
    k_.await_previous();
    const std::array by_warpgroups = {0, operands_.gathers() ? 224 : 232, 160};
    const int registers = by_warpgroups[t_.warpgroups() - 1];
    Roles{.consumers = t_.warpgroups(), .consumer_registers = registers}.run(
        k_, [&](const Value& warp) { k_.when(feed_.is_producer(warp), [&] { produce(warp); }); },
        [&](const Value& warp) { consume(warp); });
    // No block may end while the other can still free its stages.
    if (t_.cluster > 1) sync_cluster(k_);
    k_.launch(list_.grid());
    results_.reduce();
  }

 private:
  void produce(const Value& warp) {
    list_.for_each(k_, [&](const GemmWork& work) {
      feed_.produce(work);
      k_.when((warp == 0) & !work.is_part,
              [&] { results_.prefetch(k_, 0, work.tokens, t_.tokens, work.column, t_.columns); });
    });
  }

  void consume(const Value& warp) {
    list_.for_each(k_, [&](const GemmWork& work) {
      const auto multiply = [&] { operands_.type() == DType::kF8e4m3 ? sum_by_steps(warp, work) : sum(warp, work); };
      k_.when(has_tokens(warp, work), multiply, [&] { pass_on(work); });
    });
    output_.finish();
  }

  /// A stage is freed once the next one's products have started.
  void sum(const Value& warp, const GemmWork& work) {
    TensorQueue queue(k_);
    std::vector<Accumulator> sums;
    for (int s = 0; s < slabs_; s++) sums.emplace_back(queue, operands_.type(), t_.width());
    k_.sure_loop(work.first_step, work.end_step, 1, [&](const Value& number) {
      const WgmmaFeed::Step step = feed_.acquire(warp / kGroupWarps);
      for (int s = 0; s < slabs_; s++) sums[s].add(step.slabs[s], step.right, step.along);
      queue.await_all_but(slabs_);
      k_.when(number != work.first_step, [&] { feed_.release(); });
    });
    queue.await_all_but(0);
    feed_.release();
    write(warp, work, [&](int s) { return &sums[s].wait(); });
  }

  /// The tensor cores keep only some 14 bits of a sum of fp8 products, so each step's sums move on into f32.
  void sum_by_steps(const Value& warp, const GemmWork& work) {
    TensorQueue queue(k_);
    std::vector<RegisterTile> sums;
    for (int s = 0; s < slabs_; s++) sums.emplace_back(k_, t_.width());
    Accumulator recent(queue, operands_.type(), t_.width());
    k_.sure_loop(work.first_step, work.end_step, 1, [&](const Value&) {
      const WgmmaFeed::Step step = feed_.acquire(warp / kGroupWarps);
      for (int s = 0; s < slabs_; s++) {
        recent.set(step.slabs[s], step.right);
        recent.update([&](const RegisterTile& more) {
          if (s + 1 == slabs_) feed_.release();
          sums[s].transform([&](const Value& sum, Cell cell) { return pinned(k_, {sum + more[cell]})[0]; });
        });
      }
    });
    write(warp, work, [&](int s) { return &sums[s]; });
  }

  void write(const Value& warp, const GemmWork& work, const std::function<const RegisterTile*(int)>& sums_of) {
    k_.mark_epilogue();
    std::vector<WgmmaOutput::Slab> slabs;
    for (int s = 0; s < slabs_; s++)
      slabs.push_back({.start = feed_.slab_start(warp / kGroupWarps, s), .sums = sums_of(s)});
    output_.write(warp, work, slabs);
  }

  /// The last tile of an expert is often so short that a warpgroup has nothing to multiply.
  Value has_tokens(const Value& warp, const GemmWork& work) {
    if (!operands_.order().is_sorted() || t_.warpgroups() == 1) return true;
    return k_.op("vote.any", {work.tokens.first + feed_.slab_start(warp / kGroupWarps, 0) < work.tokens.end});
  }

  void pass_on(const GemmWork& work) {
    k_.sure_loop(work.first_step, work.end_step, 1, [&](const Value&) {
      feed_.acquire(Value::u32(0));
      feed_.release();
    });
  }

  Frame k_;
  const Operands& operands_;
  WgmmaTiles t_;
  int slabs_;  ///< Of a warpgroup.
  Results results_;
  WorkList list_;
  WgmmaOutput output_;
  WgmmaFeed feed_;
};

}  // namespace

void build_wgmma_gemm(const Case& c, const Products& p, const Operands& operands, const WgmmaTiles& t) {
  WgmmaGemm(c, p, operands, t).build();
}

}  // namespace kgen
