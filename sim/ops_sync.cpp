// Barriers, mbarriers, asynchronous copies and dependent launch.
#include <algorithm>
#include <atomic>

#include "sim/statement.h"
#include "support/text.h"

namespace kgen::sim {
namespace {

uint32_t current_line(const Warp& w) { return w.block.launch.function->ops[w.pc].line; }

void cluster_barrier(Statement& s) {
  s.require(Feature::kBulkCopy);
  if (s.take_any({"arrive", "wait"}) == "arrive") {
    s.emit_collective({}, [](Warp& w, Mask) {
      w.block.races.release(w.index, w.block.cluster_clock);
      w.cluster_arrivals++;
    });
    return;
  }
  s.emit(
      [](Warp& w, Mask mask) {
        if (std::ranges::all_of(w.block.cluster, [&](const Block& b) { return b.has_arrived(w.cluster_arrivals); })) {
          w.block.races.acquire(w.index, w.block.cluster_clock);
        } else {
          w.retry_later(mask);
        }
      },
      Op::kSteering);
}

void barrier(Statement& s) {
  s.take("cta"), s.take("aligned");
  if (s.take("warp") && s.take("sync")) {
    s.require(Feature::kWarpSync);
    s.emit_collective(0, [](Warp& w, Mask) { w.block.races.synchronise_warp(w.index); });
    return;
  }
  const std::string_view mode = s.take_any({"sync", "arrive", "red"});
  if (mode.empty()) s.unknown();
  const size_t first = mode == "red" ? 1 : 0;
  const Register number = s.source(first, kU32);
  const Register threads = s.source(s.count() > 2 * first + 1 ? s.operand(first + 1) : Syntax(), kU32);
  const Syntax vote = first == 1 ? s.operand(s.count() - 1) : Syntax();
  const auto arrive = [=, votes = s.source(vote, kPredicate)](Warp& w, Mask mask) {
    const int lane = std::countr_zero(mask);
    const uint64_t which = w.get(number, lane);
    w.barrier_threads = w.get(threads, lane);
    if (which >= Block::kBarriers || w.barrier_threads % kWarpSize != 0)
      w.fault(cu::kIllegalInstruction, lane,
              "a barrier's number is 0 to 15, and its count of threads a multiple of 32");
    if (w.at_barrier == 0) w.barrier_votes = w.barrier_voters = 0;
    w.barrier_votes += std::popcount(mask & (vote.negated ? ~w.predicate(votes) : w.predicate(votes)));
    w.barrier_voters += std::popcount(mask);
    w.barrier = static_cast<int>(which);
    if (mode != "arrive") w.at_barrier |= mask;
    if (mode == "arrive" || w.at_barrier == w.live) w.block.arrive(w, w.barrier, w.barrier_threads);
  };
  if (mode == "arrive") {
    s.emit_collective({}, arrive);
    return;
  }
  s.emit(arrive, Op::kSteering);
  if (mode != "red") return;
  s.emit([op = s.take_any({"popc", "and", "or"}), to = s.destination(0, s.take_type())](Warp& w, Mask mask) {
    for_each_lane(
        mask, [&](int lane) { w.set(to, lane, op == "and" ? w.barrier_votes == w.barrier_voters : w.barrier_votes); });
  });
}

/// Completes the phase if it can. With `needed`, copies land to that end.
void settle(Block& block, MemoryBarrier& b, bool needed) {
  if (b.pending != 0) return;
  if (needed && !b.copies.empty()) {
    for (const Copy& copy : b.copies) block.land(copy, RaceDetector::kCopyEngine), b.bytes -= copy.bytes;
    b.copies.clear();
    block.races.release(RaceDetector::kCopyEngine, b.arrivals);
  }
  if (b.bytes != 0) return;
  b.completed = b.arrivals;
  b.pending = b.expected;
  b.phase++;
}

void wait_on_barrier(Statement& s, bool blocks) {
  const bool by_parity = s.take("parity");
  s.emit(
      [=, to = s.destination(0, kPredicate), address = s.address(1), phase = s.source(2, by_parity ? kU32 : kU64)](
          Warp& w, Mask mask) {
        Mask waiting = 0;
        const MemoryBarrier* acquired = nullptr;
        for_each_lane(mask, [&](int lane) {
          MemoryBarrier& b = w.barrier_at(address.at(w, lane), lane);
          const auto is_current = [&] { return ((b.phase ^ w.get(phase, lane)) & 1) == 0; };
          if (is_current()) settle(w.block, b, true);
          if (is_current()) waiting |= 1U << lane;
          if (!is_current() && &b != acquired) w.block.races.acquire(w.index, (acquired = &b)->completed);
          w.set(to, lane, !is_current());
        });
        if (waiting != 0 && blocks) w.retry_later(waiting);
        if (waiting != 0 && !blocks) w.note_polling();
      },
      Op::kSteering);
}

void memory_barrier(Statement& s) {
  s.require(Feature::kAsyncCopy);
  s.take_space(), s.take("b64"), s.take_any({"release", "acquire", "relaxed"}), s.take("cta");
  if (const std::string_view wait = s.take_any({"try_wait", "test_wait"}); !wait.empty()) {
    if (wait == "try_wait") s.require(Feature::kDependentLaunch);
    wait_on_barrier(s, wait == "try_wait");
  } else if (s.take("init")) {
    s.emit([address = s.address(0), count = s.source(1, kU32)](Warp& w, Mask mask) {
      for_each_lane(mask, [&](int lane) {
        w.memory(Space::kShared, address.at(w, lane) % kSharedWindow, 8, lane, RaceDetector::kWrite);
        const auto arrivals = static_cast<int>(w.get(count, lane) % (1 << 20));
        w.block.memory_barriers[address.at(w, lane) % kSharedWindow] = {.expected = arrivals, .pending = arrivals};
      });
    });
  } else if (s.take("arrive")) {
    const bool expects = s.take("expect_tx");
    if (expects) s.require(Feature::kBulkCopy);
    s.emit([=, to = s.destination(0, kU64), address = s.address(1),
            amount = s.source(s.count() > 2 ? s.operand(2) : Syntax{.bits = 1}, kU32)](Warp& w, Mask mask) {
      for_each_lane(mask, [&](int lane) {
        uint64_t at = address.at(w, lane) % kSharedWindow;
        MemoryBarrier& b = w.barrier_at(at, lane);
        Block& owner = w.owner_of(at, lane);
        settle(owner, b, true);
        const auto count = static_cast<int64_t>(w.get(amount, lane));
        if ((expects ? 1 : count) > b.pending)
          w.fault(cu::kLaunchFailed, lane, "more arrivals than this phase of the mbarrier expects");
        w.set(to, lane, b.phase);
        b.bytes += expects ? count : 0;
        b.pending -= static_cast<int>(expects ? 1 : count);
        if (&owner == &w.block) w.block.races.release(w.index, b.arrivals);
        settle(owner, b, false);
      });
    });
  } else if (!s.take("inval")) {
    s.unknown();
  }
}

Copy start_copy(Warp& w, int lane, RaceDetector::Kind kind, uint64_t to, uint64_t from, uint32_t bytes,
                uint32_t source_bytes) {
  if (source_bytes > bytes) w.fault(cu::kIllegalInstruction, lane, "a copy's source is larger than its destination");
  if (source_bytes != 0 && from % std::min(bytes, 16U) != 0)
    w.fault(cu::kMisaligned, lane, strf("a misaligned copy of {} bytes from address {:#x}", bytes, from));
  w.memory(Space::kShared, to, bytes, lane, kind);
  // The start is aligned; a shortened copy is checked from there in one piece, and at its last byte.
  const char* source =
      source_bytes == 0 ? nullptr
                        : w.memory(Space::kGlobal, from, source_bytes == bytes ? bytes : 1, lane, RaceDetector::kRead);
  if (source_bytes != 0) w.memory(Space::kGlobal, from + source_bytes - 1, 1, lane, RaceDetector::kRead);
  return {static_cast<uint32_t>(to), source, bytes, source_bytes, current_line(w), lane, w.committed_groups[lane]};
}

void bulk_copy(Statement& s) {
  s.take("L2::cache_hint");
  if (!s.take("global") || !s.take_copy_destination() || !s.take("mbarrier::complete_tx::bytes")) s.unknown();
  s.emit([to = s.address(0), from = s.address(1), size = s.source(2, kU32), signal = s.address(3)](Warp& w, Mask mask) {
    for_each_lane(mask, [&](int lane) {
      const auto bytes = static_cast<uint32_t>(w.get(size, lane));
      if (bytes == 0 || bytes % 16 != 0)
        w.fault(cu::kIllegalInstruction, lane,
                strf("a bulk copy of {} bytes, which is not a positive multiple of 16", bytes));
      w.barrier_at(signal.at(w, lane), lane)
          .copies.push_back(
              start_copy(w, lane, RaceDetector::kBulkCopyStart, to.at(w, lane), from.at(w, lane), bytes, bytes));
    });
  });
}

/// It moves nothing that a kernel can see, but its range must exist.
void bulk_prefetch(Statement& s) {
  if (!s.take("L2") || !s.take("global")) s.unknown();
  s.emit([from = s.address(0), size = s.source(1, kU32)](Warp& w, Mask mask) {
    for_each_lane(mask, [&](int lane) {
      const uint64_t start = from.at(w, lane);
      const uint64_t bytes = w.get(size, lane);
      if (bytes == 0 || (start | bytes) % 16 != 0)
        w.fault(cu::kMisaligned, lane, strf("a bulk prefetch of {} bytes from address {:#x}", bytes, start));
      for (const uint64_t end : {start, start + bytes - 1}) w.memory(Space::kGlobal, end, 1, lane, RaceDetector::kRead);
    });
  });
}

void thread_copy(Statement& s) {
  if (const std::string_view mode = s.take_any({"commit_group", "wait_group", "wait_all"}); !mode.empty()) {
    s.emit([mode, newest = s.source(mode == "wait_group" ? s.operand(0) : Syntax(), kU32)](Warp& w, Mask mask) {
      if (mode != "wait_group") for_each_lane(mask, [&](int lane) { w.committed_groups[lane]++; });
      if (mode == "commit_group") return;
      std::erase_if(w.copies, [&](const Copy& copy) {
        const bool due =
            (mask >> copy.lane & 1) != 0 && w.committed_groups[copy.lane] - copy.group > w.get(newest, copy.lane);
        if (due) w.block.land(copy, w.index);
        return due;
      });
    });
    return;
  }
  if (!s.take("global") || s.take_space() != Space::kShared) s.unknown();
  const bool hinted = s.take("L2::cache_hint");

  s.take_any({"ca", "cg"}), s.take_any({"L2::128B", "L2::256B"});
  const uint64_t bytes = s.operand(2).bits;
  if (bytes != 4 && bytes != 8 && bytes != 16) s.reject("it copies 4, 8 or 16 bytes");
  s.emit([bytes, to = s.address(0), from = s.address(1), size = s.source(s.count() > (hinted ? 4 : 3) ? 3 : 2, kU32)](
             Warp& w, Mask mask) {
    for_each_lane(mask, [&](int lane) {
      w.copies.push_back(
          start_copy(w, lane, RaceDetector::kCopyStart, to.at(w, lane), from.at(w, lane), bytes, w.get(size, lane)));
    });
  });
}

void asynchronous_copy(Statement& s) {
  s.require(Feature::kAsyncCopy);
  const bool bulk = s.take("bulk");
  if (bulk) s.require(Feature::kBulkCopy);
  if (bulk && s.take("tensor")) {
    decode_tile_copy(s);
  } else if (bulk && s.take("commit_group")) {
    s.emit([](Warp& w, Mask) { w.copies_out.commit(); });
  } else if (bulk && s.take("wait_group")) {
    s.take("read");
    s.emit([newest = s.operand(0).bits](Warp& w, Mask) { w.copies_out.wait(w, newest); });
  } else if (bulk && s.take("prefetch")) {
    bulk_prefetch(s);
  } else if (bulk) {
    bulk_copy(s);
  } else {
    thread_copy(s);
  }
}

void fence(Statement& s) {
  const bool between_proxies = s.take("proxy") && s.take("async");
  if (between_proxies) s.require(Feature::kBulkCopy);
  if (between_proxies && !s.take("global")) s.emit([](Warp& w, Mask) { w.block.races.fence_proxies(w.index); });
  while (!s.take_any({"sc", "acq_rel", "cta", "cluster", "gpu", "gl", "sys", "shared::cta", "shared::cluster",
                      "mbarrier_init", "release"})
              .empty()) {
  }
  s.emit([](Warp&, Mask) { std::atomic_thread_fence(std::memory_order_seq_cst); });
}

}  // namespace

MemoryBarrier& Warp::barrier_at(uint64_t address, int lane) const {
  address %= kSharedWindow;
  Block& owner = owner_of(address, lane);
  const auto found = owner.memory_barriers.find(address);
  if (found == owner.memory_barriers.end())
    fault(cu::kLaunchFailed, lane, "this mbarrier was never initialised; run mbarrier.init and a barrier first");
  return found->second;
}

const char* PendingReads::add(Warp& w, uint32_t address, uint32_t bytes, int lane) {
  if (w.block.setting.checks) reads_.push_back({address, bytes, groups_, lane});
  return w.memory(Space::kShared, address, bytes, lane, RaceDetector::kAsyncRead);
}

void PendingReads::wait(Warp& w, uint32_t newest) {
  std::erase_if(reads_, [&](const Read& read) {
    if (groups_ - read.group <= newest) return false;
    w.memory(Space::kShared, read.address, read.bytes, read.lane, RaceDetector::kAsyncRead);
    return true;
  });
}

bool decode_synchronisation(Statement& s) {
  const std::string_view name = s.name();
  if (name == "barrier" && s.take("cluster")) {
    cluster_barrier(s);
  } else if (name == "bar" || name == "barrier") {
    barrier(s);
  } else if (name == "mbarrier") {
    memory_barrier(s);
  } else if (name == "cp" && s.take("async")) {
    asynchronous_copy(s);
  } else if (name == "griddepcontrol") {
    s.require(Feature::kDependentLaunch);
    if (s.take_any({"wait", "launch_dependents"}) == "wait") s.emit([](Warp& w, Mask mask) { w.waited |= mask; });
  } else if (name == "fence" || name == "membar") {
    fence(s);
  } else if (name == "nanosleep") {
    s.take_type();
    s.emit([](Warp& w, Mask) { w.note_polling(); });
  } else if (name == "trap") {
    s.emit([](Warp& w, Mask mask) { w.fault(cu::kLaunchFailed, std::countr_zero(mask), "the kernel executed trap"); });
  } else {
    return false;
  }
  return true;
}

}  // namespace kgen::sim
