// Every check on a memory access.
#include <atomic>
#include <cstring>

#include "sim/machine.h"
#include "support/text.h"

namespace kgen::sim {

char* Warp::memory(Space space, uint64_t address, uint32_t bytes, int lane, RaceDetector::Kind kind,
                   const void* stored) {
  if (space == Space::kGeneric) {
    space = address >= kLocalWindow       ? Space::kLocal
            : address >= kSharedWindow    ? Space::kShared
            : address >= kParameterWindow ? Space::kParameter
                                          : Space::kGlobal;
    if (space != Space::kGlobal) address %= uint64_t{1} << 56;
  }
  if ((address & (std::min(bytes, 16U) - 1)) != 0 && bytes != 0)
    fault(cu::kMisaligned, lane, strf("a misaligned access of {} bytes at address {:#x}", bytes, address));
  if (space == Space::kShared) return shared_memory(address, bytes, lane, kind, stored);
  if (space <= Space::kNonCoherent) return global_memory(space, address, bytes, lane, kind != RaceDetector::kRead);
  const bool local = space == Space::kLocal;
  const uint64_t size = local ? block.launch.function->local_bytes : block.launch.parameters.size();
  if (bytes > size || address > size - bytes || (!local && kind != RaceDetector::kRead))
    fault(cu::kIllegalAddress, lane,
          strf("an out-of-bounds access at byte {} of {} bytes of {}", address, size,
               local ? "local memory" : "parameters"));
  return (local ? local_.data() + lane * size : const_cast<char*>(block.launch.parameters.data())) + address;
}

Block& Warp::owner_of(uint64_t& address, int lane) const {
  const uint64_t rank = address >> kRankShift;
  if (rank == 0 || rank > kMaxCluster) return block;
  if (rank > block.cluster.size() || block.cluster[rank - 1].done())
    fault(cu::kIllegalAddress, lane,
          strf("an access to block {} of the cluster, which {}", rank - 1,
               rank > block.cluster.size() ? "has no such block" : "has ended; end with a cluster barrier"));
  address %= 1 << kRankShift;
  return block.cluster[rank - 1];
}

char* Warp::shared_memory(uint64_t address, uint32_t bytes, int lane, RaceDetector::Kind kind, const void* stored) {
  Block& owner = owner_of(address, lane);
  const int64_t at = block.shared_index(address, bytes);
  if (at < 0) {
    const bool dynamic = address >= kDynamicSharedBase / 2;
    fault(cu::kIllegalAddress, lane,
          strf("an out-of-bounds access of {} bytes at offset {} of {} bytes of shared memory", bytes,
               static_cast<int64_t>(address - (dynamic ? kDynamicSharedBase : 0)),
               dynamic ? block.launch.dynamic_shared_bytes : block.launch.function->static_shared_bytes));
  }
  char* data = owner.shared.data() + at;
  if (!block.setting.checks) return data;
  // Clocks do not pass between blocks, so races within a cluster go unseen. Reads of an unfinished copy do not.
  if (&owner != &block) {
    if (kind == RaceDetector::kBulkCopyStart)
      owner.races.access(at, bytes, {.warp = RaceDetector::kCopyEngine, .kind = RaceDetector::kRemoteCopyStart});
    return data;
  }
  if (kind == RaceDetector::kWrite && stored && std::memcmp(stored, data, bytes) == 0)
    kind = RaceDetector::kSameValueWrite;
  const std::string wrong = block.races.access(
      at, bytes,
      {0, block.launch.function->ops[pc].line, static_cast<uint8_t>(index), static_cast<uint8_t>(lane), 0, kind});
  if (!wrong.empty()) fault(cu::kLaunchFailed, lane, wrong);
  return data;
}

// Launches run one after another, but each granule remembers its last writer. So a read that a real card could make
// too early is found on every run, and not only when the timing is unlucky.
char* Warp::global_memory(Space space, uint64_t address, uint32_t bytes, int lane, bool writes) {
  const Setting& setting = block.setting;
  const Memory::Allocation* allocation = setting.memory->find(address, bytes);
  if (!allocation)
    fault(cu::kIllegalAddress, lane,
          strf("an out-of-bounds {} of {} bytes at {}", writes ? "write" : "read", bytes,
               setting.memory->locate(address)));
  const uint64_t offset = Memory::offset_of(address);
  const bool early = (waited >> lane & 1) == 0;
  if (setting.checks && (writes || early || (space == Space::kNonCoherent && block.launch.dependent))) {
    if (writes && early)
      fault(cu::kLaunchFailed, lane,
            "a write before griddepcontrol.wait, when earlier launches may still use this memory");
    for (uint64_t granule = offset / Memory::kGranule; granule * Memory::kGranule < offset + bytes; granule++) {
      const std::atomic_ref writer(allocation->writers.get()[granule]);
      if (writes) {
        writer.store(setting.serial, std::memory_order_relaxed);
      } else if (const uint32_t serial = writer.load(std::memory_order_relaxed);
                 serial >= setting.first_in_flight && serial < setting.serial) {
        fault(cu::kLaunchFailed, lane,
              strf("a read {} of memory that a launch still in flight writes; a const parameter must be complete "
                   "before the call",
                   early ? "before griddepcontrol.wait" : "with ld.global.nc"));
      }
    }
  }
  return allocation->data.get() + offset;
}

}  // namespace kgen::sim
