// The instructions that move data in the background, and those that wait for them.
#include "ir/thread/opcode_rows.h"

namespace kgen {
namespace {

using enum Opcode::Effect;
using enum Feature;

/// A copy into this block's shared memory. `spell` gives its PTX for the name of that memory. Older PTX has only the
/// cluster's name, for which sm_120 and sm_121 call a routine of the driver that takes gigabytes of device memory.
Opcode copy_in(const char* name, const std::string& operands, const std::function<std::string(const char*)>& spell) {
  return {.name = name,
          .operands = operands,
          .form = "ptx:" + spell("shared::cluster"),
          .effect = kReadsGlobal,
          .feature = kBulkCopy,
          .later = Opcode::LaterForm{.since = kOwnBlockCopiesPtx, .form = "ptx:" + spell("shared::cta")}};
}

/// Weights that are read once must not push activations out of L2.
std::string with_eviction_policy(const std::string& copy) {
  return strf("{{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0; {}, policy; }}", copy);
}

void add_bulk_copies(Rows& rows) {
  const auto in = [](const char* space, const char* mode) {
    return strf("cp.async.bulk.{}.global.mbarrier::complete_tx::bytes{} [%0], [%1], %2, [%3]", space, mode);
  };
  rows.push_back(copy_in("copy.bulk", "squs", [&](const char* space) { return in(space, "") + ";"; }));
  rows.push_back(copy_in("copy.bulk.once", "squs",
                         [&](const char* space) { return with_eviction_policy(in(space, ".L2::cache_hint")); }));
  rows.push_back({"prefetch.bulk", "", "qu", "ptx:cp.async.bulk.prefetch.L2.global [%0], %1;", kOrdered, kBulkCopy});
}

/// A tile is a box of a tensor map, named by its first element's coordinates, innermost first.
void add_tile_copies(Rows& rows) {
  for (int rank = 1; rank <= kMaxMapRank; rank++) {
    const std::string coordinates(rank, 'u');
    const std::string operands = "sq" + coordinates + "s";
    int next = 2;
    const std::string box = registers(next, rank);
    const auto in = [&](const char* space, const char* mode) {
      return strf("cp.async.bulk.tensor.{}d.{}.global.tile.mbarrier::complete_tx::bytes{} [%0], [%1, {}], [%{}]", rank,
                  space, mode, box, next);
    };
    rows.push_back(copy_in("copy.tile", operands, [&](const char* space) { return in(space, "") + ";"; }));
    rows.push_back(copy_in("copy.tile.once", operands,
                           [&](const char* space) { return with_eviction_policy(in(space, ".L2::cache_hint")); }));
    append(rows,
           {
               {"copy.tile.multicast", "", operands + "#",
                strf("ptx:{}, %{};", in("shared::cluster", ".multicast::cluster"), next + 1), kReadsGlobal, kBulkCopy},
               {"copy.out", "", "sq" + coordinates,
                strf("ptx:cp.async.bulk.tensor.{}d.global.shared::cta.tile.bulk_group [%1, {}], [%0];", rank, box),
                kWritesGlobal, kBulkCopy},
           });
  }
  append(rows, {
                   {"copy.out.commit", "", "", "ptx:cp.async.bulk.commit_group;", kOrdered, kBulkCopy},
                   {"copy.out.wait", "", "#", "ptx:cp.async.bulk.wait_group.read %0;", kOrdered, kBulkCopy},
                   {"prefetch.map", "", "q", "ptx:prefetch.tensormap [%0];", kOrdered, kBulkCopy},
               });
}

/// The operand after a shared address is the rank of the block that it belongs to.
void add_clusters(Rows& rows) {
  const auto remote = [](const char* instruction) {
    return strf("ptx:{{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; {} }}", instruction);
  };
  append(rows,
         {
             {"barrier.cluster.arrive", "", "", "ptx:barrier.cluster.arrive;", kOrdered, kBulkCopy},
             {"barrier.cluster.wait", "", "", "ptx:barrier.cluster.wait;", kOrdered, kBulkCopy},
             {"mbarrier.arrive.cluster", "", "su", remote("mbarrier.arrive.shared::cluster.b64 _, [there];"), kOrdered,
              kBulkCopy},
             {"store.cluster", "", "suff", remote("st.shared::cluster.v2.f32 [there], {%2, %3};"), kOrdered, kBulkCopy},
             {"store.cluster", "", "suffff", remote("st.shared::cluster.v4.f32 [there], {%2, %3, %4, %5};"), kOrdered,
              kBulkCopy},
         });
}

}  // namespace

void add_asynchronous_copies(Rows& rows) {
  add_bulk_copies(rows);
  add_tile_copies(rows);
  add_clusters(rows);
  append(
      rows,
      {
          {"copy.async", "", "squ", "ptx:cp.async.cg.shared.global [%0], [%1], 16, %2;", kReadsGlobal, kAsyncCopy},
          {"copy.commit", "", "", "ptx:cp.async.commit_group;", kOrdered, kAsyncCopy},
          {"copy.wait", "", "#", "ptx:cp.async.wait_group %0;", kOrdered, kAsyncCopy},
          {"fence.async", "", "", "ptx:fence.proxy.async.shared::cta;", kOrdered, kBulkCopy},
          {"mbarrier.init", "", "su", "ptx:mbarrier.init.shared::cta.b64 [%0], %1;", kOrdered, kBulkCopy},
          {"mbarrier.arrive", "", "s", "ptx:mbarrier.arrive.shared::cta.b64 _, [%0];", kOrdered, kBulkCopy},
          {"mbarrier.expect", "", "su", "ptx:mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;", kOrdered,
           kBulkCopy},
          {"mbarrier.wait", "", "su",
           "ptx:{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }",
           kOrdered, kBulkCopy},
      });
}

}  // namespace kgen
